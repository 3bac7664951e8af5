"""How a new store is cut into segments and chunks."""

import math
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version

from aqstore import __version__
from aqstore.store.manifest import Array

MOST_SEGMENTS = 1024  # bounds the number of files, however many rows there are
CHUNK_BYTES = 256 * 1024  # the least that can be read, before compression


def segment_rows(rows: int, wanted: float) -> int:
    """A power of two near `wanted`, or as much larger as so many rows need."""
    least = math.ceil(math.log2(rows / MOST_SEGMENTS))
    return 1 << max(4, least, round(math.log2(wanted)))


def new_array(site: str, pool: str, layers: Sequence[int], width: int, segment_rows: int) -> Array:
    fitting = max(1, CHUNK_BYTES // (4 * width))
    chunk_rows = min(segment_rows, 1 << fitting.bit_length() - 1)
    return Array(site=site, pool=pool, layers=tuple(layers), width=width, chunk_rows=chunk_rows)


_version = cache(version)  # each look-up searches the path


def library_versions(*names: str) -> dict[str, str]:
    return {"aqstore": __version__} | {name: _version(name) for name in ("zarr", *names)}
