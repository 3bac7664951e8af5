"""Prompts as token ids, with the tokens that each pool may use."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

Spans = Sequence[Sequence[tuple[int, int]]]


@dataclass(frozen=True)
class Tokens:
    """`ids` by row. The masks run over all rows' tokens, end to end."""

    ids: list[list[int]]
    content: np.ndarray
    word: np.ndarray

    @classmethod
    def bare(cls, ids: list[list[int]]) -> "Tokens":
        """Ids that came from no text."""
        everything = np.ones(sum(map(len, ids)), bool)
        return cls(ids, everything, everything)

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.array([len(ids) for ids in self.ids])

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    def of_rows(self, rows: np.ndarray) -> np.ndarray:
        """Where these rows' tokens are in the masks."""
        lengths = self.lengths[rows]
        shifts = self.starts[rows] - (np.cumsum(lengths) - lengths)
        return np.arange(lengths.sum()) + np.repeat(shifts, lengths)


def tokenise(tokenizer: Any, texts: Sequence[str], spans: Spans | None = None) -> Tokens:
    """Tokenise each text as the model's own tokenizer would alone, with one BOS at most."""
    encoded = tokenizer(
        list(texts),
        truncation=False,
        padding=False,
        verbose=False,
        return_attention_mask=False,
        return_token_type_ids=False,
        return_offsets_mapping=spans is not None,
    )
    ids, bos = encoded["input_ids"], tokenizer.bos_token_id
    adds_bos = tokenizer.encode("a")[:1] == [bos]
    for row, row_ids in enumerate(ids):
        if adds_bos and row_ids[:2] == [bos, bos]:  # the text brought its own
            for field in encoded.values():
                del field[row][0]

    content = ~np.isin(_flat(ids), _special_ids(tokenizer))
    word = np.zeros_like(content)
    if spans is not None:
        word = content & _flat(
            [any(start < stop and end > begin for begin, stop in marked) for start, end in offsets]
            for offsets, marked in zip(encoded["offset_mapping"], spans, strict=True)
        ).astype(bool)
    return Tokens(ids, content, word)


def _special_ids(tokenizer: Any) -> list[int]:
    marked = {id_ for id_, token in tokenizer.added_tokens_decoder.items() if token.special}
    # An unknown token stands for text, unless it doubles as the end of text, as GPT-2's does.
    unknown = {tokenizer.unk_token_id} - {tokenizer.eos_token_id}
    return list((marked | set(tokenizer.all_special_ids)) - unknown)


def _flat(rows: Any) -> np.ndarray:
    return np.fromiter(chain.from_iterable(rows), np.int64)
