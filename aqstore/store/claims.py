"""A manifest may come from anyone. What it claims must fit together before anything acts on it."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from aqstore.store import limits
from aqstore.store.files import ROWS, TABLES, table_file

if TYPE_CHECKING:
    from aqstore.store.manifest import Array, Manifest, Segment

DIGEST_BYTES, INDEX_BYTES, CRC_BYTES = 16, 16, 4  # in a shard's footer
CHUNK_OVERHEAD = 16 + CRC_BYTES  # Blosc's header, around values that do not compress

ZARR_FILE = re.compile(r"(?!_)(?:[^/]+/)*(?:zarr\.json|c/\d+)")
RESULTS_FILE = re.compile(r".*\.(?:json|parquet|safetensors)")


def footer_bytes(slots: int) -> int:
    return slots * (DIGEST_BYTES + INDEX_BYTES) + CRC_BYTES


def false_claims(manifest: "Manifest") -> Iterator[str]:
    """Take the first only: later checks rely on the earlier ones."""
    if max(manifest.rows or 0, manifest.segment_rows, manifest.tokens) > limits.LINES:
        yield f"it has over {limits.LINES:,} rows or tokens"
    if not 0 < len({array.name for array in manifest.arrays}) == len(manifest.arrays):
        yield "its arrays are not distinct"
    for array in manifest.arrays:
        if not 0 < len(set(array.layers)) == len(array.layers) <= limits.LAYERS:
            yield f"{array.name} does not have 1 to {limits.LAYERS:,} distinct layers"
        if array.chunk_bytes > limits.CHUNK_BYTES:
            yield f"a chunk of {array.name} has over {limits.CHUNK_BYTES:,} bytes"
    if manifest.finished and not 0 < len(manifest.segments) == manifest.segment_count:
        yield f"it lists {len(manifest.segments)} of {manifest.segment_count} segments"
    for number, segment in enumerate(manifest.segments):
        yield from _of_segment(manifest, number, segment)
    others = manifest.files | manifest.result_files
    yield from (f"{n} is too large" for n in others if others[n].size > limits.TABLE_BYTES)
    yield from (f"{n} is no file of a store" for n in manifest.files if not ZARR_FILE.fullmatch(n))
    for run in manifest.results.values():
        yield from (f"{n} is no file of a probe run" for n in run if not RESULTS_FILE.fullmatch(n))


def _of_segment(manifest: "Manifest", number: int, segment: "Segment") -> Iterator[str]:
    span = manifest.span(number)
    if segment.rows != span.stop - span.start:
        yield f"segment {number} does not have the rows that fall to it"
    if manifest.ragged and not segment.tokens:
        yield f"segment {number} does not count its tokens"
    for array in manifest.arrays:
        least, most = _shard_bytes(manifest, array, segment)
        for layer in array.layers:
            if not (seal := segment.files.get(name := array.shard(layer, number))):
                yield f"segment {number} does not list all its shards"
            elif not least <= seal.size <= most:
                yield f"{name} cannot hold its values in {seal.size:,} bytes"
    tables = [table for table in TABLES if table_file(table, number) in segment.files]
    if any(segment.files[table_file(table, number)].size > limits.TABLE_BYTES for table in tables):
        yield f"a table of segment {number} is too large"
    first = [table for table in TABLES if table_file(table, 0) in manifest.segments[0].files]
    shards = sum(len(array.layers) for array in manifest.arrays)
    needed = TABLES if manifest.ragged else (ROWS,)
    if tables != first or {*needed} - {*tables} or len(segment.files) != shards + len(tables):
        yield f"segment {number} does not list just its shards and tables"


def _shard_bytes(manifest: "Manifest", array: "Array", segment: "Segment") -> tuple[int, int]:
    slots = array.slots(manifest.segment_rows, segment.tokens)
    chunks, footer = array.slots(segment.rows, segment.tokens), footer_bytes(slots)
    if slots > limits.SHARD_CHUNKS:
        return 1, 0
    return (
        footer + chunks * max(CHUNK_OVERHEAD, array.chunk_bytes // limits.BEST_LZ4_RATIO),
        footer + chunks * (array.chunk_bytes + CHUNK_OVERHEAD),
    )
