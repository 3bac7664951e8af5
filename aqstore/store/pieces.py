"""Cut the rows of stores into other segments, with one shard in memory at a time."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from aqstore.store.manifest import Array, Manifest
from aqstore.store.schemas import conform, join
from aqstore.store.segment_writer import SegmentWriter
from aqstore.store.shards import Shard, Tile
from aqstore.store.tables import ROWS, TABLES, TOKEN_STATS, TOKENS, Tables

BUFFER_BYTES = 2**28  # a larger shard waits on disk


@dataclass(frozen=True)
class Origin:
    """A store to copy from. Unlike a `Store`, it holds nothing for each row."""

    folder: Path
    manifest: Manifest
    edit: Callable[[pa.Table], pa.Table] = lambda rows: rows  # of the rows' columns

    @classmethod
    def at(cls, folder: Path) -> "Origin":
        return cls(folder, Manifest.load(folder))

    def __len__(self) -> int:
        return self.manifest.rows or 0

    @cached_property
    def tables(self) -> Tables:
        return Tables.at(self.folder, self.manifest.segments)

    def pieces(self, start: int, stop: int) -> Iterator["Piece"]:
        """The rows between two positions, which may lie beyond either end."""
        start, stop, size = max(start, 0), min(stop, len(self)), self.manifest.segment_rows
        while start < stop:
            number, first = divmod(start, size)
            count = min(size - first, stop - start)
            yield Piece(self, number, slice(first, first + count))
            start += count

    def rows(self, start: int = 0, stop: int | None = None) -> Iterator[pa.Table]:
        return (piece.table(ROWS) for piece in self.pieces(start, stop or len(self)))


@dataclass(frozen=True)
class Piece:
    """A run of rows within one segment."""

    origin: Origin
    number: int
    rows: slice

    @cached_property
    def tokens(self) -> slice:
        counts = self.origin.tables.read(TOKEN_STATS, self.number)["token_count"].to_numpy()
        return slice(int(counts[: self.rows.start].sum()), int(counts[: self.rows.stop].sum()))

    def table(self, kind: str) -> pa.Table:
        table = self.origin.tables.read(kind, self.number)
        table = table[self.tokens if kind == TOKENS else self.rows]
        return self.origin.edit(table) if kind == ROWS else table

    def lines(self, name: str, layer: int) -> tuple[Shard, np.ndarray]:
        manifest = self.origin.manifest
        (array,) = (array for array in manifest.arrays if array.name == name)
        file, record = array.shard(layer, self.number), manifest.segments[self.number]
        span = self.tokens if array.ragged else self.rows
        shard = Shard.of(self.origin.folder, manifest, array, file, record)
        return shard, np.arange(span.start, span.stop)


def copy_segment(
    pieces: Sequence[Piece],
    schema: pa.Schema,
    folder: Path,
    manifest: Manifest,
    number: int,
    prompts: str | None,
) -> None:
    """Write pieces, end to end, as one segment whose rows have `schema`."""
    tables = {ROWS: pa.concat_tables(conform(piece.table(ROWS), schema) for piece in pieces)}
    for kind in TABLES:
        if kind != ROWS and pieces[0].origin.tables.has(kind):
            tables[kind] = join([piece.table(kind) for piece in pieces])
    writer = SegmentWriter(folder, manifest, number, tables, prompts)
    for array in manifest.arrays:
        buffer = _buffer(folder, array, len(tables[TOKENS if array.ragged else ROWS]))
        for layer in array.layers:
            tile = Tile(array.width, tuple(piece.lines(array.name, layer) for piece in pieces))
            writer.add(array, layer, tile.read(buffer))


def _buffer(folder: Path, array: Array, lines: int) -> np.ndarray:
    if 4 * lines * array.width <= BUFFER_BYTES:
        return np.empty((lines, array.width), "<f4")
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryFile(dir=folder) as file:  # the map keeps it alive
        return np.memmap(file, "<f4", "w+", shape=(lines, array.width))
