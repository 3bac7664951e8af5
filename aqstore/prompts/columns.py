"""The names of columns, and which of them holds the prompts."""

import re
from collections.abc import Iterable
from typing import Any

import pandas as pd
from pandas.api.types import infer_dtype, is_list_like

from aqstore.console import log
from aqstore.errors import AqstoreError, listing
from aqstore.prompts import limits

TEXT_NAMES = ("text", "prompt", "sentence", "statement", "question")  # in order of preference
LABEL_NAMES = ("word", "score", "tier", "label", "split", "group", "word_id", "pair_id")
CHAT_NAMES = ("messages", "conversation", "conversations")
SPAN_NAMES = ("span", "span_start", "span_end")
KNOWN_NAMES = (*TEXT_NAMES, *CHAT_NAMES, *LABEL_NAMES, *SPAN_NAMES, "template_id")
_JOINED = {name.replace("_", ""): name for name in KNOWN_NAMES}  # as in PairID

Known = frozenset[str]  # folded names, by which a header is told from a title


def fold(name: object) -> str:
    """`Pair ID` and `pair-id` are `pair_id`."""
    folded = re.sub(r"[\s-]+", "_", str(name).strip().lower())
    return _JOINED.get(folded, folded)


def known_names(*others: str | None) -> Known:
    return frozenset([*KNOWN_NAMES, *map(fold, filter(None, others))])


def clean_names(names: Iterable[object], source: str) -> list[str]:
    """Unique names, with those that aqstore knows spelled its way."""
    bare = [str(name).strip() for name in names]
    limits.require_few_columns(len(bare), source)
    clean = pd.Index([fold(name) if fold(name) in KNOWN_NAMES else name for name in bare])
    if clean.has_duplicates:
        repeated = listing(map(repr, clean[clean.duplicated()].unique()))
        raise AqstoreError(f"{source}: more than one column is named {repeated}. Rename one.")
    return list(clean)


def refuse(bad: pd.Series, source: str, problem: str) -> None:
    """Raise if any row is marked, naming the rows or lines."""
    if bad.any():
        places = bad.index[bad.to_numpy(bool)]
        unit = f"{places.name}s" if len(places) > 1 else places.name
        raise AqstoreError(f"{source}, {unit} {listing(places)}: {problem}")


def named_text_column(names: Iterable[str], asked: str | None) -> str | None:
    """The column asked for, or else the first with a usual name."""
    names = list(names)
    if asked in names:
        return asked
    wanted = TEXT_NAMES if asked is None else [fold(asked)]
    return next((name for want in wanted for name in names if fold(name) == want), None)


def find_text_column(frame: pd.DataFrame, asked: str | None, source: str) -> str:
    """The column that holds the prompts, checked to have text in every row."""
    candidates = [name for name in frame.columns if _is_text(frame[name])]
    name = named_text_column(frame.columns, asked)
    if name is None and asked is None and len(candidates) == 1:
        name = candidates[0]
        log.info(f"{source}: the prompts are the column headed {name!r}.")
    if name is not None:
        refuse_empty(frame[name], source)
    if name is None or name not in candidates:
        problem = f"has no column of text named {name or asked or 'text'!r}"
        choices = listing(map(repr, candidates)) or f"none among {listing(frame.columns)}"
        raise AqstoreError(
            f"{source} {problem}. Name one with --text-column (candidates: {choices})."
        )
    return name


def find_words_column(frame: pd.DataFrame) -> str | None:
    """In data for tagging, as in CoNLL, there is no text but a list of words."""
    if named_text_column(frame.columns, None):
        return None
    named = (name for name in frame.columns if fold(name) in ("tokens", "words"))
    return next((name for name in named if _is_words(frame[name].iloc[0])), None)


def joined_words(frame: pd.DataFrame, name: str, source: str) -> pd.Series:
    cells = frame.reindex(columns=[name])[name]
    refuse(~cells.map(_is_words), source, f"{name!r} is not a list of words. Mend or remove it.")
    return cells.map(" ".join)


def _is_words(cell: Any) -> bool:
    return is_list_like(cell) and len(cell) > 0 and all(isinstance(word, str) for word in cell)


def refuse_empty(prompts: pd.Series, source: str) -> None:
    """Or absurdly long: a tokenizer would take minutes and gigabytes to find that out."""
    sizes = prompts.astype(str).str.strip().str.len()
    empty = prompts.isna() | sizes.eq(0)
    refuse(empty, source, f"{prompts.name!r} is empty. Fill it in or remove the row.")
    refuse(sizes > limits.CHARACTERS, source, f"{prompts.name!r} is {limits.TOO_LONG}")


def _is_text(column: pd.Series) -> bool:
    categorical = isinstance(column.dtype, pd.CategoricalDtype)
    return infer_dtype(column.cat.categories if categorical else column) == "string"
