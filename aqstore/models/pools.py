"""Pools: each picks some of a prompt's tokens and reduces them to one vector."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from aqstore.models.batches import Batch
from aqstore.models.tokens import Tokens

POOLS = ("mean", "content", "last", "first", "max", "word")


def picked_tokens(pool: str, tokens: Tokens) -> np.ndarray:
    """Which tokens a pool uses, over all rows end to end."""
    if pool in ("content", "word"):
        return tokens.content if pool == "content" else tokens.word
    mask = np.full(len(tokens.content), pool in ("mean", "max"))
    mask[tokens.starts if pool == "first" else tokens.starts + tokens.lengths - 1] = True
    return mask


def empty_rows(pool: str, tokens: Tokens) -> np.ndarray:
    """The rows in which a pool finds no token."""
    if not tokens.lengths.all():
        return np.flatnonzero(tokens.lengths == 0)
    return np.flatnonzero(~np.logical_or.reduceat(picked_tokens(pool, tokens), tokens.starts))


@dataclass(frozen=True)
class Pooler:
    """One pool for one batch. Trees and buckets differ only in where their tokens lie."""

    cells: torch.Tensor
    offsets: torch.Tensor
    mode: str

    @classmethod
    def of(cls, pool: str, tokens: Tokens, batch: Batch, device: torch.device) -> "Pooler":
        picked = picked_tokens(pool, tokens)[tokens.of_rows(batch.rows)]
        lengths = tokens.lengths[batch.rows]
        offsets = (np.cumsum(picked) - picked)[np.cumsum(lengths) - lengths]
        cells = torch.as_tensor(batch.cells[picked], device=device)
        return cls(
            cells, torch.as_tensor(offsets, device=device), "max" if pool == "max" else "mean"
        )

    def __call__(self, hidden: torch.Tensor) -> torch.Tensor:
        """(cell, feature) to (row, feature), summed in float32 and rounded to the input's dtype."""
        if len(self.cells) == len(self.offsets):
            return hidden[self.cells]
        pooled = functional.embedding_bag(self.cells, hidden.float(), self.offsets, mode=self.mode)
        return pooled.to(hidden.dtype)
