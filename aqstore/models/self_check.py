"""Before a run, hold each shortcut to the model's own values for prompts run alone."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np
import torch

from aqstore.console import log
from aqstore.models import anatomy
from aqstore.models.batches import Batch, bucket
from aqstore.models.hooks import evaluating
from aqstore.models.kernels import fast_kernels
from aqstore.models.runner import Pooled, Runner
from aqstore.models.tokens import Tokens
from aqstore.models.trees import Forest

BATCHINGS = ("auto", "fast", "alone")

# How far a shortcut may move the median trial row. The worst of many rows lies several times
# further out, so float32's limit is well inside the 1e-4 that stored vectors are held to.
LIMITS = {torch.float32: 1.5e-5, torch.float16: 2e-2, torch.bfloat16: 1e-1}
ROUNDING = 1e-3  # in float32, a wrong mask or position moves values by far more than this

# Each trial row keeps so many tokens of the first, then has so many of its own.
TRIAL_SHAPE = ((0, 12), (8, 3), (5, 5), (2, 7), (0, 8))


@contextmanager
def fastest_runner(runner: Runner, batching: str) -> Iterator[Runner]:
    """The runner with every shortcut that passes, and the model set up to match."""
    with evaluating(runner.model), ExitStack() as kernels:
        if batching == "alone":
            yield runner
            return
        trial = _Trial(runner)
        limit = max(LIMITS[runner.model.dtype], ROUNDING if batching == "fast" else 0)
        packs = anatomy.packing_limit(runner.model.config) >= trial.tokens.lengths.max()
        kernels.enter_context(fast_kernels(anatomy.blocks(runner.model)[: max(runner.layers)]))
        if packs and (packed := trial.packed()) <= limit:
            yield replace(runner, batching="trees")
            return
        if (padded := trial.padded()) > limit:
            kernels.close()  # the fault may be theirs
            padded = trial.padded()
        if padded > limit:
            _report(padded, "batching this model's prompts", "one prompt at a time, which is slow")
        elif packs:
            _report(packed, "packing prompts into prefix trees", "length buckets")
        yield replace(runner, batching="alone" if padded > limit else "buckets")


def _report(moved: float, cause: str, instead: str) -> None:
    remedy = " That is only rounding: --batching fast accepts it." if moved < ROUNDING else ""
    log.warning(f"Self-check: {cause} moved values by {moved:.0e}. Using {instead}.{remedy}")


class _Trial:
    """A few rows, run alone. Each method gives how far a way of batching moves them."""

    def __init__(self, runner: Runner) -> None:
        self.runner = replace(runner, pools=["mean", "last"], batching="alone")
        self.tokens = _trial_tokens(runner)
        self.rows = np.arange(len(self.tokens.ids))
        self.alone = [self.runner.run(self.tokens, b) for b in self.runner.plan(self.tokens)]

    def padded(self) -> float:
        return self._distance(bucket(self.tokens, self.rows, self.runner.pad_id))

    def packed(self) -> float:
        forest = Forest(self.tokens, self.rows)
        lines, (width,) = forest.lines(limit=self.tokens.lengths.sum())
        return self._distance(forest.batch(lines, width + 1, self.runner.pad_id))

    def _distance(self, batch: Batch) -> float:
        together = self.runner.run(self.tokens, batch)
        return _median_distance(together, [self.alone[row] for row in batch.rows])


def _trial_tokens(runner: Runner) -> Tokens:
    """Rows that branch and differ in length, whatever the user's own prompts are like."""
    config, random = runner.model.config, np.random.default_rng(0)
    ids: list[list[int]] = []
    for kept, own in TRIAL_SHAPE:
        # Special and unused tokens gather at both ends of a vocabulary.
        tail = random.integers(config.vocab_size // 8, config.vocab_size // 2, own).tolist()
        ids.append((ids[0][:kept] if ids else []) + tail)
    return Tokens.bare([row[: anatomy.context_length(config)] for row in ids])


def _median_distance(together: Pooled, alone: Sequence[Pooled]) -> float:
    """Over rows, of each row's largest relative L2 distance.

    A fault moves most rows. One row alone may be where the model amplifies rounding.
    """
    values = torch.cat(list(together.values())).float()
    expected = torch.cat([torch.cat(list(row.values())) for row in alone], dim=1).float()
    distances = (values - expected).norm(dim=-1) / expected.norm(dim=-1).clamp_min(1e-30)
    return distances.nan_to_num(torch.inf).amax(dim=0).median().item()
