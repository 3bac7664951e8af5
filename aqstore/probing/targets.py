"""Columns as things to predict."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_numeric_dtype

from aqstore.errors import AqstoreError, listing
from aqstore.store.selection import column, column_name

TASKS = ("regress", "classify")
MOST_INTEGER_CLASSES = 20
MOST_CLASSES = 1000
UNEVEN = 1.2  # the commonest class's rows, over those of the average class


@dataclass(frozen=True)
class Target:
    """`values` are numbers to regress, or positions in `classes`."""

    name: str
    values: np.ndarray
    classes: tuple[Any, ...] = ()

    @property
    def task(self) -> str:
        return "classify" if self.classes else "regress"

    @property
    def positive_class(self) -> Any:
        return self.classes[1] if len(self.classes) == 2 else None

    @classmethod
    def of(cls, cells: pd.Series, task: str) -> "Target":
        """From the training rows' labels, none of them missing."""
        name, cells = str(cells.name), _plain(cells)
        codes, distinct = pd.factorize(cells, sort=True)
        if len(distinct) < 2:
            raise AqstoreError(
                f"'{name}' has only one class or value ({distinct[0]}) in the training rows, so "
                "there is nothing to predict. Use more rows or another --target."
            )
        if task == "regress":
            return cls(name, _numbers(cells))
        if len(distinct) > MOST_CLASSES:
            raise AqstoreError(
                f"'{name}' has {len(distinct):,} classes, and the limit is {MOST_CLASSES:,}."
            )
        return cls(name, codes, tuple(distinct.tolist()))

    def encode(self, cells: pd.Series, source: str) -> np.ndarray:
        """Test rows' labels, in the same terms as the training rows'."""
        cells = _plain(cells)
        if not self.classes:
            return _numbers(cells)
        codes, distinct = pd.factorize(cells)
        if unseen := [label for label in distinct.tolist() if label not in self.classes]:
            raise AqstoreError(
                f"The test set {source} has class {listing(unseen)} of '{self.name}', which the "
                f"training rows lack: they have {listing(self.classes)}. Leave it out with "
                "--where, or choose another --target."
            )
        return np.array([self.classes.index(label) for label in distinct.tolist()])[codes]


def uneven(counts: np.ndarray) -> bool:
    """Whether accuracy would favour a layer that knows nothing but the commonest class."""
    return bool(counts.max() > UNEVEN * counts.mean())


def known_values(rows: pd.DataFrame, name: str) -> pd.Series:
    """A column of labels, groups or splits, in which empty text is missing too."""
    if infer_dtype(rows[column_name(rows, name)]) in ("mixed", "unknown-array"):
        raise AqstoreError(f"'{name}' holds lists or records. It must have one value in a row.")
    cells = column(rows, name)
    return cells.mask(cells.isin([""])) if cells.dtype == "string" else cells


def default_task(cells: pd.Series) -> str:
    cells = _plain(cells)
    if cells.name == "score" and pd.to_numeric(cells, errors="coerce").notna().any():
        return "regress"
    distinct = cells.nunique()
    if not is_numeric_dtype(cells) and distinct > MOST_INTEGER_CLASSES:
        numbers = pd.to_numeric(cells.drop_duplicates(), errors="coerce")
        if 0.5 < numbers.notna().mean() < 1:
            return "regress"  # which names the stray cell, where classes would hide it
    few = distinct == 2 or (cells.dtype.kind in "iu" and distinct <= MOST_INTEGER_CLASSES)
    return "classify" if few or not is_numeric_dtype(cells) else "regress"


def _plain(cells: pd.Series) -> pd.Series:
    """Labels as booleans, integers, floats or text, whatever type missing cells forced on them."""
    if cells.dtype.kind == "f" and (cells % 1 == 0).all() and cells.abs().max() < 2**53:
        return cells.astype("int64")
    return cells if is_numeric_dtype(cells) else cells.astype(str)


def _numbers(cells: pd.Series) -> np.ndarray:
    numbers = pd.to_numeric(cells, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if not (finite := np.isfinite(numbers)).all():
        raise AqstoreError(
            f"'{cells.name}' cannot be regressed: '{cells[~finite].iloc[0]}' is not a finite "
            "number. Mend it, leave it out with --where, or use --task classify."
        )
    return numbers
