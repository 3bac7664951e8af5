"""Prompts made ready for the model, a segment at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from aqstore.errors import AqstoreError, row_numbers
from aqstore.models import anatomy
from aqstore.models.checkpoint import Checkpoint
from aqstore.models.pools import empty_rows
from aqstore.models.tokens import Tokens, tokenise
from aqstore.prompts import Prompts
from aqstore.store import layout
from aqstore.store.files import digest_of
from aqstore.store.tables import ROWS, TOKEN_STATS, as_table

SEGMENT_TOKENS = 2**17
SEGMENT_FLOPS = 2e14  # minutes on a laptop: the most that a crash should cost
CHECK_ROWS = 8192


@dataclass(frozen=True)
class SegmentInput:
    number: int
    tokens: Tokens
    tables: dict[str, pa.Table]


class Source:
    """A set of prompts as one model and its pools will read them."""

    def __init__(self, prompts: Prompts, checkpoint: Checkpoint, pools: Sequence[str]) -> None:
        self.checkpoint, self.pools = checkpoint, pools
        self.table = as_table(prompts.rows)
        self.texts = prompts.texts
        self.spans = prompts.spans() if "word" in pools else None
        if self.spans is not None and not checkpoint.tokenizer.is_fast:
            raise AqstoreError(
                "The `word` pool needs character offsets, which this tokenizer does not give."
            )

    def digests(self) -> tuple[str, dict[str, str]]:
        """Of what the model reads, and of each column."""
        columns = {
            name: digest_of(self.table[name].to_pylist()) for name in self.table.column_names
        }
        return digest_of([self.texts, self.spans]), columns

    def segment_rows(self) -> int:
        """Rows per segment, from the job alone: another machine must cut it the same way."""
        config = anatomy.text_config(self.checkpoint.config)
        token_flops = 24 * config.hidden_size**2 * anatomy.block_count(config)
        sample = self._tokenise(range(0, len(self.texts), -(-len(self.texts) // 128)))
        wanted = min(SEGMENT_TOKENS, SEGMENT_FLOPS / token_flops) / sample.lengths.mean()
        return layout.segment_rows(len(self.texts), wanted)

    def check(self) -> None:
        """Refuse bad rows now, rather than hours into the run."""
        for first in range(0, len(self.texts), CHECK_ROWS):
            self._tokenise(range(first, min(first + CHECK_ROWS, len(self.texts))))

    def segment(self, number: int, span: slice) -> SegmentInput:
        tokens = self._tokenise(range(span.start, span.stop))
        last = [ids[-1] for ids in tokens.ids]
        stats = {
            "token_count": tokens.lengths,
            "last_token_id": last,
            "last_token": self.checkpoint.tokenizer.convert_ids_to_tokens(last),
        }
        return SegmentInput(number, tokens, {ROWS: self.table[span], TOKEN_STATS: pa.table(stats)})

    def _tokenise(self, rows: range) -> Tokens:
        spans = self.spans and [self.spans[row] for row in rows]
        tokens = tokenise(self.checkpoint.tokenizer, [self.texts[row] for row in rows], spans)

        def refuse(bad: np.ndarray, fault: str) -> None:
            if len(bad):
                named, start = row_numbers(rows[row] for row in bad), self.texts[rows[bad[0]]][:40]
                raise AqstoreError(f"In {named}, starting {start!r}: {fault}.")

        config = self.checkpoint.config
        if limit := anatomy.context_length(config):
            fault = f"the prompt is longer than the model's context of {limit} tokens. Shorten it"
            refuse(np.flatnonzero(tokens.lengths > limit), fault)
        for pool in self.pools:
            refuse(empty_rows(pool, tokens), f"the `{pool}` pool finds no token. Mend or remove it")
        beyond = (
            np.array([max(ids) for ids in tokens.ids]) >= anatomy.text_config(config).vocab_size
        )
        refuse(np.flatnonzero(beyond), "a token is unknown to the model. Use its own tokenizer")
        return tokens
