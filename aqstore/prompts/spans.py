"""The characters of each prompt that its columns mark."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from aqstore.errors import AqstoreError

Span = tuple[int, int]  # character offsets, end exclusive

WRITTEN_PAIR = re.compile(r"\s*[\[(]?\s*(\d+)\s*[,:]\s*(\d+)\s*[\])]?\s*")
# Thai, Lao, Burmese, Khmer, kana and Chinese characters run on with no space between words.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
WORD_CHARACTER = re.compile(rf"[^\W{UNSPACED}]")


def has_marks(rows: pd.DataFrame) -> bool:
    return ("span_start" in rows and "span_end" in rows) or "span" in rows or "word" in rows


def marked_spans(
    rows: pd.DataFrame, texts: Sequence[str], first_row: int
) -> list[tuple[Span, ...]]:
    locate: Callable[[str, Any], Span]
    if "span_start" in rows and "span_end" in rows:
        locate, marks = _offsets, rows[["span_start", "span_end"]].to_numpy(object).tolist()
    elif "span" in rows:
        locate, marks = _span, rows["span"].tolist()
    elif "word" in rows:
        locate, marks = _whole_word, rows["word"].tolist()
    else:
        raise AqstoreError(
            "The 'word' pool needs a marked span. Use --templates, or add a 'word' or 'span' "
            "column, or 'span_start' and 'span_end'."
        )
    spans: list[tuple[Span, ...]] = []
    for row, (text, mark) in enumerate(zip(texts, marks, strict=True), start=first_row + 1):
        try:
            spans.append((locate(text, mark),))
        except ValueError as error:
            raise AqstoreError(
                f"Prompt in row {row} ({text[:60]!r}): {error}. Correct it, or give 'span_start' "
                "and 'span_end' as character offsets from 0, end exclusive."
            ) from None
    return spans


def _offsets(text: str, pair: Any) -> Span:
    try:
        start, end = map(float, pair)
    except (TypeError, ValueError):
        raise ValueError(f"{pair} is not a pair of offsets") from None
    if not (start.is_integer() and end.is_integer() and 0 <= start < end <= len(text)):
        raise ValueError(f"{start:g} to {end:g} is not a span of its {len(text)} characters")
    return int(start), int(end)


def _span(text: str, mark: Any) -> Span:
    if not isinstance(mark, str):
        return _offsets(text, mark)
    if mark not in text and (pair := WRITTEN_PAIR.fullmatch(mark)):  # a pair, saved in a CSV
        return _offsets(text, pair.groups())
    return _only(_occurrences(text, mark), f"the span {mark!r}")


def _whole_word(text: str, word: Any) -> Span:
    if pd.isna(word):
        raise ValueError("the word is missing")
    whole = [
        (start, end)
        for start, end in _occurrences(text, str(word))
        if not WORD_CHARACTER.search(text[start - 1 : start] + text[end : end + 1])
    ]
    return _only(whole, f"the whole word {word!r}")


def _occurrences(text: str, part: str) -> list[Span]:
    spans, start = [], -1
    while part and (start := text.find(part, start + 1)) >= 0:
        spans.append((start, start + len(part)))
    return spans


def _only(spans: list[Span], what: str) -> Span:
    if len(spans) != 1:
        raise ValueError(f"{what} occurs {len(spans)} times, not once")
    return spans[0]
