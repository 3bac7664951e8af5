"""The names and types of columns, whatever they were read from."""

import json
from collections.abc import Iterable
from typing import Any

import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

from aqstore.console import log
from aqstore.errors import AqstoreError, listing

TEXT_NAMES = ("text", "prompt", "sentence", "statement", "question")  # in order of preference
LABEL_NAMES = ("word", "score", "tier", "label", "split", "group", "word_id", "pair_id")
KNOWN_NAMES = (*TEXT_NAMES, *LABEL_NAMES, "template_id", "span", "span_start", "span_end")


def fold(name: object) -> str:
    return str(name).strip().lower()


def clean_names(names: Iterable[object], source: str) -> list[str]:
    """Unique names, with those that aqstore knows spelled its way."""
    clean = pd.Index([fold(name) if fold(name) in KNOWN_NAMES else str(name) for name in names])
    if clean.has_duplicates:
        repeated = listing(map(repr, clean[clean.duplicated()].unique()))
        raise AqstoreError(f"{source}: more than one column is named {repeated}. Rename one.")
    return list(clean)


def numbered(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame indexed by row from 1. A named index becomes a column."""
    named = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(named) if named else frame
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))


def refuse(bad: pd.Series, source: str, problem: str) -> None:
    """Raise if any row is marked, naming the rows or lines."""
    if bad.any():
        places = bad.index[bad.to_numpy(bool)]
        unit = f"{places.name}s" if len(places) > 1 else places.name
        raise AqstoreError(f"{source}, {unit} {listing(places)}: {problem}")


def conform(frame: pd.DataFrame, source: str) -> pd.DataFrame:
    """A copy with clean names, in which Arrow can hold every column."""
    if frame.empty:
        raise AqstoreError(f"{source} has no rows. It needs at least one, below any header.")
    frame = frame.set_axis(clean_names(frame.columns, source), axis="columns")
    try:
        return pd.DataFrame({name: _of_one_type(column) for name, column in frame.items()})
    except UnicodeEncodeError as error:
        raise AqstoreError(f"{source}: {error.object!r:.80} is broken Unicode. Fix it.") from error


def _of_one_type(column: pd.Series) -> pd.Series:
    if column.dtype not in (object, "category"):
        return column
    try:
        array = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):  # mixed, or integers beyond 64 bits
        return column.astype(object).map(_as_text, na_action="ignore")
    if pa.types.is_nested(array.type) or column.dtype == "category":
        return column
    nullable = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
    typed = array.to_pandas(types_mapper=nullable.get if array.null_count else None)
    return typed.set_axis(column.index)


def _as_text(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


def named_text_column(names: Iterable[str], asked: str | None) -> str | None:
    """The column asked for, or else the first with a usual name."""
    names = list(names)
    if asked in names:
        return asked
    wanted = TEXT_NAMES if asked is None else [fold(asked)]
    return next((name for want in wanted for name in names if fold(name) == want), None)


def find_text_column(frame: pd.DataFrame, asked: str | None, source: str) -> str:
    """The column that holds the prompts, checked to have text in every row."""
    candidates = [name for name in frame.columns if _is_text(frame[name])]
    name = named_text_column(frame.columns, asked)
    if name is None and asked is None and len(candidates) == 1:
        name = candidates[0]
        log.info(f"{source}: the prompts are the column headed {name!r}.")
    if name is not None:
        empty = frame[name].isna() | frame[name].astype(str).str.strip().eq("")
        refuse(empty, source, f"{name!r} is empty. Fill it in or remove the row.")
    if name is None or name not in candidates:
        problem = f"has no column of text named {name or asked or 'text'!r}"
        choices = listing(map(repr, candidates)) or f"none among {listing(frame.columns)}"
        raise AqstoreError(
            f"{source} {problem}. Name one with --text-column (candidates: {choices})."
        )
    return name


def _is_text(column: pd.Series) -> bool:
    categorical = isinstance(column.dtype, pd.CategoricalDtype)
    return infer_dtype(column.cat.categories if categorical else column) == "string"
