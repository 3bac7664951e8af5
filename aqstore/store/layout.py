"""How a new store is cut into segments and chunks, the room it needs, and what made it."""

import errno
import math
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from aqstore import __version__
from aqstore.console import byte_size, log
from aqstore.errors import AqstoreError
from aqstore.store.manifest import TOKEN_POOL, Array, Manifest

MOST_SEGMENTS = 1024  # bounds the number of files, however many rows there are
CHUNK_BYTES = 256 * 1024  # the least that can be read, before compression


def segment_rows(rows: int, wanted: float) -> int:
    """A power of two near `wanted`, or as much larger as so many rows need."""
    least = math.ceil(math.log2(rows / MOST_SEGMENTS))
    return 1 << max(4, least, round(math.log2(wanted)))


def new_array(
    site: str,
    pool: str,
    layers: Sequence[int],
    width: int,
    segment_rows: int,
    heads: int | None = None,
) -> Array:
    fitting = max(1, CHUNK_BYTES // (4 * width))
    chunk_rows = min(segment_rows, 1 << fitting.bit_length() - 1)
    return Array(
        site=site,
        pool=pool,
        layers=tuple(layers),
        width=width,
        chunk_rows=chunk_rows,
        heads=heads,
        ragged=pool == TOKEN_POOL,
    )


def most_bytes(plan: Manifest, tokens_per_row: float = 0.0, rows: int | None = None) -> int:
    """The size of activations that do not compress: of `rows`, or of all the plan's known rows."""
    each = sum(array.row_bytes * (tokens_per_row if array.ragged else 1) for array in plan.arrays)
    return math.ceil(each * (rows or plan.rows or 0))


def require_space(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise AqstoreError(
            f"{folder} needs up to {byte_size(needed)} and its disk has {byte_size(free)} free. "
            "Free some space, choose another --out, or keep fewer --layers or pools."
        )
    log.info("Size on disk: up to %s to write, %s free.", byte_size(needed), byte_size(free))


class DiskFullError(AqstoreError, OSError):
    """A write found no room: the disk or a quota is full, or a file may not grow."""


@contextmanager
def explaining_full_disk(folder: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # A store that is staged inside another is not the one to name.
        cause: Any = error.__cause__ if isinstance(error, DiskFullError) else error
        if cause.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise DiskFullError(
            f"There is no room to write {folder}: {cause.strerror}. Nothing is lost. Free some "
            "space, and run the same command again."
        ) from cause


_version = cache(version)  # each look-up searches the path


def library_versions(*names: str) -> dict[str, str]:
    return {"aqstore": __version__} | {name: _version(name) for name in ("zarr", *names)}
