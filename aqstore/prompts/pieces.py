"""Every source is read in pieces of bounded size, whether it is loaded whole or streamed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from aqstore.prompts.limits import require_few_columns

PIECE_ROWS = 16_384
PIECE_BYTES = 2**22

Record = tuple[int, Any, int]  # the line it starts on, its value, and its size


@dataclass(frozen=True)
class Piece:
    """Rows as they were found. Their index is a line or row of `source`, for errors to name."""

    frame: pd.DataFrame
    source: str
    separator: str | None = None  # set where the cells are text whose type is yet to be decided
    ambiguous: frozenset[str] = frozenset()  # folded names of columns that only look like numbers


def batches(records: Iterable[Record], limit: int) -> Iterator[tuple[pd.Index, list[Any]]]:
    """The lines and values of the first `limit` records, a piece's worth at a time."""
    lines, values, held = [], [], 0
    for line, value, size in islice(records, limit):
        lines.append(line)
        values.append(value)
        held += size
        if held >= PIECE_BYTES or len(lines) == PIECE_ROWS:
            yield pd.Index(lines, name="line"), values
            lines, values, held = [], [], 0
    if lines:
        yield pd.Index(lines, name="line"), values


def piece_rows(rows: int, size: int) -> int:
    """How many rows make a piece, in a table of so many rows and bytes."""
    return min(PIECE_ROWS, PIECE_BYTES * rows // (size + 1) + 1)


def from_records(records: Iterable[Any], source: str = "prompts") -> pd.DataFrame:
    """Objects become rows, bare lists their `messages`, and bare strings their `text`."""
    rows = [
        item
        if isinstance(item, dict)
        else {"messages" if isinstance(item, list | np.ndarray) else "text": item}
        for item in records
    ]
    require_few_columns(len(set().union(*rows)), source)
    return pd.DataFrame(rows, dtype=object)


def counted(frames: Iterable[pd.DataFrame], source: str, limit: int) -> Iterator[Piece]:
    """Frames that have no lines, as pieces with rows counted from 1."""
    done = 0
    for frame in frames:
        frame = numbered(frame.iloc[: limit - done], first=done + 1)
        yield Piece(frame, source)
        done += len(frame)
        if done == limit:
            return


def numbered(frame: pd.DataFrame, first: int = 1) -> pd.DataFrame:
    """The frame indexed by row. A named index becomes a column."""
    named = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(named) if named else frame
    return frame.set_axis(pd.RangeIndex(first, first + len(frame), name="row"))
