"""Text files: a prompt a line, unless a spreadsheet saved a table as one."""

from collections.abc import Iterator

import pandas as pd

from aqstore.console import log
from aqstore.errors import AqstoreError
from aqstore.prompts.columns import Known, fold
from aqstore.prompts.grids import read_delimited, top_lines
from aqstore.prompts.headers import Rows, are_names, filled, known_cells, named_header, over_numbers
from aqstore.prompts.pieces import Piece, batches
from aqstore.prompts.text import File

SOLE_HEADERS = ("text", "prompt", "word", "template", "templates")


def read_text(file: File, known: Known, limit: int) -> Iterator[Piece]:
    top, readings = top_lines(file)
    if any(_has_header(rows, known, separator == "\t") for separator, rows in readings.items()):
        file.note("has a header; read it as a table.", log.info)
        return read_delimited(file, known, limit)
    # As lines, such a table would put each label inside its prompt.
    tabbed = ["\t" in line.strip() for line in filled(top)]
    if len(tabbed) > 1 and all(tabbed):
        raise AqstoreError(
            f"{file.name} has tabs in its lines, as a table does, but no header with a known name. "
            "Add one that has 'text', 'word' or 'template'. If the tabs are text, use JSONL."
        )
    return _read_lines(file, limit)


def _has_header(rows: Rows, known: Known, tabs: bool) -> bool:
    """One known name may be a mere label. Only tabs, which prompts rarely have, allow a title."""
    if (at := named_header(rows, known)) is None:
        return False
    cells, first = filled(rows[at]), not any(map(filled, rows[:at]))
    if len(cells) == 1:
        return first and fold(cells[0]) in SOLE_HEADERS and rows[at] not in rows[at + 1 :]
    signs = len(known_cells(cells, known)) > 1, are_names(cells)
    if tabs:
        return any(signs) or over_numbers(rows, at)
    return first and (all(signs) or over_numbers(rows, at))


def _read_lines(file: File, limit: int) -> Iterator[Piece]:
    """Each line that is not blank, as `text`."""
    lines = (
        (number, line.rstrip("\r\n"), len(line))
        for number, line in enumerate(file.lines(), start=1)
        if not line.isspace()
    )
    for places, texts in batches(lines, limit):
        yield Piece(pd.DataFrame({"text": texts}, places), file.name)
