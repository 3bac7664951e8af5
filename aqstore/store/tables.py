"""What is known of each row besides its activations, as one Parquet file per segment."""

import io
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from aqstore.errors import AqstoreError
from aqstore.store.files import Seal, read_sealed, write_sealed
from aqstore.store.manifest import Segment

ROWS, TOKEN_STATS = "_rows", "_token_stats"


def as_table(frame: pd.DataFrame) -> pa.Table:
    """One schema for the whole frame, so that its segments agree."""
    try:
        return pa.Table.from_pandas(frame.rename(columns=str), preserve_index=False)
    except (pa.ArrowException, ValueError, OverflowError) as error:
        cause = "; ".join(map(str, error.args))
        raise AqstoreError(
            f"The rows cannot be stored: {cause}. Give each column its own name and one type."
        ) from error


def table_file(table: str, segment: int) -> str:
    return f"{table}/{segment}.parquet"


def write_table(path: Path, table: pa.Table) -> Seal:
    buffer = io.BytesIO()
    pq.write_table(table, buffer, compression="zstd")
    return write_sealed(path, buffer.getvalue())


def read_table(folder: Path, segments: Sequence[Segment], table: str) -> pa.Table:
    parts = []
    for number, segment in enumerate(segments):
        name = table_file(table, number)
        content = read_sealed(folder / name, segment.files[name])
        parts.append(pq.ParquetFile(pa.BufferReader(content)).read())
    return pa.concat_tables(parts)
