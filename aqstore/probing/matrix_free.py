"""Ridge by preconditioned conjugate gradients, where no square of the width fits in memory.

A team of training sets shares each pass over the data, with all their penalties and targets.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from aqstore.probing.devices import Tensor
from aqstore.probing.features import Features
from aqstore.probing.folds import Folds, HeldOut
from aqstore.probing.footprints import Effort
from aqstore.probing.lanes import Lane
from aqstore.probing.scales import Regressed, Scales
from aqstore.probing.sketches import Gram, Sketch, multiply
from aqstore.probing.systems import Fit, Path

TOLERANCE = 1e-10  # of the residual, against the right-hand side
MOST_PASSES = 20_000


class _Descent:
    """Solves (ZᵀZ + αI) w = b for each α and b. A solution is NaN until it has converged."""

    def __init__(self, right: np.ndarray, penalties: Sequence[float], sketch: Sketch) -> None:
        self.sketch = sketch
        self.shifts = np.repeat(np.array(penalties, float), len(right))[:, None]
        self.residuals = np.tile(right, (len(penalties), 1))
        self.goals = TOLERANCE * np.linalg.norm(self.residuals, axis=1)
        self.solutions = np.full_like(self.residuals, np.nan)
        self.open = np.arange(len(self.shifts))
        self.points, self.directions = np.zeros_like(self.solutions), np.zeros_like(self.solutions)
        self.sizes = np.ones(len(self.open))
        self._turn()

    def step(self, products: np.ndarray) -> None:
        """`products` are ZᵀZ times `directions`."""
        products += self.shifts[self.open] * self.directions
        lengths = (self.sizes / np.vecdot(self.directions, products))[:, None]
        self.points += lengths * self.directions
        self.residuals -= lengths * products
        self._turn()

    def _turn(self) -> None:
        if (done := np.linalg.norm(self.residuals, axis=1) <= self.goals[self.open]).any():
            self.solutions[self.open[done]] = self.points[done]
            state = self.open, self.points, self.residuals, self.directions, self.sizes
            left: list[np.ndarray] = [array[~done] for array in state]
            self.open, self.points, self.residuals, self.directions, self.sizes = left
        steered = self.sketch.solve(self.residuals, self.shifts[self.open])
        sizes = np.vecdot(self.residuals, steered)
        self.directions *= (sizes / self.sizes)[:, None]
        self.directions += steered
        self.sizes = sizes


def iterated_paths(
    features: Features,
    folds: Folds,
    regressed: Regressed,
    penalties: Sequence[float],
    sets: Sequence[HeldOut],
    effort: Effort,
) -> list[Path]:
    scales = Scales.gather(features, folds, regressed)
    targets = regressed.centred(features.truths)
    target_sums = np.array([np.bincount(folds.of_row, column) for column in targets.T])

    def start(held_out: HeldOut) -> tuple[Gram, np.ndarray, _Descent]:
        gram, (rows, means) = Gram.of(scales, held_out), scales.means(held_out)
        target_means = target_sums @ gram.trains / rows
        right = rows * (means[2:] - np.outer(target_means, means[1])) * gram.scaler.inverse_scale
        sketch = Sketch.of(features, gram, effort.rank)
        return gram, target_means, _Descent(right, penalties, sketch)

    def solve(team: Sequence[HeldOut]) -> list[Fit]:
        started = list(map(start, team))
        for _ in range(MOST_PASSES):
            if not (running := [(gram, each) for gram, _, each in started if len(each.open)]):
                break
            products = multiply(features, [(gram, each.directions) for gram, each in running])
            for _, each in running:
                each.step(products.pop(0))
        shape = len(penalties), -1, features.width
        return [Fit(g.scaler, each.solutions.reshape(shape), means) for g, means, each in started]

    def for_team(team: Sequence[HeldOut]) -> list[Path]:
        fits = solve(team)
        slopes, bias = map(np.array, zip(*(f.affine(features.origin) for f in fits), strict=True))
        (errors,) = features.total(partial(_squared_errors, slopes, bias, folds.count, regressed))
        errors = features.device.host(errors)
        return [
            Path.of({fold: errors[fold, number] for fold in held_out}, fit)
            for number, (held_out, fit) in enumerate(zip(team, fits, strict=True))
        ]

    teams = (sets[first : first + effort.team] for first in range(0, len(sets), effort.team))
    return [path for team in teams for path in for_team(team)]


def _squared_errors(
    slopes: np.ndarray, bias: np.ndarray, folds: int, regressed: Regressed, lane: Lane
) -> list[Tensor]:
    """By (fold, set, penalty, target)."""
    device = lane.device
    vectors, offsets = device.put(slopes.reshape(bias.size, -1)), device.put(bias)
    errors = device.zeros((folds, *bias.shape))
    for part, values in lane:
        misses = (device.double(values) @ vectors.T).reshape(-1, *bias.shape)
        misses += offsets
        misses -= device.put(regressed.centred(part.truths)[:, None, None])
        for fold, places in part.by_fold():
            errors[fold] += (misses[device.put(places)] ** 2).sum(axis=0)
    return [errors]
