"""Which row of a grid is its header, below any titles."""

import re
from collections.abc import Sequence

from aqstore.prompts.cells import MISSING
from aqstore.prompts.columns import Known, fold

Rows = Sequence[Sequence[str]]

TITLE_ROWS = 20  # how far down a header is looked for
FIGURE = re.compile(r"\s*[+−-]?(?:[0-9]*[.,])?[0-9]+(?:[eE][+-]?[0-9]+)?\s*")


def header_position(readings: Sequence[Rows], known: Known) -> int:
    """The earliest header in any way of cutting the top rows, or else the first filled row."""
    found = [at for rows in readings if (at := named_header(rows, known)) is not None]
    found = found or [at for rows in readings if (at := _shaped_header(rows)) is not None]
    first = next((at for at, row in enumerate(readings[0]) if filled(row)), 0)
    return min(found, default=first)


def named_header(rows: Rows, known: Known) -> int | None:
    """The first row that names a known column and has nothing but titles above it.

    A data row may hold such a name too, so titles must be narrower, or set off by an empty row,
    unless the name stands over numbers.
    """
    widest = above = 0
    for position, row in enumerate(rows[:TITLE_ROWS]):
        names, width = [at for at, cell in enumerate(row) if fold(cell) in known], len(filled(row))
        set_off = not above and (widest == 1 or len(names) > 1)
        if names and (widest < width or set_off or over_numbers(rows, position, names)):
            return position
        widest, above = max(widest, width), width
    return None


def _shaped_header(rows: Rows) -> int | None:
    """Where no name is known: the first row of several cells, if it looks like no data."""
    rows = rows[:TITLE_ROWS]
    widths = [len(filled(row)) for row in rows]
    position = next((at for at, width in enumerate(widths) if width > 1), len(rows))
    below = [row for row in rows[position + 1 :] if filled(row)]
    if not below or not (len(below[0]) == len(rows[position]) or _runs_on(below[0])):
        return None
    if not any(widths[:position]):
        return position
    if any(map(_runs_on, rows[:position])) or any(map(FIGURE.fullmatch, rows[position])):
        return None
    set_off = not widths[position - 1] or "sep=" in rows[0]  # Excel's hint
    return position if set_off or over_numbers(rows, position) else None


def _runs_on(row: Sequence[str]) -> bool:
    """Whether its line ends inside quotes."""
    return bool(row) and row[-1].endswith(("\n", "\r"))


def over_numbers(rows: Rows, position: int, columns: Sequence[int] = ()) -> bool:
    """Whether the row has no number, yet one of these columns, or any, has only numbers below."""
    if any(map(FIGURE.fullmatch, rows[position])):
        return False
    below, columns = rows[position + 1 : TITLE_ROWS + 1], columns or range(len(rows[position]))
    cells = ([row[at] for row in below if at < len(row) and _has_value(row[at])] for at in columns)
    return any(own and all(map(FIGURE.fullmatch, own)) for own in cells)


def filled(row: Sequence[str]) -> list[str]:
    return [cell for cell in row if cell.strip()]


def _has_value(cell: str) -> bool:
    return cell.strip().lower() not in MISSING
