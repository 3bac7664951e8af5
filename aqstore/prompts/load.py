"""Prompts, loaded whole."""

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from aqstore.errors import AqstoreError
from aqstore.prompts import lexicon
from aqstore.prompts.chat import Conversation
from aqstore.prompts.columns import find_text_column, fold
from aqstore.prompts.doubts import warn_of_doubts
from aqstore.prompts.locate import BUNDLED, QUESTIONS, locate
from aqstore.prompts.reading import Reading
from aqstore.prompts.sources import Source
from aqstore.prompts.spans import Span, has_marks, marked_spans
from aqstore.prompts.survey import Survey
from aqstore.prompts.tables import joined

SCORED = r"[^0-9\s](?:[,;\t]\s*-?[0-9]+(?:[.,][0-9]+)?| -?[0-9]+\.[0-9]+)\s*$"


@dataclass(frozen=True)
class Prompts:
    """The prompts, and every column that came with them, in input order."""

    name: str
    rows: pd.DataFrame
    text_column: str
    templates: tuple[str, ...] = ()  # by `template_id`, where the rows came from a lexicon
    first_row: int = 0  # the position of these rows in their stream
    is_chat: bool = False  # the texts are conversations, written as JSON

    @property
    def texts(self) -> list[str]:
        return self.rows[self.text_column].tolist()

    @property
    def conversations(self) -> list[Conversation]:
        """Each row's messages. A plain text is one message from the user."""
        if self.is_chat:
            return [json.loads(text) for text in self.texts]
        return [[{"role": "user", "content": text}] for text in self.texts]

    @property
    def has_spans(self) -> bool:
        """Whether `spans` has something to go by."""
        return bool(self.templates) or (has_marks(self.rows) and not self.is_chat)

    def spans(self) -> list[tuple[Span, ...]]:
        """Each row's marked characters, which the `word` pool averages over."""
        if self.templates:
            return lexicon.slot_spans(self.rows, self.templates)
        if self.is_chat:
            raise AqstoreError("Columns cannot mark a span of a conversation. Pool over a role.")
        return marked_spans(self.rows, self.texts, self.first_row)


def load_prompts(
    dataset: Any = "quality-en",
    *,
    templates: str | os.PathLike[str] | Sequence[str] | None = None,
    text_column: str | None = None,
    limit: int | None = None,
) -> Prompts:
    """Read a bundled name, file, glob, folder, Hub id, DataFrame, Dataset or list.

    With `templates` (a file or a list), `dataset` is a lexicon whose words fill each `{word}`.
    With `limit`, only the first so many prompts are kept.
    """
    limit = checked_limit(limit)
    bundled = dataset if isinstance(dataset, str) and dataset in BUNDLED else None
    if bundled == QUESTIONS and templates is not None:
        raise AqstoreError(f"{bundled} is whole questions, not a lexicon. Leave out --templates.")
    if bundled and bundled != QUESTIONS and templates is None:
        templates = BUNDLED[bundled] / "templates.txt"
    source = locate(dataset, text_column, streaming=False)
    if templates is not None:
        words, patterns = _read_lexicon(source, text_column), lexicon.read_templates(templates)
        rows = lexicon.cross(words, patterns, source.label).iloc[:limit]
        return Prompts(source.name, rows, "text", patterns)

    reading = Reading(source, text_column, limit)
    pieces = list(reading.pieces())
    survey = Survey(text_column, pieces)
    rows = pd.concat([reading.checked(piece, survey) for piece in pieces], ignore_index=True)
    return Prompts(source.name, rows, reading.text_column, is_chat=bool(reading.chat_column))


def usual_targets(dataset: Any) -> tuple[str, ...]:
    """What a store of it should remember to probe, where the names of its columns would mislead."""
    return ("label",) if isinstance(dataset, str) and dataset == QUESTIONS else ()


def checked_limit(limit: int | None) -> int:
    if limit is not None and limit < 1:
        raise AqstoreError(f"--limit is {limit}. Give 1 or more, or leave it out.")
    return sys.maxsize if limit is None else limit


def _read_lexicon(source: Source, text_column: str | None) -> pd.DataFrame:
    pieces = list(source.pieces(sys.maxsize))
    rows = joined(pieces, Survey(text_column, pieces, numeric_score=True))
    # The words' column is never guessed: a file with no header would lose its first word.
    if "word" in rows and fold(text_column or "word") not in ("word", "text"):
        raise AqstoreError(
            f"{source.label} has a 'word' column. Leave --text-column out, or rename it."
        )
    asked = "word" if "word" in rows else text_column or ("text" if "text" in rows else "word")
    rows = rows.rename(columns={find_text_column(rows, asked, source.label): "word"})
    if asked == "text" and rows.shape[1] == 1 and rows["word"].str.contains(SCORED).all():
        raise AqstoreError(
            f"{source.label} has a number after each word, as in {rows['word'].iloc[0]!r:.60}, but "
            "no header. Add one: 'word,score', or 'word' if the numbers are part of the words."
        )
    warn_of_doubts(rows, source.label, ())
    return rows
