"""Untyped cells, from delimited files and spreadsheets, become numbers, booleans or text."""

from dataclasses import dataclass, field

import pandas as pd
import pyarrow as pa
from pandas.api.types import is_numeric_dtype

from aqstore.prompts.columns import refuse

MISSING = ("", "na", "nan", "n/a", "#n/a", "null", "none")
NOT_FOUND = "#N/A"  # a spreadsheet's own mark of a missing value, and never a word
TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
INTEGER = r"[+-]?(?:0|[1-9][0-9]*)"  # no leading zeros: 007 is a name
NUMBER = rf"(?:{INTEGER}(?:\.[0-9]*)?|[+-]?\.[0-9]+)(?:e[+-]?[0-9]+)?|[+-]?inf"
THOUSANDS = r"[+-]?[1-9][0-9]{0,2},[0-9]{3}"  # or a decimal comma: there is no telling
POINTED_THOUSANDS = THOUSANDS.replace(",[", r"\.[")


@dataclass
class Cells:
    """What holds for every cell of a column so far, the missing ones aside."""

    integers: bool = True
    fit_64_bits: bool = True
    numbers: bool = True
    truths: bool = True
    spellings: set[str] = field(default_factory=set)  # a few of them
    gaps: bool = False
    # In a semicolon file, marks that can only be decimal (1,25) and those that may not be (1.200).
    decimal: set[str] = field(default_factory=set)
    doubtful: set[str] = field(default_factory=set)

    def update(self, cells: pd.Series, separator: str) -> None:
        if not (self.numbers or self.truths):
            return
        words = _words(cells, separator)
        self.gaps |= words.hasnans
        cells, words = cells[words.notna()], words.dropna()
        self.integers = self.integers and bool(words.str.fullmatch(INTEGER).all())
        if self.integers:
            long = map(int, words[words.str.len() > 18])
            self.fit_64_bits &= all(-(2**63) <= number < 2**63 for number in long)
        self.numbers = self.integers or (self.numbers and bool(words.str.fullmatch(NUMBER).all()))
        if self.numbers and not self.integers and separator == ";":
            for mark, thousands in ((",", THOUSANDS), (".", POINTED_THOUSANDS)):
                marked = _plain(cells[cells.str.contains(mark, regex=False)])
                grouped = marked.str.fullmatch(thousands)
                if grouped.any():
                    self.doubtful.add(mark)
                if not grouped.all():
                    self.decimal.add(mark)
        self.truths = self.truths and bool(words.isin(TRUTH).all())
        if len(self.spellings) < 64:
            self.spellings.update(cells.unique()[:64] if self.truths else cells[:1])

    def may_have_thousands(self, elsewhere: set[str]) -> bool:
        """The decimal mark is a comma, unless this column, or else the others, show a point."""
        return bool(self.doubtful - {"." if (self.decimal or elsewhere) == {"."} else ","})

    @property
    def type(self) -> pa.DataType:
        if not self.spellings:
            return pa.string()
        if self.integers:  # a longer one is an id: as a float it would lose digits
            return pa.int64() if self.fit_64_bits else pa.string()
        # Plain yes and no stay words, but several spellings of them must not make several classes.
        words = {spelling.strip().lower() for spelling in self.spellings}
        if self.truths and not (words <= {"yes", "no"} and len(words) == len(self.spellings)):
            return pa.bool_()
        return pa.float64() if self.numbers else pa.string()


def parse(cells: pd.Series, separator: str, kind: pa.DataType) -> pa.Array:
    """Cells as the numbers or booleans that they were all found to be."""
    words = _words(cells, separator)
    if kind == pa.bool_():
        return pa.array(words.map(TRUTH), kind, from_pandas=True)
    return pa.array(words.str.removeprefix("+"), pa.large_string(), from_pandas=True).cast(kind)


def as_truths(cells: pd.Series) -> pd.Series:
    """Booleans if all the cells spell them, as 1 and 0 or yes and no do, and else the cells."""
    words = _words(cells.astype("string"), "")
    return words.map(TRUTH).astype("boolean") if words.dropna().isin(TRUTH).all() else cells


def _words(cells: pd.Series, separator: str) -> pd.Series:
    words = _plain(cells)
    # Elsewhere than in a semicolon file, 8,20 is as likely a list as a number.
    words = words.str.replace(",", ".") if separator == ";" else words
    return words.mask(words.isin(MISSING))


def _plain(cells: pd.Series) -> pd.Series:
    return cells.str.strip().str.lower().str.replace("−", "-")


def holds_a_number(scores: pd.Series) -> bool:
    # The first cell nearly always settles it.
    return any(_score_numbers(some).notna().any() for some in (scores.iloc[:1], scores))


def numeric_score(scores: pd.Series, source: str) -> pd.Series:
    """Read a `score` held as text, so that one stray cell cannot turn the scores into classes."""
    if is_numeric_dtype(scores):
        return scores
    numbers = _score_numbers(scores)
    missing = scores.isna() | _words(scores.astype(str), ",").isna()
    refuse(
        numbers.isna() & ~missing, source, "the score is not a plain number. Write it like 0.75."
    )
    return numbers.fillna("nan").astype("float64")


def _score_numbers(scores: pd.Series) -> pd.Series:
    words = _plain(scores.astype(str))
    pointed = words.str.replace(",", ".").mask(words.str.fullmatch(THOUSANDS, na=False))
    return pointed.where(pointed.str.fullmatch(NUMBER, na=False))
