"""One small pass that measures each site, and checks that it is what its name says."""

import numpy as np
import torch

from aqstore.errors import AqstoreError
from aqstore.models import anatomy
from aqstore.models.batches import bucket
from aqstore.models.hooks import evaluating
from aqstore.models.runner import Runner, by_cell
from aqstore.models.sites import SITES, Point, Tap, block_tap
from aqstore.models.tokens import Tokens

# Layouts in which the stream is normalised after each addition, so that no sum can be checked.
POST_NORM = ("attention.output.dense", "attention.out_lin")

Seen = dict[Point, torch.Tensor]


def widths(runner: Runner) -> dict[str, int]:
    """Each site's number of features."""
    model = runner.engine.model
    firsts = dict(sorted(runner.taps, reverse=True))
    taps = {point: runner.taps[point] for point in firsts.items()}
    # The pass goes on past a module's block, to see whether the module runs again.
    for layer in {layer for site, layer in taps if site not in SITES}:
        last = layer == anatomy.block_count(model.config)
        taps["beyond", layer] = Tap("") if last else block_tap(model, "resid", layer)
    with evaluating(model):
        if model.config.model_type not in anatomy.SEPARABLE_FAMILIES:
            _require_chained_blocks(runner)
            if added := firsts.keys() & {"attn", "mlp"}:
                _require_sum(runner, min(added))
        seen = _look(runner, taps)
    return {site: seen[site, layer].shape[1] for site, layer in firsts.items()}


def _look(runner: Runner, taps: dict[Point, Tap]) -> Seen:
    config, seen = runner.engine.model.config, {}
    # Odd sizes, so that no other axis passes for the tokens'.
    ids = np.arange(9, 9 + 3 * 7).reshape(3, 7)[:, : anatomy.context_length(config)]
    tokens = Tokens.bare((ids % config.vocab_size).tolist())
    batch = bucket(tokens, np.arange(3), runner.pad_id)

    def see(point: Point, hidden: torch.Tensor) -> None:
        if point[0] in ("resid", "entered") and hidden.shape[:-1] != batch.ids.shape:
            raise anatomy.unreadable(config, "does not keep one vector a token")
        seen[point] = by_cell(point, hidden, batch).to("cpu", torch.float32, copy=True)

    runner.watch([batch], taps, lambda _: see)
    return seen


def _require_chained_blocks(runner: Runner) -> None:
    """In an unknown family, what looks like the list of blocks may be a list of their parts."""
    model, joints = runner.engine.model, range(1, runner.engine.trial_depth())
    taps = {("resid", k): block_tap(model, "resid", k) for k in (0, *joints)}
    taps |= {("entered", k): Tap(block_tap(model, "resid", k + 1).path, "input") for k in joints}
    seen = _look(runner, taps)
    if not all(torch.equal(seen["resid", k], seen["entered", k]) for k in joints):
        raise anatomy.unreadable(model.config, "changes its stream between its blocks")


def _require_sum(runner: Runner, site: str) -> None:
    """An unknown family may scale or normalise its attention and MLP before it adds them."""
    model = runner.engine.model
    points = [("resid", 0), ("attn", 1), ("mlp", 1), ("resid", 1)]
    taps = {point: block_tap(model, *point) for point in points}
    if taps["attn", 1].path.endswith(POST_NORM):
        return
    seen = _look(runner, taps)
    before, attn, mlp, after = (seen[point] for point in points)
    rounding = 4 * torch.finfo(runner.engine.dtype).eps * after.norm()
    if (before + attn + mlp - after).norm() > rounding + 1e-4 * (attn + mlp).norm():
        raise AqstoreError(
            f"aqstore cannot tell what `{site}` adds to the stream in this "
            f"{model.config.model_type} model. Give --site a module's path instead."
        )
