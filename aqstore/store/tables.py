"""What is known of each row besides its activations, as one Parquet file per segment."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from aqstore.errors import AqstoreError, listing
from aqstore.parallel import in_parallel
from aqstore.store import limits
from aqstore.store.files import ROWS, TOKEN_STATS, TOKENS, Seal, damaged, table_file, write_sealed
from aqstore.store.manifest import Segment
from aqstore.store.places import Place, locate
from aqstore.store.schemas import join

BATCH_BYTES = 2**28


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
    if isinstance(cells.dtype, pd.StringDtype):
        return cells
    try:
        table = pa.Table.from_pandas(cells.to_frame(), preserve_index=False)
        pq.read_table(pa.BufferReader(_parquet(table[:1]))).to_pandas()
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        return cells.astype(object).map(str, na_action="ignore")
    return cells


def _parquet(table: pa.Table) -> bytes:
    buffer = io.BytesIO()
    pq.write_table(table, buffer, compression="zstd")
    return buffer.getvalue()


def _parse(content: bytes, lines: int, label: str) -> pa.Table:
    """A small Parquet file can stand for a vast table, so its size is watched as it unfolds."""
    file = pq.ParquetFile(pa.BufferReader(content))
    groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
    if sum(group.num_rows for group in groups) != lines:
        raise damaged(label, f"does not have {lines:,} rows")
    columns = [group.column(number) for group in groups for number in range(group.num_columns)]
    claimed = sum(column.total_uncompressed_size + column.num_values for column in columns)
    too_large = limits.absurd(label, f"would unfold to over {limits.TABLE_BYTES:,} bytes")
    if claimed > limits.TABLE_BYTES:
        raise too_large
    # One value of a dictionary may be repeated in every row, and may be as long as its column.
    texts = [column for column in columns if column.physical_type.endswith("BYTE_ARRAY")]
    longest = sum(column.total_uncompressed_size * column.num_values for column in texts) // lines
    batches, rows, size = [], 0, 0
    for batch in file.iter_batches(min(lines, BATCH_BYTES // (longest + 1) + 1), use_threads=False):
        batches.append(batch)
        rows, size = rows + len(batch), size + batch.nbytes
        if size > BATCH_BYTES and size / rows * lines > limits.TABLE_BYTES:
            raise too_large
    return pa.Table.from_batches(batches, file.schema_arrow)


def write_table(path: Path, table: pa.Table) -> Seal:
    if table.nbytes > limits.TABLE_BYTES:
        raise AqstoreError(
            f"The columns of {len(table):,} rows take {table.nbytes:,} bytes, and a segment holds "
            f"{limits.TABLE_BYTES:,}. Leave out the longest column."
        )
    return write_sealed(path, _parquet(table))


def token_rows(tables: Mapping[str, pa.Table]) -> np.ndarray:
    """For each token of a segment, its row there."""
    counts = tables[TOKEN_STATS]["token_count"].to_numpy()
    return np.repeat(np.arange(len(counts)), counts)


@dataclass(frozen=True)
class Tables:
    """Checked reads of the segments' tables."""

    place: Place
    segments: Sequence[Segment]

    @classmethod
    def at(cls, place: Path | Place, segments: Sequence[Segment]) -> "Tables":
        return cls(locate(place), segments)

    def has(self, table: str) -> bool:
        return table_file(table, 0) in self.segments[0].files

    def read(self, table: str, segment: int) -> pa.Table:
        name, place = table_file(table, segment), self.place
        record, label = self.segments[segment], place.label(name)
        lines = (record.tokens or 0) if table == TOKENS else record.rows
        content = place.read(name, record.files[name])
        try:
            found = _parse(content, lines, label)
        except (pa.ArrowException, OSError) as error:
            raise damaged(label, f"is not a Parquet table: {error}") from error
        if table == TOKEN_STATS and record.tokens:
            counts = found["token_count"].to_numpy()
            if counts.min() < 1 or counts.max() > record.tokens or counts.sum() != record.tokens:
                raise damaged(label, f"does not count {record.tokens:,} tokens")
        return found

    def each(self, table: str = ROWS) -> Iterator[pa.Table]:
        return in_parallel(partial(self.read, table), range(len(self.segments)), self.place.threads)

    def joined(self, table: str) -> pa.Table:
        return join(list(self.each(table)))
