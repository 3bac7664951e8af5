"""A store's files: their names and digests, and writes that survive a crash."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, BinaryIO

import xxhash
from pydantic import BaseModel, Field, PositiveInt

from aqstore.errors import DamagedStoreError

MANIFEST = "manifest.json"
TABLES = ROWS, TOKEN_STATS, TOKENS = "_rows", "_token_stats", "_tokens"
RESULTS = "_results"  # probe runs that were sent along


def table_file(table: str, segment: int) -> str:
    return f"{table}/{segment}.parquet"


class Frozen(BaseModel, frozen=True, extra="forbid"):
    """A piece of metadata, validated when it is read."""


class Seal(Frozen, frozen=True):
    """What a file must be. A shard's digest is of its footer, any other file's of all of it."""

    size: PositiveInt
    digest: Annotated[str, Field(pattern="^[0-9a-f]{32}$")]

    @classmethod
    def of(cls, content: bytes) -> "Seal":
        return cls(size=len(content), digest=digest(content))


def digest(content: bytes | memoryview) -> str:
    return xxhash.xxh3_128_hexdigest(content)


def digest_of(value: object) -> str:
    """The digest of a value's canonical JSON."""
    return digest(json.dumps(value, sort_keys=True, separators=(",", ":"), default=str).encode())


def damaged(file: object, fault: str) -> DamagedStoreError:
    return DamagedStoreError(f"{file} {fault}.")


@contextmanager
def durable(path: Path) -> Iterator[BinaryIO]:
    """Write a file that is on the disk, whole, by the time it has its name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    partial.unlink(missing_ok=True)  # it may be a link, in a folder that came from someone else
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
    except Exception:
        partial.unlink(missing_ok=True)
        raise
    partial.replace(path)


def write_sealed(path: Path, content: bytes) -> Seal:
    with durable(path) as file:
        file.write(content)
    return Seal.of(content)


def sync_folders(root: Path, names: Iterable[str]) -> None:
    """Make the names of files under `root` survive a power cut, as their bytes already do."""
    folders: set[str] = set()
    for name in names:
        while (name := os.path.dirname(name)) not in folders:  # noqa: PTH120 (which is slow)
            folders.add(name)
    for folder in folders if os.name == "posix" else ():
        sync(root / folder, os.O_RDONLY)


def sync(path: Path, mode: int = os.O_RDWR) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def commit(root: Path, name: str, text: str) -> None:
    """Write the small file that makes others count: a segment's record, or the manifest."""
    write_sealed(root / name, text.encode())
    sync_folders(root, [name])


def remove(root: Path, names: Iterable[str | Path]) -> None:
    """Files under `root`, and the folders that they leave empty."""
    for name in map(Path, names):
        (root / name).unlink(missing_ok=True)
        with suppress(OSError):
            for parent in name.parents[:-1]:
                (root / parent).rmdir()
