"""Gradients of a read-out: what every head or neuron would change, from one pass each way."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from aqstore.errors import AqstoreError
from aqstore.interventions.readouts import Readout
from aqstore.interventions.subject import Subject
from aqstore.models import sites
from aqstore.models.batches import Batch
from aqstore.models.pools import Pooler, picked_tokens
from aqstore.models.runner import Runner, by_cell
from aqstore.models.sites import Point, Taps
from aqstore.models.tokens import Tokens

# Of some rows and their pooled vectors: the number whose gradient is wanted.
Objective = Callable[[np.ndarray, torch.Tensor], torch.Tensor]


def for_gradients(subject: Subject, runner: Runner) -> Runner:
    """With batches small enough to keep every block's work. Use it after `running` has ended,
    since the fast kernels give no gradients."""
    if subject.engine.placement.kind == "streamed":
        raise AqstoreError(
            f"{subject.checkpoint.name} does not fit in memory, and gradients need all of it at "
            "once. Raise --memory, or name the --components."
        )
    engine, share = copy(runner.engine), subject.spare / 4 / max(sites.depth(runner.taps), 1)
    engine.costs = replace(engine.costs, room=min(engine.costs.room, share))
    return replace(runner, engine=engine)


def gradients(
    runner: Runner, tokens: Tokens, taps: Taps, readout: Readout, objective: Objective
) -> Iterator[tuple[Batch, Point, torch.Tensor, torch.Tensor]]:
    """For each batch and tap, the activations (cell, feature) and the objective's gradient.

    A cell that several prompts share has the sum of their gradients.
    """
    site, pool, layer = readout.key
    picked = picked_tokens(pool, tokens)
    seen: dict[Point, torch.Tensor] = {}

    def see(point: Point, given: torch.Tensor) -> torch.Tensor:
        seen[point] = given if given.requires_grad else given.detach().requires_grad_()
        return seen[point]

    for batch in runner.plan(tokens):
        runner.watch([batch], {**taps, **readout.taps}, lambda _: see, gradients=True)
        cells = partial(by_cell, (site, layer), batch=batch)
        with torch.enable_grad():
            pooled = Pooler(pool, picked, tokens, batch)(cells(seen[site, layer]))
            value = objective(batch.rows, pooled).sum()
        slopes = torch.autograd.grad(value, [seen[p] for p in taps], materialize_grads=True)
        for point, slope in zip(taps, slopes, strict=True):
            yield batch, point, cells(seen[point].detach()).float(), cells(slope).float()
        seen.clear()
