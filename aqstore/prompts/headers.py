"""Which row of a grid is its header, below any titles."""

import re
from collections.abc import Sequence

from aqstore.console import log
from aqstore.errors import AqstoreError
from aqstore.prompts.cells import MISSING
from aqstore.prompts.columns import Known, fold
from aqstore.prompts.text import File

Rows = Sequence[Sequence[str]]

TITLE_ROWS = 20  # how far down a header is looked for
NAME = re.compile(r"\s*[\w-]+(?: [\w-]+)?\s*")  # as of a column, and unlike most prompts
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
    unless the name stands over numbers. A plain header also displaces a first line or a block of
    notes that has fewer known names.
    """
    found, most, widest, above = None, 0, 0, 0
    for position, row in enumerate(rows[:TITLE_ROWS]):
        names, width = known_cells(row, known), len(filled(row))
        if names and found is None:
            set_off = not above and (widest == 1 or len(names) > 1)
            if widest < width or set_off or over_numbers(rows, position, names):
                found, most = position, len(names)
        follows = not above if found is not None else position == 1
        if len(names) > max(most, 1) and follows and _is_plain_header(rows, position):
            return position
        widest, above = max(widest, width), width
    return found


def _is_plain_header(rows: Rows, at: int) -> bool:
    """Only names, right above data, and not inside a quoted prompt."""
    has_data = any(map(filled, rows[at + 1 : at + 2]))
    return are_names(rows[at]) and has_data and not any(map(_runs_on, rows[:at]))


def are_names(row: Sequence[str]) -> bool:
    return all(map(NAME.fullmatch, filled(row)))


def known_cells(row: Sequence[str], known: Known) -> list[int]:
    return [at for at, cell in enumerate(row) if fold(cell) in known]


def note_header(rows: Rows, at: int, known: Known, file: File, unit: str) -> None:
    """Say that titles were skipped, and refuse a header that may itself be one."""
    header, below, *_ = *rows[at:], (), ()
    if not known_cells(header, known) and len(known_cells(below, known)) == len(filled(below)) > 0:
        raise AqstoreError(
            f"{file.name}, {unit} {at + 2}: {filled(below)[0]!r} may be data, or the header below "
            "a title. Remove the title, or if it is data move it down."
        )
    if any(map(filled, rows[:at])):
        file.note(f"has its header in {unit} {at + 1}; skipped what is above.", log.info)


def first_line(lines: Sequence[str], rows: Rows, at: int) -> int:
    """Of a header that was found in line `at`, which may follow a quoted line break."""
    if not "".join(lines[:at]).count('"') % 2:
        return at
    return max((above for above in range(at) if _runs_on(rows[above])), default=at)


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
