"""Cut rows into the batches that suit a model and its memory."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from aqstore.models import anatomy
from aqstore.models.batches import Batch, bucket, bucket_batches
from aqstore.models.engine import Engine
from aqstore.models.tokens import Tokens
from aqstore.models.trees import Forest, tree_batches

Batching = Literal["trees", "buckets", "alone"]


@dataclass(frozen=True)
class Planner:
    """It reads no weights, so the engine may be of an outline."""

    engine: Engine
    batching: Batching

    @property
    def pad_id(self) -> int:
        # Any id would do, as no token sees padding, but a model may warn of one not its own.
        config = self.engine.model.config
        pad_id = getattr(config, "pad_token_id", None) or 0
        return pad_id if 0 <= pad_id < config.vocab_size else 0

    def plan(self, tokens: Tokens, rows: np.ndarray | None = None) -> list[Batch]:
        """Batches that hold each of `rows` once, or by default each row."""
        config, costs = self.engine.model.config, self.engine.costs
        rows = np.arange(len(tokens.ids)) if rows is None else rows
        if self.batching == "alone":
            return [bucket(tokens, row, self.pad_id) for row in rows[:, None]]
        lengths, causal = tokens.lengths[rows], self.batching == "trees"
        packable = (lengths <= anatomy.packing_limit(config)) & causal
        beyond = lengths > anatomy.rope_boundary(config)
        # With no mask, attention over shared keys and values has no kernel but the quadratic one
        # on a GPU, unless in bfloat16. A tree always has a mask.
        masked = self.engine.device.type == "cuda" and self.engine.dtype != torch.bfloat16
        batches = []
        for packs, side in sorted(set(zip(packable, beyond, strict=True))):
            alike = rows[(packable == packs) & (beyond == side)]
            trees = tree_batches(tokens, alike, self.pad_id, costs, masked) if packs else None
            batches += trees or bucket_batches(tokens, alike, self.pad_id, costs, causal)
        return batches

    def least_tokens(self, tokens: Tokens) -> int:
        """A quick bound on how many tokens a plan computes."""
        if self.batching == "trees":
            return Forest(tokens, np.arange(len(tokens.ids))).size
        return int(tokens.lengths.sum())
