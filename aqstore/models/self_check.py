"""Before a run, hold each shortcut to the model's own values for prompts run alone."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np
import torch

from aqstore.console import log
from aqstore.models import anatomy, kernels, sites
from aqstore.models.batches import Batch, bucket
from aqstore.models.hooks import evaluating
from aqstore.models.planner import Batching
from aqstore.models.runner import Runner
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
def fastest_runner(runner: Runner, batching: str, compile: bool = False) -> Iterator[Runner]:
    """The runner with every shortcut that passes, and the model set up to match."""
    engine, depth = runner.engine, sites.depth(runner.taps)
    with evaluating(engine.model), ExitStack() as faster:
        if batching == "alone":
            yield runner
            return
        trial = _Trial(runner, max(LIMITS[engine.dtype], ROUNDING if batching == "fast" else 0))
        if not compile:
            faster.enter_context(engine.fast_kernels(depth))
        chosen = trial.best_batching(faster)
        if compile and chosen != "alone":
            log.info("Compiling the blocks.")
            faster.enter_context(kernels.compiled(engine.blocks[:depth]))
            if (moved := trial.distance(trial.padded(chosen == "trees"))) > trial.limit:
                faster.close()
                _report(moved, "compiling", "the blocks as they are")
        yield replace(runner, batching=chosen)


def _report(moved: float, cause: str, instead: str) -> None:
    remedy = " That is only rounding: --batching fast accepts it." if moved < ROUNDING else ""
    log.warning(f"Self-check: {cause} moved values by {moved:.0e}. Using {instead}.{remedy}")


class _Trial:
    """A few rows, run alone and then in each way of batching them."""

    def __init__(self, runner: Runner, limit: float) -> None:
        model, depth = runner.engine.model, runner.engine.trial_depth()
        taps = {point: tap for point, tap in runner.taps.items() if point[1] <= depth}
        if len(taps) < len(runner.taps):
            taps["resid", depth] = sites.block_tap(model, "resid", depth)
        self.runner = replace(runner, taps=taps, pools=["mean", "last"], batching="alone")
        self.limit, self.tokens = limit, _trial_tokens(runner)
        self.rows = np.arange(len(self.tokens.ids))
        self.alone = self.runner.gather(self.tokens)

    def best_batching(self, faster: ExitStack) -> Batching:
        """`faster` holds the kernels in use, and is closed if they may be at fault."""
        packs = anatomy.packing_limit(self.runner.engine.model.config) >= self.tokens.lengths.max()
        if packs and (packed := self.distance(self.packed())) <= self.limit:
            return "trees"
        if (padded := self.distance(self.padded(causal=False))) > self.limit:
            faster.close()
            padded = self.distance(self.padded(causal=False))
        if padded > self.limit:
            _report(padded, "batching this model's prompts", "one prompt at a time, which is slow")
            return "alone"
        if packs:
            _report(packed, "packing prompts into prefix trees", "length buckets")
        return "buckets"

    def padded(self, causal: bool) -> Batch:
        return bucket(self.tokens, self.rows, self.runner.pad_id, causal)

    def packed(self) -> Batch:
        forest = Forest(self.tokens, self.rows)
        lines, (width,) = forest.lines(limit=self.tokens.lengths.sum())
        return forest.batch(lines, width + 1, self.runner.pad_id)

    def distance(self, batch: Batch) -> float:
        """The median over rows of each row's largest relative L2 distance from its values alone.

        A fault moves most rows. One row alone may be where the model amplifies rounding.
        """
        distances = [
            (values - self.alone[key]).norm(dim=1) / self.alone[key].norm(dim=1).clamp_min(1e-30)
            for key, values in self.runner.gather(self.tokens, [batch]).items()
        ]
        return torch.stack(distances).nan_to_num(torch.inf).amax(dim=0).median().item()


def _trial_tokens(runner: Runner) -> Tokens:
    """Rows that branch and differ in length, whatever the user's own prompts are like."""
    config, random = runner.engine.model.config, np.random.default_rng(0)
    ids: list[list[int]] = []
    for kept, own in TRIAL_SHAPE:
        # Special and unused tokens gather at both ends of a vocabulary.
        tail = random.integers(config.vocab_size // 8, config.vocab_size // 2, own).tolist()
        ids.append((ids[0][:kept] if ids else []) + tail)
    return Tokens.bare([row[: anatomy.context_length(config)] for row in ids])
