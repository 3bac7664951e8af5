"""Each column's type, decided over all the pieces and then given to each of them."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

from aqstore.errors import AqstoreError
from aqstore.prompts import cells
from aqstore.prompts.columns import LABEL_NAMES, fold, named_text_column
from aqstore.prompts.limits import require_few_columns
from aqstore.prompts.pieces import Piece

TEXT = pa.string()  # also what a column of mixed types becomes
NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}


@dataclass
class _Column:
    untyped: cells.Cells | None = None
    typed: pa.DataType | None = None
    filled: int = 0
    beyond_float: bool = False  # it has an integer that a float would round

    def update(self, values: pd.Series, separator: str | None) -> None:
        self.filled += values.count()
        if separator:
            self.untyped = self.untyped or cells.Cells()
            self.untyped.update(values, separator)
        elif self.typed != TEXT:
            kind = _type_of(values)
            self.typed = _common(self.typed, kind)
            if pa.types.is_integer(kind):
                self.beyond_float |= bool(values.dropna().abs().gt(2**53).any())

    @property
    def type(self) -> pa.DataType:
        kind = _common(self.typed, self.untyped.type) if self.untyped else self.typed
        return TEXT if self.beyond_float and pa.types.is_floating(kind) else kind


class Survey:
    """Types the pieces that it has seen as if they were one table."""

    def __init__(
        self,
        text_column: str | None,
        pieces: Iterable[Piece] = (),
        *,
        numeric_score: bool = False,
        as_text: Iterable[str] = (),
    ) -> None:
        self.text_column, self.numeric_score = text_column, numeric_score
        self.as_text = set(map(fold, as_text))
        self.columns: dict[str, _Column] = defaultdict(_Column)
        self.rows = 0
        self._prompts: str | None = None
        self._decimal_marks: set[str] = set()
        self._ambiguous: set[str] = set()
        for piece in pieces:
            self.update(piece)

    def update(self, piece: Piece) -> None:
        require_few_columns(len({*self.columns, *piece.frame.columns}), piece.source)
        self.rows += len(piece.frame)
        self._ambiguous |= piece.ambiguous
        for name in piece.frame.columns:
            values = piece.frame[name]
            tidy = piece.separator and name in LABEL_NAMES
            self.columns[name].update(values.str.strip() if tidy else values, piece.separator)
        self._prompts = named_text_column(self.columns, self.text_column)
        untyped = (column.untyped for column in self.columns.values())
        self._decimal_marks = set().union(*(own.decimal for own in untyped if own and own.numbers))
        if "score" in piece.frame and not self.numeric_score:
            self.numeric_score = cells.holds_a_number(piece.frame["score"])

    def typed(self, piece: Piece) -> pd.DataFrame:
        """The piece with every column seen so far, each of a type that Arrow can hold."""
        absent = pd.Series([None] * len(piece.frame), piece.frame.index, dtype=object)
        try:
            columns = {
                name: self._typed(name, piece.frame[name], piece.separator)
                if name in piece.frame
                else self._typed(name, absent, None)
                for name in self.columns
            }
        except UnicodeEncodeError as error:
            raise AqstoreError(
                f"{piece.source}: {error.object!r:.80} is broken Unicode. Fix it."
            ) from error
        if self.numeric_score and "score" in columns.keys() - self.as_text:
            columns["score"] = cells.numeric_score(columns["score"], piece.source)
        return pd.DataFrame(columns, piece.frame.index)

    def _typed(self, name: str, values: pd.Series, separator: str | None) -> pd.Series:
        column, prompts = self.columns[name], self._prompts
        kind = TEXT if column.untyped and name in (prompts, "word", "span") else column.type
        kind = TEXT if fold(name) in self.as_text | self._ambiguous else kind
        if column.untyped and column.untyped.may_have_thousands(self._decimal_marks):
            kind = TEXT
        gaps = column.filled < self.rows or bool(column.untyped and column.untyped.gaps)
        if separator and kind == TEXT:
            values = values.str.strip() if name in LABEL_NAMES and name != prompts else values
            return values.mask(values.isin([""] if name == prompts else ["", cells.NOT_FOUND]))
        if separator and column.untyped:
            array = cells.parse(values, separator, column.untyped.type)
        elif pa.types.is_nested(kind):
            return pd.Series(values.tolist(), values.index, object).where(values.notna(), None)
        elif values.dtype != object and _type_of(values) == kind and _suits(values, kind, gaps):
            return values
        elif kind == TEXT:
            texts = pa.array(_as_texts(values), TEXT, from_pandas=True).to_pandas()
            return pd.Series(texts, dtype=str).set_axis(values.index)
        else:
            array = pa.array(values, from_pandas=True)
        kind = pa.int64() if gaps and pa.types.is_integer(kind) else kind
        typed = array.cast(kind).to_pandas(types_mapper=NULLABLE.get if gaps else None)
        return typed.set_axis(values.index)


def _suits(values: pd.Series, kind: pa.DataType, gaps: bool) -> bool:
    """Whether values of the right Arrow type also have the right dtype."""
    if kind == TEXT:
        return isinstance(values.dtype, pd.StringDtype)
    return not (gaps and isinstance(values.dtype, np.dtype) and values.dtype.kind in "iub")


def _type_of(values: pd.Series) -> pa.DataType:
    try:
        kind = pa.array(values, from_pandas=True).type
    except (pa.ArrowException, OverflowError, TypeError, UnicodeEncodeError):
        return TEXT
    # Arrow would take `true` for 1.0 among floats.
    mixed = pa.types.is_floating(kind) and infer_dtype(values) in ("mixed", "mixed-integer")
    return TEXT if mixed or pa.types.is_large_string(kind) else kind


def _common(first: pa.DataType | None, second: pa.DataType) -> pa.DataType:
    if first is None or first == second:
        return second
    schemas = [pa.schema({"": kind}) for kind in (first, second)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return TEXT


def _as_texts(values: pd.Series) -> pd.Series:
    if infer_dtype(values) == "string":
        return values
    return values.astype(object).map(_as_text, na_action="ignore").astype(object)


def _as_text(value: Any) -> str:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)
