"""What is known of each row besides its activations, as one Parquet file per segment."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from aqstore.errors import AqstoreError, listing
from aqstore.store.files import Seal, read_sealed, write_sealed
from aqstore.store.manifest import Segment
from aqstore.store.schemas import join

TABLES = ROWS, TOKEN_STATS, TOKENS = "_rows", "_token_stats", "_tokens"


def as_table(frame: pd.DataFrame) -> pa.Table:
    """One schema for the whole frame, so that its segments agree."""
    frame = frame.rename(columns=str)
    if frame.columns.has_duplicates:
        repeated = listing(frame.columns[frame.columns.duplicated()])
        raise AqstoreError(f"More than one column is named {repeated}. Rename one.")
    storable = pd.DataFrame({name: _storable(cells) for name, cells in frame.items()})
    return pa.Table.from_pandas(storable, preserve_index=False)


def _storable(cells: pd.Series) -> pd.Series:
    """The column, or its text where Parquet cannot hold it: mixed types, intervals, `{}`."""
    try:
        table = pa.Table.from_pandas(cells.to_frame(), preserve_index=False)
        _parse(_parquet(table[:1])).to_pandas()
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        return cells.astype(object).map(str, na_action="ignore")
    return cells


def _parquet(table: pa.Table) -> bytes:
    buffer = io.BytesIO()
    pq.write_table(table, buffer, compression="zstd")
    return buffer.getvalue()


def _parse(content: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(content)).read()


def table_file(table: str, segment: int) -> str:
    return f"{table}/{segment}.parquet"


def write_table(path: Path, table: pa.Table) -> Seal:
    return write_sealed(path, _parquet(table))


def token_rows(tables: Mapping[str, pa.Table]) -> np.ndarray:
    """For each token of a segment, its row there."""
    counts = tables[TOKEN_STATS]["token_count"].to_numpy()
    return np.repeat(np.arange(len(counts)), counts)


@dataclass(frozen=True)
class Tables:
    """Checked reads of the segments' tables. Each segment has its folder, as some may be staged."""

    folders: Sequence[Path]
    segments: Sequence[Segment]

    @classmethod
    def at(cls, folder: Path, segments: Sequence[Segment]) -> "Tables":
        return cls([folder] * len(segments), segments)

    def has(self, table: str) -> bool:
        return table_file(table, 0) in self.segments[0].files

    def read(self, table: str, segment: int) -> pa.Table:
        name = table_file(table, segment)
        return _parse(read_sealed(self.folders[segment] / name, self.segments[segment].files[name]))

    def each(self, table: str) -> Iterator[pa.Table]:
        return (self.read(table, segment) for segment in range(len(self.segments)))

    def joined(self, table: str) -> pa.Table:
        return join(list(self.each(table)))
