"""Spreadsheets, read as grids of text so that they are typed as delimited files are."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from aqstore.console import log
from aqstore.prompts.cells import POINTED_THOUSANDS
from aqstore.prompts.columns import Known, fold
from aqstore.prompts.grids import under_header
from aqstore.prompts.headers import TITLE_ROWS, header_position, named_header, note_header
from aqstore.prompts.pieces import Piece, batches
from aqstore.prompts.text import File
from aqstore.prompts.totals import without_totals


def read_workbook(file: File, known: Known, limit: int) -> Iterator[Piece]:
    import openpyxl

    with file.open() as content:
        book = openpyxl.load_workbook(content, read_only=True, data_only=True)
        tops = {sheet.title: _top(sheet) for sheet in book.worksheets}
        # The first sheet with a known header: a cover sheet may come before it.
        title = min(tops, key=lambda title: named_header(tops[title], known) is None)
        header = header_position([tops[title]], known)
        below = islice(enumerate(_rows(book[title]), start=1), header + 1, None)
        stored = {number: row for number, row in below if row}
    if len(tops) > 1:
        file.note(f"has {len(tops)} sheets; reading only {title!r}.", log.warning)
    note_header(tops[title], header, known, file, "row")
    if not stored:
        return
    names = tops[title][header]
    records = [(number, _as_text(row), 0) for number, row in stored.items()]
    kept = list(islice(without_totals(records.__iter__, file, "row"), limit))
    ambiguous = _ambiguous_columns(names, (stored[number] for number, _, _ in kept))
    for places, batch in batches(kept, limit):
        grid = under_header(names, batch, places.rename("row"), file.name)
        yield Piece(grid, file.name, ",", ambiguous)


def _top(sheet: Any) -> list[list[str]]:
    return [_as_text(row) for row in islice(_rows(sheet), TITLE_ROWS)]


def _rows(sheet: Any) -> Iterator[list[Any]]:
    """Each row up to its last value: formatting alone can stretch a sheet to a billion cells."""
    sheet.reset_dimensions()
    for values in sheet.values:
        row = ["" if value is None else value for value in values]
        while row and not str(row[-1]).strip():
            row.pop()
        yield row


def _as_text(row: Sequence[Any]) -> list[str]:
    return [str(value) for value in row]


def _ambiguous_columns(names: Sequence[str], rows: Iterable[Sequence[Any]]) -> frozenset[str]:
    """Those with text like 1.200, and none like 1.25 to show that the point is decimal.

    Cells that are stored as numbers do not say which decimal mark their author uses.
    """
    grouped: set[str] = set()
    pointed: set[str] = set()
    for row in rows:
        for name, value in zip(names, row, strict=False):
            if isinstance(value, str) and "." in value:
                (grouped if re.fullmatch(POINTED_THOUSANDS, value.strip()) else pointed).add(name)
    return frozenset(map(fold, grouped - pointed))
