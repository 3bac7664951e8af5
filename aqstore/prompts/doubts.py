"""Columns that were kept as typed, and would make other classes than their author meant."""

from collections.abc import Collection

import pandas as pd

from aqstore.console import log
from aqstore.prompts.cells import NUMBER, POINTED_THOUSANDS

SAMPLE = 50  # cells that show what a column is meant to be
FEW_CLASSES = 20
FORMULA_ERRORS = ("#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!")
NUMBER_LIKE = "[(+−-]?[0-9][0-9., \xa0\u202f]*[)%-]?"


def warn_of_doubts(rows: pd.DataFrame, source: str, texts: Collection[str]) -> None:
    """`rows` are indexed by line or row. The columns `texts` are not labels."""
    for name in rows.columns.difference([*texts, "word", "span", "answers"], sort=False):
        if isinstance(rows[name].dtype, pd.StringDtype):
            cells = rows[name].dropna()
            if len(cells) and (doubt := _stray(cells) or _failed(cells) or _respelt(cells)):
                log.warning(f"{source}, {rows.index.name} {doubt}")


def _stray(cells: pd.Series) -> str | None:
    if cells.iloc[:SAMPLE].str.strip().str.fullmatch(NUMBER_LIKE).mean() <= 0.5:
        return None
    words = cells.str.strip().str.lower()
    if (plain := words.str.fullmatch(rf"{NUMBER}|[0-9]+")).all():
        plain = ~words.str.fullmatch(POINTED_THOUSANDS)
    elif not (alike := words.str.fullmatch(NUMBER_LIKE)).all():
        plain = alike
    for place, cell in cells[~plain].iloc[:1].items():
        return (
            f"{place}: {cell!r:.40} is not a plain number, so {cells.name!r} is text. "
            "For numbers, write them like 1200 or 0.75."
        )
    return None


def _failed(cells: pd.Series) -> str | None:
    for place, cell in cells[cells.isin(FORMULA_ERRORS)].iloc[:1].items():
        return f"{place}: {cell} is a failed formula, and a class of {cells.name!r}. Mend it."
    return None


def _respelt(cells: pd.Series) -> str | None:
    if cells.iloc[:SAMPLE].nunique() > FEW_CLASSES:
        return None
    firsts = cells.drop_duplicates()
    folded = firsts.str.strip().str.lower()
    for at in folded.duplicated().to_numpy().nonzero()[0][:1].tolist():
        other = firsts[folded == folded.iloc[at]].iloc[0]
        return (
            f"{firsts.index[at]}: {firsts.iloc[at]!r:.40} and {other!r:.40} are two classes of "
            f"{cells.name!r}. If they mean the same, spell them alike."
        )
    return None
