"""Some rows of a store, as its model was given them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from aqstore.errors import AqstoreError, row_numbers
from aqstore.extraction.reading import Reader, SegmentInput
from aqstore.models.tokens import Tokens
from aqstore.prompts import Prompts
from aqstore.prompts.chat import as_json, is_conversation
from aqstore.prompts.columns import SPAN_NAMES
from aqstore.prompts.spans import Span, marked_spans
from aqstore.store.files import ROWS, TOKEN_STATS, TOKENS
from aqstore.store.manifest import CHAT_TEXT
from aqstore.store.pieces import Origin, Piece
from aqstore.store.reader import Store
from aqstore.store.templates import TEMPLATE_ID, WORD, Template, fitting_templates, plain_cells

Marks = tuple[Span, ...]


@dataclass(frozen=True)
class Sample:
    """A row, and each way in which it may have been read: nearly always there is just one.

    A store does not say which columns marked the `word` pool, and in a merge that differs by row.
    """

    position: int
    piece: Piece
    readings: list[SegmentInput]  # those that give the stored tokens


@dataclass(frozen=True)
class _Marked(Prompts):
    """One prompt, whose marks are known."""

    marks: Marks = ()

    @property
    def has_spans(self) -> bool:
        return bool(self.marks)

    def spans(self) -> list[Marks]:
        return [self.marks]


def samples(origin: Origin, positions: np.ndarray, reader: Reader) -> Iterator[Sample]:
    manifest, templates = origin.manifest, {}
    if "word" in reader.pools and TEMPLATE_ID in manifest.columns:
        templates = fitting_templates(origin.tables.each, manifest.text_column)
    for whole in origin.pieces_at(positions):
        rows, stats = whole.table(ROWS), whole.table(TOKEN_STATS)
        counts = stats["token_count"].to_numpy()
        ids = whole.table(TOKENS)["token_id"].to_numpy() if "tokens" in reader.pools else None
        for at, row in enumerate(whole.rows.tolist()):
            position, start = manifest.span(whole.number).start + row, counts[:at].sum()
            # Of a pooled row's tokens, the store has the count and the last.
            tail = stats["last_token_id"][at : at + 1] if ids is None else ids[start:][: counts[at]]
            prompts = _prompts(rows[at : at + 1], manifest.text_column, reader, templates)
            found = _readings([replace(each, first_row=position) for each in prompts], reader)
            readings = [
                reading
                for reading in found
                if len(own := reading.tokens.ids[0]) == counts[at]
                and np.array_equal(own[-len(tail) :], tail)
                and (not reader.chat or _chat(reading.tables[ROWS]) == _chat(rows[at : at + 1]))
            ]
            yield Sample(position, replace(whole, rows=whole.rows[at : at + 1]), readings)


def stored_tokens(store: Store, positions: np.ndarray, reader: Reader) -> tuple[list[str], Tokens]:
    """The texts that the model read at these positions, in any order, and their tokens."""
    distinct, places = np.unique(positions, return_inverse=True)
    found = list(samples(Origin(store.place, store.manifest), distinct, reader))
    require_read(found)
    readings = [found[place].readings[0] for place in places]
    texts = [own.tables[ROWS][CHAT_TEXT if reader.chat else "text"][0].as_py() for own in readings]
    return texts, Tokens.join([own.tokens for own in readings])


def require_read(found: Sequence[Sample]) -> None:
    if unread := [sample.position for sample in found if not sample.readings]:
        raise AqstoreError(
            f"In {row_numbers(unread)}, the prompt does not give the stored tokens. Extract again."
        )


def _chat(row: pa.Table) -> list[Any]:
    return plain_cells(row, CHAT_TEXT)


def _readings(prompts: list[_Marked], reader: Reader) -> list[SegmentInput]:
    readings, faults = [], []
    for each in prompts:
        try:
            readings.append(reader.segment(0, reader.texts(each)))
        except AqstoreError as fault:
            faults.append(fault)
    if faults and not readings:
        raise AqstoreError(
            f"The model cannot have made {row_numbers([prompts[0].first_row])} of the store. "
            f"{faults[0]}"
        )
    return readings


def _prompts(
    row: pa.Table, text_column: str | None, reader: Reader, templates: dict[Any, list[Template]]
) -> list[_Marked]:
    def prompt(text: str, **options: Any) -> _Marked:
        return _Marked("", pd.DataFrame({"text": [text]}), "text", **options)

    if reader.chat and text_column == CHAT_TEXT:  # its conversation is in one of the others
        cells = [cell for name, cell in row.to_pylist()[0].items() if name != CHAT_TEXT]
        found = []
        for cell in filter(is_conversation, cells):
            with suppress(AqstoreError):
                found.append(prompt(as_json(pd.Series([cell]), "").item(), is_chat=True))
        return found
    if (text := plain_cells(row, text_column)[0]) is None:
        return []
    marked = "word" in reader.pools and not reader.role
    marks = dict.fromkeys(_marks(row, str(text), templates)) if marked else {}
    return [prompt(str(text), marks=each) for each in marks or [()]]


def _marks(row: pa.Table, text: str, templates: dict[Any, list[Template]]) -> Iterator[Marks]:
    (word,), (number,) = plain_cells(row, WORD), plain_cells(row, TEMPLATE_ID)
    for template in templates.get(number, ()) if word is not None else ():
        size = len(str(word))
        ends = np.cumsum([len(part) + size for part in template[:-1]]).tolist()
        yield tuple((end - size, end) for end in ends)
    cells = row.to_pylist()[0]
    columns = {name: [cells[name]] for name in (*SPAN_NAMES, WORD) if cells.get(name) is not None}
    with suppress(AqstoreError):
        yield marked_spans(pd.DataFrame(columns), [text], 0)[0]
