"""Grids of untyped cells, from delimited files and spreadsheets, become typed columns."""

import re
from collections.abc import Sequence

import pandas as pd

from aqstore.console import log
from aqstore.errors import AqstoreError
from aqstore.prompts.columns import (
    KNOWN_NAMES,
    LABEL_NAMES,
    clean_names,
    fold,
    named_text_column,
    refuse,
)

TITLE_ROWS = 20  # how far down a header is looked for
MISSING = ("", "na", "nan", "n/a", "#n/a", "null", "none")
TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
INTEGER = r"[+-]?(?:0|[1-9][0-9]*)"  # no leading zeros: 007 is a name
NUMBER = rf"(?:{INTEGER}(?:\.[0-9]*)?|[+-]?\.[0-9]+)(?:e[+-]?[0-9]+)?|[+-]?inf"
THOUSANDS = re.compile(r"[^,]*|[+-]?[1-9][0-9]{0,2},[0-9]{3}")


def header_position(rows: Sequence[Sequence[str]], text_column: str | None) -> int:
    """The first row to name a known column, if only titles are above it; else the first filled."""
    known = {*KNOWN_NAMES, fold(text_column or "text")}
    filled = [[fold(cell) for cell in row if cell.strip()] for row in rows[:TITLE_ROWS]]
    widest = 0
    for position, names in enumerate(filled):
        if known.intersection(names) and (widest <= 1 or widest < len(names)):
            return position
        widest = max(widest, len(names))
    return next((position for position, names in enumerate(filled) if names), 0)


def under_header(
    rows: Sequence[Sequence[str]], places: pd.Index, header: int, source: str
) -> pd.DataFrame:
    """The rows below the header as named columns of text, less empty rows and margins."""
    grid = pd.DataFrame(rows, index=places, dtype=object).fillna("").astype(str)
    filled = grid.apply(lambda column: column.str.strip().ne(""))
    if not filled.any(axis=None):
        return pd.DataFrame()
    if filled.iloc[:header].any(axis=None):
        log.info(f"{source}: the header is {places.name} {places[header]}; skipped what is above.")
    names, named = grid.iloc[header].copy(), filled.iloc[header].copy()
    grid, filled = grid.iloc[header + 1 :], filled.iloc[header + 1 :]
    if not named[0] and filled[0].any():  # how pandas and R save an index
        names[0], named[0] = "index", True
    refuse(
        filled.loc[:, ~named].any(axis="columns"),
        source,
        "more fields than the header names. Name every column, and put quotes around text "
        "that contains the separator.",
    )
    grid = grid.loc[filled.any(axis="columns"), named]
    return grid.set_axis(clean_names(names[named], source), axis="columns")


def typed(grid: pd.DataFrame, text_column: str | None, separator: str, source: str) -> pd.DataFrame:
    """Numbers or booleans for each column that holds nothing else. The rest stay text."""
    verbatim = (named_text_column(grid.columns, text_column), "word", "span")
    columns = {}
    for name in grid.columns:
        cells = grid[name].fillna("")
        cells = cells.str.strip() if name in LABEL_NAMES and name != verbatim[0] else cells
        values = None if name in verbatim else _parse(cells, separator, f"{source}, {name!r}")
        columns[name] = cells.mask(cells.eq("")) if values is None else values
    return pd.DataFrame(columns)


def _parse(cells: pd.Series, separator: str, source: str) -> pd.Series | None:
    words = cells.str.strip().str.lower()
    missing = words.isin(MISSING)
    present = words[~missing]
    if present.empty:
        return None
    if present.str.fullmatch(INTEGER).all():
        try:
            integers = words.mask(missing, "0").to_numpy(object).astype("int64")
        except OverflowError:  # an id: as a float it would lose digits
            return None
        column = pd.Series(integers, index=cells.index)
        return column.astype("Int64").mask(missing) if missing.any() else column
    if present.isin(TRUTH).all():
        spellings = cells[~missing].unique()
        # Plain yes and no stay words. Several spellings of them would make several classes.
        if len(spellings) > 2 or present.isin(["true", "false"]).all():
            return words.map(TRUTH).astype("boolean" if missing.any() else "bool")
    pointed = present if separator == "," else present.str.replace(",", ".")
    if not pointed.str.fullmatch(NUMBER).all():
        return None
    commas = present[present.ne(pointed)]
    if separator != ";" and len(commas) and commas.str.fullmatch(THOUSANDS.pattern).all():
        raise AqstoreError(f"{source}: is {commas.iloc[0]} a decimal? Write it without the comma.")
    return words.mask(missing, "nan").str.replace(",", ".").astype("float64")
