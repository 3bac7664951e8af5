"""Digests, and the two ways that bytes cross the disk: durable writes and checked reads."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import xxhash
from pydantic import BaseModel

from aqstore.errors import DamagedStoreError

MANIFEST = "manifest.json"


class Frozen(BaseModel, frozen=True, extra="forbid"):
    """A piece of metadata, validated when it is read."""


class Seal(Frozen, frozen=True):
    """What a file must be. A shard's digest is of its footer, any other file's of all of it."""

    size: int
    digest: str

    @classmethod
    def of(cls, content: bytes) -> "Seal":
        return cls(size=len(content), digest=digest(content))


def digest(content: bytes | memoryview) -> str:
    return xxhash.xxh3_128_hexdigest(content)


def digest_of(value: object) -> str:
    """The digest of a value's canonical JSON."""
    return digest(json.dumps(value, sort_keys=True, separators=(",", ":"), default=str).encode())


def damaged(path: Path, fault: str) -> DamagedStoreError:
    return DamagedStoreError(f"{path} {fault}.")


@contextmanager
def open_sealed(path: Path, seal: Seal) -> Iterator[BinaryIO]:
    """Open a file that is there and has the sealed size. The caller checks what it reads."""
    if not path.is_file():
        raise damaged(path, "is missing")
    if (size := path.stat().st_size) != seal.size:
        raise damaged(path, f"has {size:,} bytes and should have {seal.size:,}")
    with path.open("rb") as file:
        yield file


def read_checked(file: BinaryIO, start: int, size: int, expected: str) -> bytes:
    file.seek(start)
    content = file.read(size)
    if digest(content) != expected:
        raise damaged(Path(file.name), "has been altered: its digest differs from the manifest's")
    return content


def read_sealed(path: Path, seal: Seal) -> bytes:
    with open_sealed(path, seal) as file:
        return read_checked(file, 0, seal.size, seal.digest)


@contextmanager
def durable(path: Path) -> Iterator[BinaryIO]:
    """Write a file that is on the disk, whole, by the time it has its name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    with partial.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def write_sealed(path: Path, content: bytes) -> Seal:
    with durable(path) as file:
        file.write(content)
    return Seal.of(content)


def sync_folders(root: Path, names: Iterable[str]) -> None:
    """Make the names of files under `root` survive a power cut, as their bytes already do."""
    if os.name != "posix":
        return
    for folder in {folder for name in names for folder in Path(name).parents}:
        descriptor = os.open(root / folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def commit(root: Path, name: str, text: str) -> None:
    """Write the small file that makes others count: a segment's record, or the manifest."""
    write_sealed(root / name, text.encode())
    sync_folders(root, [name])
