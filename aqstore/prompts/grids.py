"""Delimited files: grids of untyped cells, under a header."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import clevercsv
import pandas as pd

from aqstore.errors import AqstoreError
from aqstore.prompts import limits
from aqstore.prompts.columns import Known, refuse
from aqstore.prompts.headers import (
    TITLE_ROWS,
    first_line,
    header_position,
    known_cells,
    note_header,
)
from aqstore.prompts.pieces import Piece, Record, batches
from aqstore.prompts.text import File
from aqstore.prompts.totals import without_totals

QUOTING_LINES = 100_000  # how many lines, at the least, show whether a TSV file uses quotes
SEPARATORS = ",;\t|"
SNIFFED = 2**14  # characters
FENCE = "```"  # around a table copied from Markdown
STRAY_QUOTE = re.compile(r'(?:^|\t)"(?!(?:[^"\t]|"")*"(?:\t|\r?$))')  # opens no whole field


def read_delimited(file: File, known: Known, limit: int) -> Iterator[Piece]:
    top, readings = top_lines(file)
    header = header_position(list(readings.values()), known)
    names_under = {own: len(known_cells(rows[header], known)) for own, rows in readings.items()}
    best = [own for own, count in names_under.items() if count == max(names_under.values())]
    separator = best[0] if len(best) == 1 else _sniffed(top[header], best, file)
    header = first_line(top, readings[separator], header)
    note_header(readings[separator], header, known, file, "line")

    below = islice(islice(file.lines(), header, None), max(limit, QUOTING_LINES))
    unquoted = separator == "\t" and top[header][:1] != '"' and _is_unquoted(below)
    quoting: Any = csv.QUOTE_NONE if unquoted else csv.QUOTE_MINIMAL
    later = readings[separator][header][1:]
    spaced = bool(later) and all(name.startswith(" ") for name in later)  # as in `a, b, c`
    rules: dict[str, Any] = {"delimiter": separator, "quoting": quoting, "skipinitialspace": spaced}

    def records() -> Iterator[Record]:
        reader = csv.reader(islice(file.lines(), header, None), strict=True, **rules)
        rows = _filled_rows(reader, header, file.name)
        fenced = top[0].startswith(FENCE)
        return (row for row in rows if row[1] != (FENCE,)) if fenced else rows

    _, names, _ = next(records(), (0, (), 0))
    rows = without_totals(lambda: islice(records(), 1, None), file, "line")
    for places, batch in batches(rows, limit):
        yield Piece(under_header(names, batch, places, file.name), file.name, separator)


def top_lines(file: File) -> tuple[list[str], dict[str, list[list[str]]]]:
    """The first lines, and their cells under each separator."""
    top = list(islice(file.lines(), TITLE_ROWS)) or [""]
    csv.field_size_limit(2**31 - 1)  # the default refuses prompts over 128 kB
    cut = {s: [next(csv.reader([line], delimiter=s), []) for line in top] for s in SEPARATORS}
    return top, cut


def _sniffed(header: str, separators: list[str], file: File) -> str:
    """The header alone: the punctuation of prompts says nothing about the separator."""
    dialect = clevercsv.Sniffer().sniff(header[:SNIFFED], delimiters=separators)
    return (dialect and dialect.delimiter) or ("\t" if file.suffix in (".tsv", ".txt") else ",")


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


def under_header(
    header: Sequence[str], rows: Sequence[Sequence[str]], places: pd.Index, source: str
) -> pd.DataFrame:
    """The rows as named columns of text, less empty margins."""
    width = max(len(header), *map(len, rows))
    limits.require_few_columns(width, source)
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
        "more fields than the header names. Name every column, put quotes around text that "
        "contains the separator, and remove any title above the header.",
    )
    return grid[list(named)].set_axis(list(named.values()), axis="columns")
