"""Grids of untyped cells, from delimited files and spreadsheets, become typed columns."""

from collections.abc import Sequence

import pandas as pd
from pandas.api.types import is_numeric_dtype

from aqstore.console import log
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
THOUSANDS = r"[+-]?[1-9][0-9]{0,2},[0-9]{3}"  # or a decimal comma: there is no telling


def find_header(rows: Sequence[Sequence[str]], text_column: str | None) -> int | None:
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


def header_position(readings: Sequence[Sequence[Sequence[str]]], text_column: str | None) -> int:
    """The earliest header in any way of cutting the top rows, or else the first filled row."""
    found = [at for rows in readings if (at := find_header(rows, text_column)) is not None]
    filled = (at for at, row in enumerate(readings[0]) if "".join(row).strip())
    return min(found, default=next(filled, 0))


def under_header(
    rows: Sequence[Sequence[str]], places: pd.Index, header: int, source: str
) -> pd.DataFrame:
    """The rows below the header as named columns of text, less empty rows and margins."""
    width = max(map(len, rows), default=0)
    padded = [row if len(row) == width else (*row, *[""] * (width - len(row))) for row in rows]
    grid = pd.DataFrame(padded, index=places, dtype=str)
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


def typed(grid: pd.DataFrame, text_column: str | None, separator: str = ",") -> pd.DataFrame:
    """Numbers or booleans for each column that holds nothing else. The rest stay text."""
    prompts = named_text_column(grid.columns, text_column)
    columns = {}
    for name in grid.columns:
        cells = grid[name].fillna("")
        cells = cells.str.strip() if name in LABEL_NAMES and name != prompts else cells
        # Elsewhere than in a semicolon file, 8,20 is as likely a list as a number.
        values = None if name in (prompts, "word", "span") else _parse(cells, separator == ";")
        columns[name] = cells.mask(cells.eq("")) if values is None else values
    return pd.DataFrame(columns)


def _parse(cells: pd.Series, decimal_comma: bool) -> pd.Series | None:
    words = cells.str.strip().str.lower()
    missing = words.isin(MISSING)
    present = words[~missing]
    if present.empty:
        return None
    if present.str.fullmatch(INTEGER).all():
        try:
            integers = words.mask(missing, "0").astype(object).astype("int64")
        except OverflowError:  # an id: as a float it would lose digits
            return None
        return integers.astype("Int64").mask(missing) if missing.any() else integers
    # Plain yes and no stay words, but several spellings of them must not make several classes.
    if present.isin(TRUTH).all() and (
        present.isin(["true", "false"]).all() or cells[~missing].nunique() > 2
    ):
        return words.map(TRUTH).astype("boolean" if missing.any() else "bool")
    words = words.str.replace(",", ".") if decimal_comma else words
    if words[~missing].str.fullmatch(NUMBER).all():
        return words.mask(missing, "nan").astype("float64")
    return None


def with_numeric_score(frame: pd.DataFrame, source: str, *, required: bool) -> pd.DataFrame:
    """Read a `score` held as text, so that one stray cell cannot turn the scores into classes."""
    if "score" not in frame or is_numeric_dtype(frame["score"]):
        return frame
    words = frame["score"].astype(str).str.strip().str.lower()
    missing = frame["score"].isna() | words.isin(MISSING)
    pointed = words.str.replace(",", ".").mask(words.str.fullmatch(THOUSANDS, na=False))
    numbers = pointed.str.fullmatch(NUMBER, na=False)
    if not (required or numbers.any()):
        return frame
    refuse(~numbers & ~missing, source, "the score is not a plain number. Write it like 0.75.")
    return frame.assign(score=pointed.where(numbers, "nan").astype("float64"))
