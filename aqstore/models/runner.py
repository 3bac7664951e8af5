"""Turn tokens into pooled activations, a batch at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from transformers import PreTrainedModel

from aqstore.errors import AqstoreError
from aqstore.models import anatomy
from aqstore.models.batches import Batch, Costs, bucket, bucket_batches
from aqstore.models.hooks import Point, evaluating, watching
from aqstore.models.pools import Pooler
from aqstore.models.tokens import Tokens
from aqstore.models.trees import tree_batches

Pooled = dict[tuple[str, str], torch.Tensor]  # by site and pool: (layer, row, feature)


@dataclass(frozen=True)
class Runner:
    model: PreTrainedModel
    sites: Sequence[str]
    layers: Sequence[int]
    pools: Sequence[str]
    batching: Literal["trees", "buckets", "alone"] = "alone"

    @property
    def pad_id(self) -> int:
        # Any id would do, as padding is masked, but a model may warn of one that is not its own.
        pad_id = getattr(self.model.config, "pad_token_id", None) or 0
        return pad_id if 0 <= pad_id < self.model.config.vocab_size else 0

    def plan(self, tokens: Tokens) -> list[Batch]:
        """Batches that hold each row once."""
        config, lengths = self.model.config, tokens.lengths
        if self.batching == "alone":
            return [bucket(tokens, np.array([row]), self.pad_id) for row in range(len(lengths))]
        costs = Costs.of(self.model.device, config.hidden_size)
        packable = (lengths <= anatomy.packing_limit(config)) & (self.batching == "trees")
        kinds = packable + 2 * (lengths > anatomy.rope_boundary(config))
        batches = []
        for kind in np.unique(kinds):
            rows = np.flatnonzero(kinds == kind)
            trees = tree_batches(tokens, rows, self.pad_id, costs) if packable[rows[0]] else None
            batches += trees or bucket_batches(tokens, rows, self.pad_id, costs)
        return batches

    @torch.inference_mode()
    def run(self, tokens: Tokens, batch: Batch) -> Pooled:
        """One forward pass, pooled inside the hooks and stopped after the deepest layer."""
        device = self.model.device
        poolers = {pool: Pooler.of(pool, tokens, batch, device) for pool in self.pools}
        vectors: dict[tuple[str, str], list[torch.Tensor]] = {}

        def see(point: Point, hidden: torch.Tensor) -> None:
            if hidden.ndim != 3 or hidden.shape[:2] != batch.ids.shape:
                raise AqstoreError(
                    f"A {self.model.config.model_type} model does not keep one vector per token "
                    "between its blocks, so aqstore cannot read it."
                )
            for pool, pooler in poolers.items():
                vectors.setdefault((point[0], pool), []).append(pooler(hidden.flatten(0, 1)))

        points = [(site, layer) for site in self.sites for layer in self.layers]
        with watching({point: anatomy.tap(self.model, *point) for point in points}, see):
            self.model(**batch.inputs(device, self.model.dtype), use_cache=False)
        return {key: torch.stack(by_layer) for key, by_layer in vectors.items()}

    def widths(self) -> dict[str, int]:
        """Each site's number of features, from one small pass."""
        tokens = Tokens.bare([[self.model.config.vocab_size // 2] * 2])
        with evaluating(self.model):
            pooled = self.run(tokens, bucket(tokens, np.array([0]), self.pad_id))
        return {site: values.shape[-1] for (site, _), values in pooled.items()}
