"""Pools: each picks some of a prompt's tokens, and all but `tokens` reduce them to one vector."""

import numpy as np
import torch
from torch.nn import functional

from aqstore.models.batches import Batch
from aqstore.models.tokens import Tokens
from aqstore.models.transfers import to_device

POOLS = ("mean", "content", "last", "first", "max", "word", "tokens")


def picked_tokens(pool: str, tokens: Tokens) -> np.ndarray:
    """Which tokens a pool uses, over all rows end to end."""
    if pool in ("content", "word"):
        return tokens.content if pool == "content" else tokens.word
    mask = np.full(len(tokens.content), pool in ("mean", "max", "tokens"))
    mask[tokens.starts if pool == "first" else tokens.starts + tokens.lengths - 1] = True
    return mask


def empty_rows(pool: str, tokens: Tokens) -> np.ndarray:
    """The rows in which a pool finds no token."""
    if not tokens.lengths.all():
        return np.flatnonzero(tokens.lengths == 0)
    return np.flatnonzero(~np.logical_or.reduceat(picked_tokens(pool, tokens), tokens.starts))


class Pooler:
    """One pool for one batch. Trees and buckets differ only in where their tokens lie."""

    def __init__(self, pool: str, picked: np.ndarray, tokens: Tokens, batch: Batch) -> None:
        """`picked` is the pool's `picked_tokens`."""
        own = tokens.of_rows(batch.rows)
        picked, lengths = picked[own], tokens.lengths[batch.rows]
        self.places = own if pool == "tokens" else batch.rows  # of the vectors, among all rows'
        self._cells = batch.cells[picked]
        self._offsets = (np.cumsum(picked) - picked)[np.cumsum(lengths) - lengths]
        self._maximum = pool == "max"
        self._on: dict[torch.device, list[torch.Tensor]] = {}

    def __call__(self, hidden: torch.Tensor) -> torch.Tensor:
        """(cell, feature) to (place, feature), summed in float32 and rounded to the same dtype."""
        if (device := hidden.device) not in self._on:
            self._on[device] = [to_device(part, device) for part in (self._cells, self._offsets)]
        cells, offsets = self._on[device]
        if len(cells) == len(self.places):
            return hidden.index_select(0, cells)  # whose gradient, unlike indexing's, sums in order
        wide = hidden if hidden.is_cuda else hidden.float()  # CUDA's kernel widens as it sums
        pooled = functional.embedding_bag(cells, wide, offsets, mode="mean")
        if self._maximum:  # which passes over NaN, so it takes any from the mean
            pooled = 0 * pooled + functional.embedding_bag(cells, wide, offsets, mode="max")
        return pooled.to(hidden.dtype)
