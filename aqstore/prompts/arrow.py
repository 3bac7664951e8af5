"""Parquet files, and Arrow tables from anywhere."""

import json
from collections.abc import Iterator
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from aqstore.prompts import pieces
from aqstore.prompts.columns import Known
from aqstore.prompts.text import File


def read_parquet(file: File, known: Known, limit: int) -> Iterator[pieces.Piece]:
    return pieces.counted(_parquet_frames(file, limit), file.name, limit)


def parquet_rows(file: File) -> int:
    with file.open() as content:
        return pq.read_metadata(content).num_rows


def _parquet_frames(file: File, limit: int) -> Iterator[pd.DataFrame]:
    with file.open() as content:
        # Buffered, or else a row group's columns are read whole.
        parquet = pq.ParquetFile(content, buffer_size=2**20, pre_buffer=False)
        footer, done = parquet.metadata, 0
        size = sum(footer.row_group(at).total_byte_size for at in range(footer.num_row_groups))
        rows = min(pieces.piece_rows(footer.num_rows, size), limit)
        index = _named_range(parquet.schema_arrow, footer.num_rows)
        for batch in parquet.iter_batches(rows, use_threads=False):
            frame = from_arrow(pa.table(batch))
            yield frame if index is None else frame.set_axis(index[done : done + len(frame)])
            done += len(frame)


def _named_range(schema: pa.Schema, rows: int) -> pd.RangeIndex | None:
    """pandas saves an evenly spaced index as its ends, which Arrow cannot apply to a batch."""
    for index in (schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"] is not None:
            whole = pd.RangeIndex(index["start"], index["stop"], index["step"], name=index["name"])
            return whole if len(whole) == rows else None
    return None


def from_arrow(table: pa.Table) -> pd.DataFrame:
    # NumPy would turn a list of integers with a gap into floats.
    nested = {
        field.name: _python_values(column)
        for field, column in zip(table.schema, table.columns, strict=True)
        if pa.types.is_nested(field.type) or _holds_json(field.type)
    }
    for name in nested:
        table = table.set_column(table.column_names.index(name), name, pa.nulls(len(table)))
    frame = table.to_pandas(integer_object_nulls=True)
    for name, values in nested.items():
        frame[name] = pd.Series(values, frame.index, dtype=object)
    for name in frame.select_dtypes("category"):  # each batch has categories of its own
        frame[name] = frame[name].astype(object)
    notes = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    return without_hidden_labels(frame, notes.get("info", {}).get("features", {}))


def without_hidden_labels(frame: pd.DataFrame, features: dict[str, Any]) -> pd.DataFrame:
    """`datasets` writes −1 for a `ClassLabel` that is withheld."""
    for name, feature in features.items():
        classes = isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        if classes and name in frame and frame[name].eq(-1).any():
            frame[name] = frame[name].astype(object).where(frame[name].ne(-1), None)
    return frame


def _holds_json(kind: pa.DataType) -> bool:
    return "extension<arrow.json>" in str(kind)


def _python_values(column: pa.ChunkedArray) -> list[Any]:
    values = column.to_pylist()
    if _holds_json(column.type):  # how `datasets` keeps values of mixed types
        return [_decoded(value, column.type) for value in values]
    return values


def _decoded(value: Any, kind: pa.DataType) -> Any:
    if isinstance(value, list):
        return [_decoded(item, kind.value_type) for item in value]
    if isinstance(value, dict):
        return {key: _decoded(item, kind.field(key).type) for key, item in value.items()}
    return json.loads(value) if isinstance(value, str) and _holds_json(kind) else value
