"""`--transform`: a changed copy of the prompts, whose marks still point at the same words."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from aqstore.errors import AqstoreError
from aqstore.extraction.reading import Reader
from aqstore.prompts import Prompts
from aqstore.prompts.columns import SPAN_NAMES
from aqstore.prompts.lexicon import SLOT
from aqstore.store.templates import WORD

TRANSFORMS = ("upper",)

Change = Callable[[Prompts], Prompts]


def transformation(name: str | None, reader: Reader) -> Change:
    return _UpperCase(reader) if name else lambda prompts: prompts


class _UpperCase:
    """Python's upper case, in which ß becomes SS. Special tokens, such as <mask>, stay."""

    def __init__(self, reader: Reader) -> None:
        added = reader.checkpoint.tokenizer.added_tokens_decoder.values()
        kept = "|".join(re.escape(token.content) for token in added if token.special)
        self._kept = re.compile(f"({kept or '(?!)'})")
        self._needs_marks = "word" in reader.pools and not reader.role

    def __call__(self, prompts: Prompts) -> Prompts:
        rows, change = prompts.rows, self._conversation if prompts.is_chat else self._text
        columns: dict[str, Any] = {prompts.text_column: [*map(change, prompts.texts)]}
        if WORD in rows:
            columns[WORD] = rows[WORD].map(lambda w: self._text(w) if isinstance(w, str) else w)
        if prompts.has_spans and not prompts.templates:
            columns |= self._marks(prompts, columns[prompts.text_column])
        return replace(
            prompts,
            name=f"{prompts.name}-upper",
            rows=rows.assign(**columns),
            templates=tuple(SLOT.join(map(self._text, t.split(SLOT))) for t in prompts.templates),
        )

    def _text(self, text: str) -> str:
        parts = self._kept.split(text)
        return "".join(part if at % 2 else part.upper() for at, part in enumerate(parts))

    def _conversation(self, written: str) -> str:
        messages = [each | {"content": self._text(each["content"])} for each in json.loads(written)]
        return json.dumps(messages, ensure_ascii=False)

    def _marks(self, prompts: Prompts, texts: list[str]) -> dict[str, list]:
        """As offsets, since a word that occurred once may occur twice when case is gone."""
        if not self._needs_marks and {*SPAN_NAMES}.isdisjoint(prompts.rows):
            return {}
        try:
            spans = prompts.spans()
        except AqstoreError:
            if self._needs_marks:
                raise
            return {}  # the columns mean something else
        moved = [
            [len(self._text(text[:edge])) for edge in span]
            for text, (span,) in zip(prompts.texts, spans, strict=True)
        ]
        marks: dict[str, list] = {"span_start": [start for start, _ in moved]}
        marks["span_end"] = [end for _, end in moved]
        if "span" in prompts.rows:
            marks["span"] = [text[slice(*span)] for text, span in zip(texts, moved, strict=True)]
        return marks
