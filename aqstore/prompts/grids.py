"""Delimited files and spreadsheets: grids of untyped cells, under a header."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import clevercsv
import pandas as pd

from aqstore.console import log
from aqstore.errors import AqstoreError
from aqstore.prompts.columns import KNOWN_NAMES, fold, refuse
from aqstore.prompts.pieces import Piece, Record, batches
from aqstore.prompts.text import File

TITLE_ROWS = 20  # how far down a header is looked for
QUOTING_LINES = 100_000  # how many lines, at the least, show whether a TSV file uses quotes
SEPARATORS = ",;\t|"
STRAY_QUOTE = re.compile(r'(?:^|\t)"(?!(?:[^"\t]|"")*"(?:\t|\r?$))')  # opens no whole field


def read_delimited(file: File, text_column: str | None, limit: int) -> Iterator[Piece]:
    lines = file.lines()
    top = list(islice(lines, TITLE_ROWS)) or [""]
    csv.field_size_limit(2**31 - 1)  # the default refuses prompts over 128 kB
    readings = {s: [next(csv.reader([line], delimiter=s), []) for line in top] for s in SEPARATORS}
    header = _header_position(list(readings.values()), text_column)
    # Only the header is sniffed: the punctuation of prompts says nothing about the separator.
    dialect = clevercsv.Sniffer().sniff(top[header], delimiters=list(SEPARATORS))
    separator = (dialect and dialect.delimiter) or ("\t" if file.suffix == ".tsv" else ",")
    _note_titles(readings[separator][:header], file, "line")

    below = islice(file.lines(), header, None)
    unquoted = separator == "\t" and _is_unquoted(islice(below, max(limit, QUOTING_LINES)))
    quoting: Any = csv.QUOTE_NONE if unquoted else csv.QUOTE_MINIMAL
    later = readings[separator][header][1:]
    spaced = bool(later) and all(name.startswith(" ") for name in later)  # as in `a, b, c`
    rules: dict[str, Any] = {"delimiter": separator, "quoting": quoting, "skipinitialspace": spaced}
    reader = csv.reader(chain(top[header:], lines), strict=True, **rules)
    rows = _filled_rows(reader, header, file.name)
    _, names, _ = next(rows, (0, (), 0))
    for places, batch in batches(rows, limit):
        yield Piece(_under_header(names, batch, places, file.name), file.name, separator)


def _filled_rows(reader: Any, skipped: int, source: str) -> Iterator[Record]:
    line = skipped + 1
    try:
        for row in reader:
            if size := len("".join(row).strip()):
                yield line, tuple(row), size
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise AqstoreError(
            f"{source}, line {line}: unbalanced quotes ({error}). Put quotes around the "
            'whole field, and write each quote inside it as "".'
        ) from error


def _is_unquoted(lines: Iterable[str]) -> bool:
    """Many TSV files quote nothing: each line is a whole row, and a quote is part of the text."""
    tabs, stray = set(), False
    for line in filter(str.strip, lines):
        tabs.add(line.count("\t"))
        if len(tabs) > 1 or 0 in tabs:
            return False
        stray = stray or ('"' in line and bool(STRAY_QUOTE.search(line)))
    return stray


def read_workbook(file: File, text_column: str | None, limit: int) -> Iterator[Piece]:
    import openpyxl

    with file.open() as content:
        book = openpyxl.load_workbook(content, data_only=True)
    sheets = {
        sheet.title: [
            ["" if value is None else str(value) for value in row] for row in sheet.values
        ]
        for sheet in book.worksheets
    }
    # The first sheet with a known header: a cover sheet may come before it.
    title = min(sheets, key=lambda title: _find_header(sheets[title], text_column) is None)
    if len(sheets) > 1:
        file.note(f"has {len(sheets)} sheets; reading only {title!r}.", log.warning)
    rows = sheets[title]
    header = _header_position([rows], text_column)
    _note_titles(rows[:header], file, "row")
    filled = [at for at in range(header + 1, len(rows)) if "".join(rows[at]).strip()][:limit]
    if filled:
        places = pd.Index(filled, name="row") + 1
        grid = _under_header(rows[header], [rows[at] for at in filled], places, file.name)
        yield Piece(grid, file.name, ",")


def _find_header(rows: Sequence[Sequence[str]], text_column: str | None) -> int | None:
    """The first row that names a known column and has nothing but titles above it.

    A data row may hold such a name too, so titles must be narrower, or set off by an empty row.
    """
    known = {*KNOWN_NAMES, fold(text_column or "text")}
    widest = above = 0
    for position, row in enumerate(rows[:TITLE_ROWS]):
        names = [fold(cell) for cell in row if cell.strip()]
        if known.intersection(names) and (widest < len(names) or (widest == 1 and not above)):
            return position
        widest, above = max(widest, len(names)), len(names)
    return None


def _header_position(readings: Sequence[Sequence[Sequence[str]]], text_column: str | None) -> int:
    """The earliest header in any way of cutting the top rows, or else the first filled row."""
    found = [at for rows in readings if (at := _find_header(rows, text_column)) is not None]
    filled = (at for at, row in enumerate(readings[0]) if "".join(row).strip())
    return min(found, default=next(filled, 0))


def _note_titles(above: Sequence[Sequence[str]], file: File, unit: str) -> None:
    if any("".join(row).strip() for row in above):
        file.note(f"has its header in {unit} {len(above) + 1}; skipped what is above.", log.info)


def _under_header(
    header: Sequence[str], rows: Sequence[Sequence[str]], places: pd.Index, source: str
) -> pd.DataFrame:
    """The rows as named columns of text, less empty margins."""
    width = max(len(header), *map(len, rows))
    names, *padded = (
        row if len(row) == width else (*row, *[""] * (width - len(row))) for row in (header, *rows)
    )
    grid = pd.DataFrame(padded, index=places, dtype=str)
    named = {at: name for at, name in enumerate(names) if name.strip()}
    strays = grid.drop(columns=list(named)).apply(lambda column: column.str.strip().ne(""))
    if 0 in strays and strays.pop(0).any():  # how pandas and R save an index
        named = {0: "index"} | named
    refuse(
        strays.any(axis="columns"),
        source,
        "more fields than the header names. Name every column, and put quotes around text "
        "that contains the separator.",
    )
    return grid[list(named)].set_axis(list(named.values()), axis="columns")
