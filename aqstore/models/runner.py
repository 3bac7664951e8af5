"""Turn tokens into pooled activations."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import torch

from aqstore.console import log
from aqstore.errors import AqstoreError
from aqstore.models import sites
from aqstore.models.batches import Batch
from aqstore.models.devices import runs_out_of_memory
from aqstore.models.hooks import See, tapped, unusable
from aqstore.models.planner import Planner
from aqstore.models.pools import Pooler, picked_tokens
from aqstore.models.sites import Point, Taps
from aqstore.models.tokens import Tokens

Key = tuple[str, str, int]  # site, pool and layer
# Is given some vectors, and their places among the rows or, for the pool `tokens`, the tokens.
Deliver = Callable[[Key, np.ndarray, torch.Tensor], None]


def _unheeded(_: float) -> None:
    pass


@dataclass(frozen=True)
class Edit:
    """A change to activations at some taps, which all that follows in the pass then sees."""

    taps: Taps
    change: Callable[[Batch, Point, torch.Tensor], torch.Tensor]  # of (cell, feature)


@dataclass(frozen=True)
class Runner(Planner):
    taps: Taps
    pools: Sequence[str]

    def run(
        self,
        tokens: Tokens,
        batches: Sequence[Batch],
        deliver: Deliver,
        done: Callable[[float], None] = _unheeded,
        edit: Edit | None = None,
    ) -> None:
        """Compute the batches' rows. `done` is told how many are behind.

        Where memory runs out, the rest are batched anew, and some vectors are delivered again.
        """
        picked = {pool: picked_tokens(pool, tokens) for pool in self.pools}
        taps = {**(edit.taps if edit else {}), **self.taps}

        def pooling(batch: Batch) -> See:
            poolers = {pool: Pooler(pool, picked[pool], tokens, batch) for pool in picked}

            def see(point: Point, given: torch.Tensor) -> torch.Tensor | None:
                hidden, changed = by_cell(point, given, batch), None
                if edit and point in edit.taps:
                    hidden = edit.change(batch, point, hidden)
                    changed = hidden.reshape(given.shape)
                for pool, pooler in poolers.items() if point in self.taps else ():
                    deliver((point[0], pool, point[1]), pooler.places, pooler(hidden))
                return changed

            return see

        def advance(share: float) -> None:
            done(behind + share * len(rows))

        groups, behind = deque(self.engine.together(batches)), 0
        while groups:
            rows = _rows(groups[0])
            if not runs_out_of_memory(partial(self.watch, groups[0], taps, pooling, advance)):
                groups.popleft()
                behind += len(rows)
                continue
            if sum(batch.ids.size for batch in groups[0]) <= (longest := max(tokens.lengths[rows])):
                raise AqstoreError(
                    f"Out of memory on a single prompt of {longest:,} tokens. Free "
                    f"{self.engine.device}, or give a lower --memory, so that fewer weights are "
                    "held. What is stored so far is kept."
                )
            log.warning("Out of memory. Going on with smaller batches.")
            self.engine.shrink(groups[0])
            groups = deque(self.engine.together(self.plan(tokens, _rows(chain(*groups)))))

    def gather(
        self, tokens: Tokens, batches: Sequence[Batch] | None = None, edit: Edit | None = None
    ) -> dict[Key, torch.Tensor]:
        """All that `run` delivers, in float32 on the host."""
        found: dict[Key, torch.Tensor] = {}

        def keep(key: Key, places: np.ndarray, values: torch.Tensor) -> None:
            if key not in found:
                count = len(tokens.content if key[1] == "tokens" else tokens.ids)
                found[key] = torch.empty(count, values.shape[1], dtype=torch.float32)
            found[key][places] = values.float().cpu()

        self.run(tokens, batches or self.plan(tokens), keep, edit=edit)
        return found

    def watch(
        self,
        batches: Sequence[Batch],
        taps: Taps,
        seeing: Callable[[Batch], See],
        done: Callable[[float], None] = _unheeded,
        gradients: bool = False,
    ) -> None:
        """A forward pass for each batch, stopped after the last tap."""
        engine = self.engine

        def forward(batch: Batch) -> None:
            engine.model(**batch.inputs(engine.device, engine.dtype), use_cache=False)

        with (
            tapped(engine.model, taps) as watch,
            # Inference mode would spoil for training what a model caches as it runs.
            torch.set_grad_enabled(gradients),
            # A caller's autocast would compute in another dtype than the recipe records.
            torch.autocast(engine.device.type, enabled=False),
        ):
            passes = [partial(watch, partial(forward, batch), seeing(batch)) for batch in batches]
            engine.run(passes, sites.depth(taps), done)


def _rows(batches: Iterable[Batch]) -> np.ndarray:
    return np.concatenate([batch.rows for batch in batches])


def by_cell(point: Point, hidden: torch.Tensor, batch: Batch) -> torch.Tensor:
    """(cell, feature), from any shape in which a module gives a vector for each token."""
    lines, width = batch.ids.shape
    if hidden.ndim == 2 and len(hidden) == lines * width:  # as around a mixture of experts
        return hidden
    if hidden.ndim < 3 or hidden.shape[:2] not in ((lines, width), (1, width)):
        raise unusable(point, f"gives the shape {tuple(hidden.shape)}, not one vector a token")
    return hidden.expand(lines, *hidden.shape[1:]).reshape(lines * width, -1)
