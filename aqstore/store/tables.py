"""What is known of each row besides its activations, as one Parquet file per segment."""

import io
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from aqstore.errors import AqstoreError, listing
from aqstore.store.files import Seal, read_sealed, write_sealed
from aqstore.store.manifest import Segment

ROWS, TOKEN_STATS = "_rows", "_token_stats"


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


def read_table(folder: Path, segments: Sequence[Segment], table: str) -> pa.Table:
    parts = []
    for number, segment in enumerate(segments):
        name = table_file(table, number)
        parts.append(_parse(read_sealed(folder / name, segment.files[name])))
    return pa.concat_tables(parts)
