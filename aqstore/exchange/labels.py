"""The rows that go with imported activations: from a label file, or from the file itself."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from pandas.api.types import is_numeric_dtype

from aqstore.console import byte_size
from aqstore.errors import AqstoreError, row_numbers
from aqstore.exchange.tensors import Tensor, read_npy, reading
from aqstore.memory import free_on_host
from aqstore.prompts import read_table
from aqstore.prompts.columns import clean_names
from aqstore.prompts.pieces import Piece, numbered
from aqstore.prompts.survey import Survey
from aqstore.prompts.text import File
from aqstore.store.selection import Names, column, names

CELL_BYTES = 64  # of a column, while it is typed and written


def read_labels(
    labels: Any, text_column: str | None, target: Names | None, scratch: Path
) -> pd.DataFrame:
    """A table. Bare values, as in a list, a .npy, .txt or JSON file, are the column `label`."""
    name = text_column or "label"
    if isinstance(labels, pd.Series):
        labels = labels.to_frame(labels.name or name)
    elif isinstance(labels, list | tuple | np.ndarray) and not any(
        isinstance(cell, dict) for cell in labels[:1]
    ):
        one_column = isinstance(labels, np.ndarray) and labels.shape[1:] == (1,)
        labels = pd.DataFrame({name: list(np.ravel(labels) if one_column else labels)})
    suffix = File(str(labels), "").suffix if isinstance(labels, str | PathLike) else None
    if suffix == ".npy":
        return _read_npy(Path(labels).expanduser(), name, scratch)
    rows = read_table(labels, [text_column] if text_column else [], next(iter(names(target)), None))
    # The readers take bare values for prompts, and probing keeps equal prompts in one fold.
    if list(rows) == ["text"] and suffix in (".txt", ".json"):
        cells = rows.set_axis([name], axis="columns")
        lines = Piece(cells, str(labels), "," if suffix == ".txt" else None)
        rows = Survey(text_column, [lines]).typed(lines)
    return rows.reset_index(drop=True)


def _read_npy(path: Path, name: str, scratch: Path) -> pd.DataFrame:
    with reading(path):
        (tensor,) = read_npy(path)
    if not is_column(tensor):
        raise AqstoreError(
            f"{path} has {tensor.shape} of {tensor.dtype}, not one number or text for each row. "
            "Objects are never loaded: save them with `.astype(str)`, or in a CSV file."
        )
    return as_columns([tensor], scratch).set_axis([name], axis="columns")


def is_column(tensor: Tensor) -> bool:
    flat = len(tensor.shape) == 1 or tensor.shape[1:] == (1,)
    return flat and tensor.nbytes > 0 and tensor.dtype.kind in "biufUS"


def _require_memory(source: Path, cells: int, size: int = 0) -> None:
    if (needed := cells * CELL_BYTES + size) > free_on_host():
        raise AqstoreError(
            f"The columns that {source} claims would take {byte_size(needed)} of memory, which "
            "is more than is free. Check the file, or import fewer rows."
        )


def as_columns(tensors: Sequence[Tensor], scratch: Path) -> pd.DataFrame:
    if not tensors:
        return pd.DataFrame()
    source = tensors[0].path
    _require_memory(source, sum(t.shape[0] for t in tensors), sum(t.nbytes for t in tensors))
    columns = {}
    for name, tensor in zip(
        clean_names([t.name for t in tensors], str(source)), tensors, strict=True
    ):
        with reading(tensor.path):
            cells = tensor.ready(scratch).read().ravel()
            cells = np.char.decode(cells, "utf-8") if cells.dtype.kind == "S" else cells
        columns[name] = cells.astype(np.float32) if cells.dtype == np.float16 else cells
    return pd.DataFrame(columns)


def other_columns(path: Path, taken: set[str]) -> pd.DataFrame:
    """Of a Parquet file, typed as it has them, so that an export's rows come back as they were."""
    with reading(path), pq.ParquetFile(path) as file:
        wanted = [name for name in file.schema_arrow.names if name not in taken]
        _require_memory(path, file.metadata.num_rows * len(wanted))
        return numbered(file.read(wanted).to_pandas()).reset_index(drop=True)


def beside(own: pd.DataFrame, labels: pd.DataFrame, source: str) -> pd.DataFrame:
    """Both, row by row. A column that both have shows whether they are in step."""
    for name in (shared := own.columns.intersection(labels.columns)):
        if len(differing := np.flatnonzero(~_agree(column(own, name), column(labels, name)))):
            raise AqstoreError(
                f"{source} and the labels both have '{name}', and differ in "
                f"{row_numbers(differing)}. Put the labels in the same order, or import without "
                "them and join them by key with `aqstore label`."
            )
    return pd.concat([own, labels.drop(columns=shared)], axis="columns")


def _agree(first: pd.Series, second: pd.Series) -> np.ndarray:
    if is_numeric_dtype(first) and is_numeric_dtype(second):
        rounded = "f" in (first.dtype.kind, second.dtype.kind)  # as float32 is, through a CSV file
        if rounded:
            ours, theirs = (cells.to_numpy(float, na_value=np.nan) for cells in (first, second))
            return np.isclose(ours, theirs, rtol=1e-6, atol=0, equal_nan=True)
        first, second = first.astype("Int64"), second.astype("Int64")
    return (first.astype("string").fillna("") == second.astype("string").fillna("")).to_numpy(bool)
