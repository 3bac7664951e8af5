"""New words and prompts, put as a store's own rows were."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from aqstore.console import log
from aqstore.errors import AqstoreError
from aqstore.prompts import Prompts
from aqstore.prompts.chat import as_json, is_conversation
from aqstore.prompts.lexicon import SLOT, cross
from aqstore.prompts.spans import has_marks
from aqstore.store.manifest import CHAT_TEXT
from aqstore.store.reader import Store
from aqstore.store.templates import TEMPLATE_ID, WORD, fitting_templates, plain_cells

LANGUAGE = "language"

Wording = tuple[str, Any]  # a template and its language


@dataclass(frozen=True)
class Queries:
    """A query is one of the `texts` in one of the `languages`, text by text."""

    texts: list[str]
    prompts: Prompts
    chat: bool
    owners: np.ndarray  # each prompt's query
    languages: Sequence[Any] = (None,)

    @property
    def kind(self) -> str:
        return "word" if self.prompts.templates else "prompt"

    @property
    def table(self) -> pd.DataFrame:
        asked = pd.DataFrame([*product(self.texts, self.languages)], columns=["text", LANGUAGE])
        return asked.assign(input=self.kind, prompts=np.bincount(self.owners))


def read_queries(
    store: Store, texts: str | Sequence[str], wordings: Sequence[Wording], span: str | None
) -> Queries:
    """Words for these templates, or if there are none, whole prompts."""
    given = [texts] if isinstance(texts, str) else list(texts)
    if not given or not all(isinstance(text, str) and text.strip() for text in given):
        raise AqstoreError("Give one or more words or prompts to score, none of them empty.")
    if broken := [text for text in given if re.search("[\ud800-\udfff]", text)]:
        raise AqstoreError(f"{broken[0]!a:.60} is not UTF-8. Set the terminal to that encoding.")
    chat = bool(store.manifest.recipe and store.manifest.recipe.chat)
    if wordings:
        if span is not None:
            raise AqstoreError("A word fills its templates' slots. --span goes with --prompt.")
        words = [*dict.fromkeys(text.strip() for text in given)]
        templates, spoken = zip(*wordings, strict=True)
        rows = cross(pd.DataFrame({WORD: words}), templates, "the words")
        languages = [*dict.fromkeys(spoken)]
        owners = [
            n * len(languages) + languages.index(own) for n in range(len(words)) for own in spoken
        ]
        return Queries(
            words, Prompts("", rows, "text", templates), chat, np.array(owners), languages
        )
    given = [*dict.fromkeys(given)]
    rows = pd.DataFrame({"text": given} | ({} if span is None else {"span": [span] * len(given)}))
    prompts = Prompts("", rows, "text")
    if any(talks := [chat and is_conversation(text) for text in given]):
        if not all(talks):
            raise AqstoreError("Score conversations and plain prompts in separate calls.")
        rows = pd.DataFrame({"text": as_json(rows["text"].rename_axis("text"), "The texts")})
        prompts = replace(prompts, rows=rows, is_chat=True)
    return Queries(given, prompts, chat, np.arange(len(given)))


def trained_templates(store: Store, trained: np.ndarray) -> list[Wording]:
    """A probe of some templates knows nothing of the store's others."""
    if not {WORD, TEMPLATE_ID} <= {*store.manifest.columns}:
        return []
    cells = [
        pair
        for table in store.tables.each()
        for pair in zip(plain_cells(table, TEMPLATE_ID), plain_cells(table, LANGUAGE), strict=True)
    ]
    used = dict.fromkeys(cells[row] for row in np.unique(trained) if cells[row][0] is not None)
    fitting = fitting_templates(store.tables.each, store.manifest.text_column)
    found = [(SLOT.join(fitting[n][0]), language) for n, language in used if fitting.get(n)]
    if 0 < len(found) < len(used):
        log.warning(f"Left out {len(used) - len(found)} templates whose rows have no one wording.")
    return [*dict.fromkeys(found)]


def pools_marked_spans(store: Store) -> bool:
    """Whether its `word` pool averaged a marked part of each prompt, and not a chat's message."""
    manifest, recipe = store.manifest, store.manifest.recipe
    if not (recipe and recipe.chat):
        return True
    marked = has_marks(pd.DataFrame(columns=list(manifest.columns)))
    return marked and not recipe.role and manifest.text_column != CHAT_TEXT


class RowFinder:
    """Finds texts among a store's rows, in any case. It reads a column once, and keeps hashes."""

    def __init__(self, store: Store) -> None:
        self.store, self.hashes = store, dict[str, np.ndarray]()

    def like(self, queries: Queries, read: Sequence[str]) -> list[np.ndarray]:
        """For each query, the rows that have it. The model `read` these."""
        if queries.kind == "word":
            column, wanted = WORD, queries.texts
        else:
            column = CHAT_TEXT if queries.chat else str(self.store.manifest.text_column)
            wanted = list(read)
        if column not in self.hashes:
            cells = (c for table in self.store.tables.each() for c in plain_cells(table, column))
            self.hashes[column] = np.fromiter(map(_folded_hash, cells), np.int64)
        hashes, keys = self.hashes[column], [*map(_folded_hash, wanted)]
        rows = np.flatnonzero(np.isin(hashes, keys))
        return [rows[hashes[rows] == key] for key in keys for _ in queries.languages]


def _folded_hash(cell: Any) -> int:
    return hash(None if cell is None else str(cell).strip().upper().casefold())
