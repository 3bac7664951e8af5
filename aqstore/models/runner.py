"""Turn tokens into pooled activations, a batch at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from transformers import PreTrainedModel

from aqstore.models import anatomy
from aqstore.models.anatomy import Tap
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
        beyond = lengths > anatomy.rope_boundary(config)
        batches = []
        for packs, side in sorted(set(zip(packable, beyond, strict=True))):
            rows = np.flatnonzero((packable == packs) & (beyond == side))
            trees = tree_batches(tokens, rows, self.pad_id, costs) if packs else None
            batches += trees or bucket_batches(tokens, rows, self.pad_id, costs)
        return batches

    def run(self, tokens: Tokens, batch: Batch) -> Pooled:
        """One forward pass, pooled inside the hooks and stopped after the deepest layer."""
        device = self.model.device
        poolers = {pool: Pooler.of(pool, tokens, batch, device) for pool in self.pools}
        vectors: dict[tuple[str, str], list[torch.Tensor]] = {}

        def see(point: Point, hidden: torch.Tensor) -> None:
            if hidden.ndim != 3 or hidden.shape[:2] != batch.ids.shape:
                raise anatomy.unreadable(self.model.config, "does not keep one vector a token")
            for pool, pooler in poolers.items():
                vectors.setdefault((point[0], pool), []).append(pooler(hidden.flatten(0, 1)))

        points = [(site, layer) for site in self.sites for layer in self.layers]
        self.watch(batch, {point: anatomy.tap(self.model, *point) for point in points}, see)
        return {key: torch.stack(by_layer) for key, by_layer in vectors.items()}

    @torch.inference_mode()
    def watch(
        self, batch: Batch, taps: Mapping[Point, Tap], see: Callable[[Point, torch.Tensor], None]
    ) -> None:
        device = self.model.device
        # A caller's autocast would compute in another dtype than the recipe records.
        with watching(taps, see), torch.autocast(device.type, enabled=False):
            self.model(**batch.inputs(device, self.model.dtype), use_cache=False)

    def widths(self) -> dict[str, int]:
        """Each site's number of features, from one small pass."""
        tokens = Tokens.bare([[self.model.config.vocab_size // 2] * 2])
        batch = bucket(tokens, np.array([0]), self.pad_id)
        with evaluating(self.model):
            pooled = self.run(tokens, batch)
            if self.model.config.model_type not in anatomy.SEPARABLE_FAMILIES:
                self._require_chained_blocks(batch)
        return {site: values.shape[-1] for (site, _), values in pooled.items()}

    def _require_chained_blocks(self, batch: Batch) -> None:
        """In an unknown family, what looks like the list of blocks may be a list of their parts."""
        stack, seen = anatomy.blocks(self.model), {}
        joints = range(1, len(stack))
        taps = {("left", k): Tap(stack[k - 1], "output") for k in joints}
        taps |= {("entered", k): Tap(stack[k], "input") for k in joints}
        if taps:
            self.watch(batch, taps, lambda point, hidden: seen.update({point: hidden.clone()}))
        if not all(torch.equal(seen["left", k], seen["entered", k]) for k in joints):
            raise anatomy.unreadable(self.model.config, "changes its stream between its blocks")
