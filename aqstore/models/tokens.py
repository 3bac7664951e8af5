"""Prompts as token ids, with the tokens that each pool may use."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import xxhash

Spans = Sequence[Sequence[tuple[int, int]]]


@dataclass(frozen=True)
class Tokens:
    """`ids` by row. The masks, and `offsets`, run over all rows' tokens, end to end."""

    ids: list[list[int]]
    content: np.ndarray
    word: np.ndarray
    offsets: np.ndarray | None = None  # (token, 2): the characters that each came from
    cut: Sequence[int] = ()  # by row: how many tokens truncation took

    @classmethod
    def join(cls, parts: Sequence["Tokens"]) -> "Tokens":
        """What the model and the pools need of several sets of rows, as one."""
        return cls(
            [ids for part in parts for ids in part.ids],
            np.concatenate([part.content for part in parts]),
            np.concatenate([part.word for part in parts]),
        )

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

    def take(self, rows: np.ndarray) -> "Tokens":
        own = self.of_rows(rows)
        return Tokens([self.ids[row] for row in rows], self.content[own], self.word[own])

    def runs(self, most: int) -> list[np.ndarray]:
        """The rows, cut into runs of about so many tokens."""
        cuts = np.flatnonzero(np.diff(self.starts // max(most, 1))) + 1
        return np.split(np.arange(len(self.ids)), cuts)

    @cached_property
    def prefixes(self) -> np.ndarray:
        """For each token, a digest of its prompt up to it."""
        digests = []
        for ids in self.ids:
            digest = 0
            for token in ids:
                digest = xxhash.xxh3_64_intdigest(token.to_bytes(8, "little"), digest)
                digests.append(digest)
        return np.array(digests, np.uint64)


def tokenise(
    tokenizer: Any,
    texts: Sequence[str],
    spans: Spans | None = None,
    *,
    offsets: bool = False,
    templated: bool = False,
    truncate: tuple[str, int] | None = None,
) -> Tokens:
    """Tokenise each text as the model's own tokenizer would alone, with one BOS at most.

    `templated` texts come from a chat template, which has put in all the special tokens.
    `truncate` is the side to cut and the length to keep.
    """
    offsets = offsets or spans is not None
    encoded = tokenizer(
        list(texts),
        add_special_tokens=not templated,
        truncation=False,
        padding=False,
        verbose=False,
        return_attention_mask=False,
        return_token_type_ids=False,
        return_offsets_mapping=offsets,
        return_special_tokens_mask=truncate is not None,
    )
    ids, bos = encoded["input_ids"], tokenizer.bos_token_id
    adds_bos = not templated and tokenizer.encode("a")[:1] == [bos]

    def drop(row: int, part: slice) -> None:
        for field in encoded.values():
            del field[row][part]

    cut = [0] * len(ids)
    for row, row_ids in enumerate(ids):
        if adds_bos and row_ids[:2] == [bos, bos]:  # the text brought its own
            drop(row, slice(1))
        if truncate and (excess := len(row_ids) - truncate[1]) > 0:
            # The tokens that frame a prompt stay: a BOS, and what the tokenizer added.
            added = encoded["special_tokens_mask"][row]
            first, stop = max(added.index(0), row_ids[0] == bos), len(added) - added[::-1].index(0)
            start = first if truncate[0] == "left" else stop - excess
            drop(row, slice(start, start + excess))
            cut[row] = excess

    content = ~np.isin(_flat(ids), _special_ids(tokenizer))
    word = np.zeros_like(content)
    if spans is not None:
        word = content & _flat(
            [any(start < stop and end > begin for begin, stop in marked) for start, end in places]
            for places, marked in zip(encoded["offset_mapping"], spans, strict=True)
        ).astype(bool)
    places = _flat(chain(*encoded["offset_mapping"])).reshape(-1, 2) if offsets else None
    return Tokens(ids, content, word, places, cut)


def _special_ids(tokenizer: Any) -> list[int]:
    marked = {id_ for id_, token in tokenizer.added_tokens_decoder.items() if token.special}
    # An unknown token stands for text, unless it doubles as the end of text, as GPT-2's does.
    unknown = {tokenizer.unk_token_id} - {tokenizer.eos_token_id}
    return list((marked | set(tokenizer.all_special_ids)) - unknown)


def _flat(rows: Any) -> np.ndarray:
    return np.fromiter(chain.from_iterable(rows), np.int64)
