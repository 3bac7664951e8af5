"""Columns of lists as one label for each token."""

import ast
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from aqstore.errors import AqstoreError, row_numbers

NONE = -1  # in place of a label's position, for a token that has no label
IGNORED = -100  # how data made for transformers marks such a token


@dataclass(frozen=True)
class Tokenised:
    """One prompt's stored tokens. Offsets are NaN for a chat template's, or if there are none."""

    text: str
    start: np.ndarray
    end: np.ndarray
    special: np.ndarray
    cut: int  # tokens lost to truncation
    cut_left: bool
    conversation: bool  # so that `text` is of the chat template's making

    @cached_property
    def extents(self) -> tuple[np.ndarray, np.ndarray]:
        """Each token's first character that is no space, and its end. Empty where it has none."""
        start, end = (np.nan_to_num(edge).astype(int) for edge in (self.start, self.end))
        visible = [at for at, character in enumerate(self.text) if not character.isspace()]
        first = np.array([*visible, len(self.text)])[np.searchsorted(visible, start)]
        return first, np.where(self.special, first, np.maximum(first, end))

    @property
    def has_offsets(self) -> bool:
        return bool(self.special.all()) or not np.isnan(self.start).all()

    def in_order(self, counted: np.ndarray) -> np.ndarray:
        """Number the counted tokens as they were before truncation."""
        numbers = np.where(counted, np.cumsum(counted) - 1 + self.cut * self.cut_left, NONE)
        if self.cut:
            # Special tokens at the cut end may have stood on either side of what was cut.
            step = 1 if self.cut_left else -1
            numbers[np.logical_and.accumulate(self.special[::step])[::step]] = NONE
        return numbers


def _by_word(row: Tokenised) -> np.ndarray:
    first, end = row.extents
    words = [word.start() for word in re.finditer(r"\S+", row.text)]
    return np.where(first < end, np.searchsorted(words, first, side="right") - 1, NONE)


@dataclass(frozen=True)
class Unit:
    """What a list may have one value for: how many a row has, and each token's among them."""

    name: str
    count: Callable[[Tokenised], int]
    of_token: Callable[[Tokenised], np.ndarray]
    needs_offsets: bool = False


UNITS = (
    Unit("tokens", lambda r: len(r.special) + r.cut, lambda r: r.in_order(np.ones_like(r.special))),
    Unit(
        "tokens that are not special",
        lambda r: int((~r.special).sum()) + r.cut,
        lambda r: r.in_order(~r.special),
    ),
    Unit("words", lambda r: len(r.text.split()), _by_word, needs_offsets=True),
)


def holds_lists(cells: Sequence[Any]) -> bool:
    """Whether a column is mostly lists, or their text as a CSV file has them."""
    present = [cell for cell in cells if not _missing(cell)]
    lists = [cell for cell in present if not isinstance(cell, str) or cell.lstrip()[0] == "["]
    return 2 * len(lists) > len(present) and any(_as_list(cell) is not None for cell in lists[:20])


def _missing(cell: Any) -> bool:
    return not cell.strip() if isinstance(cell, str) else pd.isna(cell) is True


def _as_list(cell: Any) -> list[Any] | None:
    if isinstance(cell, str):
        for parse in (json.loads, ast.literal_eval):  # pandas writes lists as Python does
            with suppress(ValueError, SyntaxError, TypeError):
                cell = parse(cell.strip())
                break
    return list(cell) if isinstance(cell, list | np.ndarray) else None


def token_labels(name: str, cells: Sequence[Any], rows: Sequence[Tokenised]) -> pd.Series:
    """A label for each token of all the rows, by the one rule that fits every row."""
    lists: dict[int, list[Any]] = {}
    for number, cell in enumerate(cells):
        if not _missing(cell):
            if (found := _as_list(cell)) is None:
                raise _misfit(name, number, f"{str(cell)[:40]!r} is not a list")
            lists[number] = found
    nested = any(isinstance(value, dict | list) for found in lists.values() for value in found)
    unit = None if nested else _fitting_unit(name, lists, rows)
    labels: list[Any] = []
    places = [np.full(len(row.special), NONE) for row in rows]
    for number, found in lists.items():
        place = unit.of_token(rows[number]) if unit else _by_span(name, number, found, rows[number])
        places[number] = np.where(place == NONE, NONE, place + len(labels))
        labels += found if unit else [span["label"] for span in found]
    typed = pd.Series([None if label == IGNORED else label for label in labels], dtype=object)
    typed = typed.convert_dtypes()
    if typed.dtype in (object, "string"):
        typed = typed.map(str, na_action="ignore").astype("category")
    return pd.Series(typed.array.take(np.concatenate(places), allow_fill=True))


def _fitting_unit(name: str, lists: dict[int, list[Any]], rows: Sequence[Tokenised]) -> Unit:
    usable = [u for u in UNITS if not u.needs_offsets or all(rows[n].has_offsets for n in lists)]
    misfits = [[n for n in lists if len(lists[n]) != unit.count(rows[n])] for unit in usable]
    if (nearest := min(misfits, key=len)) == []:
        return usable[misfits.index(nearest)]
    row = rows[nearest[0]]
    counts = ", ".join(f"{unit.count(row)} {unit.name}" for unit in usable)
    notes = " before truncation" * bool(row.cut)
    notes += " (words need offsets, which the tokenizer does not give)" * (len(usable) < len(UNITS))
    raise _misfit(name, nearest[0], f"it has {len(lists[nearest[0]])} values for {counts}{notes}")


def _by_span(name: str, number: int, spans: list[Any], row: Tokenised) -> np.ndarray:
    """Each token's span. One that touches spans with different labels has none."""
    if row.conversation:
        raise _misfit(name, number, "spans do not say which message of a conversation they mean")
    if not row.has_offsets:
        raise _misfit(name, number, "spans need offsets, which the tokenizer does not give")
    first, end = row.extents
    place, torn = np.full(len(first), NONE), np.zeros(len(first), bool)
    labels = [span.get("label") if isinstance(span, dict) else None for span in spans]
    for at, span in enumerate(spans):
        match span:
            case {"start": int(a) | float(a), "end": int(b) | float(b), "label": _} if (
                0 <= a < b <= len(row.text)
            ):
                inside = (first < end) & (first < b) & (end > a)
            case _:
                fault = f"{str(span)[:60]} is not a span within its {len(row.text)} characters"
                raise _misfit(name, number, fault)
        differs = np.array([*(label != labels[at] for label in labels), False])  # last, for NONE
        torn |= inside & differs[place]
        place[inside] = at
    return np.where(torn, NONE, place)


def _misfit(name: str, row: int, fault: str) -> AqstoreError:
    return AqstoreError(
        f"Column '{name}' cannot label tokens: in {row_numbers([row])}, {fault}. Give every row "
        "one value for each token, for each token that is not special, or for each word; or a "
        'list of {"start", "end", "label"} character spans.'
    )
