"""Prompts as one model and its pools read them: chat templates, tokens, and what is refused."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from aqstore.errors import AqstoreError, row_numbers
from aqstore.models import anatomy, chat
from aqstore.models.checkpoint import Checkpoint
from aqstore.models.pools import empty_rows
from aqstore.models.tokens import Spans, Tokens, tokenise
from aqstore.prompts import Prompts
from aqstore.store.files import ROWS, TOKEN_STATS, TOKENS, Seal, digest_of
from aqstore.store.manifest import CHAT_TEXT, TOKEN_POOL
from aqstore.store.tables import as_table


@dataclass(frozen=True)
class Texts:
    """A run of rows: what the model reads, and the columns that go with it."""

    first_row: int
    texts: list[str]
    spans: Spans | None
    table: pa.Table
    text_column: str
    frames: Sequence[chat.Frame] | None = None  # where plain prompts lie in their chats

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, part: slice) -> "Texts":
        return Texts(
            self.first_row + part.start,
            self.texts[part],
            self.spans and self.spans[part],
            self.table[part],
            self.text_column,
            self.frames and self.frames[part],
        )

    def digests(self) -> tuple[str, dict[str, str]]:
        """Of what the model reads, and of each column."""
        table = self.table
        columns = {name: digest_of(table[name].to_pylist()) for name in table.column_names}
        return digest_of([self.texts, self.spans]), columns


@dataclass(frozen=True)
class SegmentInput:
    number: int
    first_row: int  # in the data set
    tokens: Tokens
    tables: dict[str, pa.Table]
    digest: str | None = None  # of a stream's rows, by which it is known again
    kept: Seal | None = None  # its stored table of rows, if that is to stay


@dataclass(frozen=True)
class Reader:
    checkpoint: Checkpoint
    pools: tuple[str, ...]
    chat: bool
    role: str | None
    truncate: str | None

    def __post_init__(self) -> None:
        tokenizer = self.checkpoint.tokenizer
        if "word" in self.pools and not tokenizer.is_fast:
            raise AqstoreError(
                "The `word` pool needs character offsets, which this tokenizer does not give."
            )
        if self.chat and not tokenizer.chat_template:
            raise AqstoreError(
                f"{self.checkpoint.name} has no chat template. Use an instruction-tuned model, or "
                "give plain prompts: no --chat, and --text-column if the data has conversations."
            )
        if self.role and not (self.chat and "word" in self.pools):
            raise AqstoreError("--role says what --pool word averages in a chat. Give them too.")

    def texts(self, prompts: Prompts) -> Texts:
        if self.chat:
            return self._chats(prompts)
        spans, table = prompts.spans() if "word" in self.pools else None, as_table(prompts.rows)
        return Texts(prompts.first_row, prompts.texts, spans, table, prompts.text_column)

    def _chats(self, prompts: Prompts) -> Texts:
        if CHAT_TEXT in prompts.rows:
            raise AqstoreError(f"Rename the column '{CHAT_TEXT}': chat prompts are stored in it.")
        marks = (
            prompts.spans() if "word" in self.pools and prompts.has_spans and not self.role else ()
        )
        framed = not prompts.is_chat and (marks or TOKEN_POOL in self.pools)
        tokenizer, texts, spans, frames = self.checkpoint.tokenizer, [], [], []
        for row, messages in enumerate(prompts.conversations):
            try:
                texts.append(text := chat.render(tokenizer, messages))
                if framed:
                    frames.append(frame := chat.frame(tokenizer, messages, text))
                if marks:
                    spans.append([frame.moved(span) for span in marks[row]])
                elif "word" in self.pools:
                    spans.append(chat.role_spans(tokenizer, messages, self.role, text))
            except ValueError as error:
                named = row_numbers([prompts.first_row + row])
                raise AqstoreError(f"In {named}: {error}. Mend or remove it.") from error
        table = as_table(prompts.rows.assign(**{CHAT_TEXT: texts}))
        column = CHAT_TEXT if prompts.is_chat else prompts.text_column
        return Texts(prompts.first_row, texts, spans or None, table, column, frames or None)

    def tokens(self, rows: Texts) -> Tokens:
        config, tokenizer = self.checkpoint.config, self.checkpoint.tokenizer
        limit = anatomy.context_length(config)
        tokens = tokenise(
            tokenizer,
            rows.texts,
            rows.spans,
            offsets=TOKEN_POOL in self.pools and tokenizer.is_fast,
            templated=self.chat,
            truncate=(self.truncate, limit) if self.truncate and limit else None,
        )

        def refuse(bad: np.ndarray, fault: str) -> None:
            if len(bad):
                named, start = row_numbers(rows.first_row + bad), rows.texts[bad[0]][:40]
                raise AqstoreError(f"In {named}, starting {start!r}: {fault}.")

        if limit:
            refuse(
                np.flatnonzero(tokens.lengths > limit),
                f"the prompt is longer than the model's context of {limit} tokens. Shorten it, or "
                "extract with --truncate left or --truncate right",
            )
        for pool in self.pools:
            empty = empty_rows(pool, tokens)
            cut = " after truncation" * any(tokens.cut[row] for row in empty[:1])
            refuse(empty, f"the `{pool}` pool finds no token{cut}. Mend or remove it")
        beyond = np.array([*map(max, tokens.ids)]) >= anatomy.text_config(config).vocab_size
        refuse(np.flatnonzero(beyond), "a token is unknown to the model. Use its own tokenizer")
        return tokens

    def segment(self, number: int, rows: Texts, digest: str | None = None) -> SegmentInput:
        tokens, spell = self.tokens(rows), self.checkpoint.tokenizer.convert_ids_to_tokens
        last = [ids[-1] for ids in tokens.ids]
        stats = {
            "token_count": tokens.lengths,
            "last_token_id": last,
            "last_token": spell(last),
            "truncated": tokens.cut,
        }
        tables = {ROWS: rows.table, TOKEN_STATS: pa.table(stats)}
        if TOKEN_POOL in self.pools:
            ids = np.concatenate(tokens.ids)
            distinct, positions = np.unique(ids, return_inverse=True)
            start, end = _offsets(tokens, rows.frames)
            tables[TOKENS] = pa.table(
                {
                    "token_id": ids,
                    "token": pa.array(spell(distinct.tolist())).take(positions),
                    "start": start,
                    "end": end,
                    "special": ~tokens.content,
                }
            )
        return SegmentInput(number, rows.first_row, tokens, tables, digest)


def _offsets(tokens: Tokens, frames: Sequence[chat.Frame] | None) -> list[pa.Array]:
    """Each token's start and end in the text column. A chat template's own tokens have none."""
    if tokens.offsets is None:
        return [pa.nulls(len(tokens.content), pa.int64())] * 2
    if not frames:
        return [pa.array(edge) for edge in tokens.offsets.T]
    start, end, shift = np.repeat(np.array(frames), tokens.lengths, axis=0).T
    inside = tokens.offsets.T.clip(start, end)
    return [pa.array(edge - shift, mask=inside[0] == inside[1]) for edge in inside]
