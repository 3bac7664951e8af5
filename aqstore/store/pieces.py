"""Cut the rows of stores into other segments, with a few shards in memory at a time."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from os import PathLike
from pathlib import Path

import numpy as np
import pyarrow as pa

from aqstore.parallel import for_each
from aqstore.store.files import ROWS, TOKEN_STATS, TOKENS
from aqstore.store.manifest import Array, Manifest
from aqstore.store.places import Place, locate
from aqstore.store.schemas import conform, join
from aqstore.store.segment_writer import SegmentWriter
from aqstore.store.shards import Shard, Tile
from aqstore.store.tables import Tables, token_rows

BUFFER_BYTES = 2**28  # a larger shard waits on disk
THREADS = 8


@dataclass(frozen=True)
class Origin:
    """A store to copy from. Unlike a `Store`, it holds nothing for each row."""

    place: Place
    manifest: Manifest
    edit: Callable[[pa.Table], pa.Table] = lambda rows: rows  # of the rows' columns

    @classmethod
    def at(cls, store: str | PathLike[str] | Place) -> "Origin":
        place = locate(store)
        return cls(place, Manifest.load(place))

    def __len__(self) -> int:
        return self.manifest.rows or 0

    @cached_property
    def tables(self) -> Tables:
        return Tables.at(self.place, self.manifest.segments)

    def pieces(self, start: int, stop: int) -> Iterator["Piece"]:
        """The rows between two positions, which may lie beyond either end."""
        start, stop, size = max(start, 0), min(stop, len(self)), self.manifest.segment_rows
        while start < stop:
            number, first = divmod(start, size)
            count = min(size - first, stop - start)
            yield Piece(self, number, np.arange(first, first + count))
            start += count

    def pieces_at(self, positions: np.ndarray) -> Iterator["Piece"]:
        """The rows at some ascending positions."""
        numbers, rows = np.divmod(positions, self.manifest.segment_rows)
        return (Piece(self, n, rows[numbers == n]) for n in np.unique(numbers).tolist())

    def rows(self, start: int = 0, stop: int | None = None) -> Iterator[pa.Table]:
        return (piece.table(ROWS) for piece in self.pieces(start, stop or len(self)))


@dataclass(frozen=True)
class Piece:
    """Some rows of one segment, in ascending order."""

    origin: Origin
    number: int
    rows: np.ndarray

    @cached_property
    def tokens(self) -> np.ndarray:
        stats = self.origin.tables.read(TOKEN_STATS, self.number)
        return np.flatnonzero(np.isin(token_rows({TOKEN_STATS: stats}), self.rows))

    def table(self, kind: str) -> pa.Table:
        table = self.origin.tables.read(kind, self.number)
        table = table.take(self.tokens if kind == TOKENS else self.rows)
        return self.origin.edit(table) if kind == ROWS else table

    def lines(self, name: str, layer: int) -> tuple[Shard, np.ndarray]:
        manifest = self.origin.manifest
        (array,) = (array for array in manifest.arrays if array.name == name)
        file, record = array.shard(layer, self.number), manifest.segments[self.number]
        shard = Shard.of(self.origin.place, manifest, array, file, record)
        return shard, self.tokens if array.ragged else self.rows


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
    if pieces[0].origin.tables.has(TOKEN_STATS):
        tables[TOKEN_STATS] = join([piece.table(TOKEN_STATS) for piece in pieces])
    if manifest.ragged:
        tables[TOKENS] = join([piece.table(TOKENS) for piece in pieces])
    writer = SegmentWriter(folder, manifest, number, tables, prompts)

    def copy(array: Array, layer: int) -> None:
        tile = Tile(array.width, tuple(piece.lines(array.name, layer) for piece in pieces))
        writer.add(array, layer, tile.read(_buffer(folder, array, len(tile))))

    for array in manifest.arrays:
        shard_bytes = 4 * array.width * len(tables[TOKENS if array.ragged else ROWS])
        for_each(partial(copy, array), array.layers, min(THREADS, BUFFER_BYTES // shard_bytes))


def _buffer(folder: Path, array: Array, lines: int) -> np.ndarray:
    if 4 * lines * array.width <= BUFFER_BYTES:
        return np.empty((lines, array.width), "<f4")
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryFile(dir=folder) as file:  # the map keeps it alive
        return np.memmap(file, "<f4", "w+", shape=(lines, array.width))
