"""What logistic regression learns of each training set before it searches: scales and correlations.

The correlations only steer the search, so float32 will do, and so will a sketch. But they must be
the training rows' own. Held-out rows would steer it into directions that only the penalty holds,
and it would stop long before the weights there were back at zero.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from aqstore.probing.devices import Device, Tensor
from aqstore.probing.features import Features
from aqstore.probing.folds import Folds, HeldOut
from aqstore.probing.moments import bin_moments
from aqstore.probing.scales import Regressed, Scaler, Scales
from aqstore.probing.sketches import Gram, Sketch
from aqstore.probing.systems import standardised

Whiten = Callable[[np.ndarray], np.ndarray]  # multiplies rows by the inverse of ZᵀZ + penalty·I
Survey = Callable[[Sequence[HeldOut]], list[tuple[Scaler, Whiten]]]  # of a team's training sets


def surveyor(features: Features, folds: Folds, penalty: float, rank: int) -> Survey:
    """By sketches of this rank, or with no rank, by moments."""
    if not rank:
        return partial(_by_moments, features, folds, penalty)
    scales = Scales.gather(features, folds, Regressed())

    def by_sketch(held_out: HeldOut) -> tuple[Scaler, Whiten]:
        gram = Gram.of(scales, held_out)
        sketch = Sketch.of(features, gram, rank, np.float32)
        return gram.scaler, partial(sketch.solve, shifts=penalty)

    return lambda team: list(map(by_sketch, team))


def _by_moments(
    features: Features, folds: Folds, penalty: float, team: Sequence[HeldOut]
) -> list[tuple[Scaler, Whiten]]:
    # Folds that the same sets lack share their moments.
    alike: dict[tuple[bool, ...], list[int]] = {}
    for fold in range(folds.count):
        alike.setdefault(tuple(fold in held_out for held_out in team), []).append(fold)
    bins = sorted(alike.values(), key=lambda own: not any(own[0] in held for held in team))
    moments = features.total(partial(bin_moments, bins, Regressed()))
    penalty = max(penalty, 1e-5 * features.rows)  # or the gradient's rounding would steer

    def survey(held_out: HeldOut) -> tuple[Scaler, Whiten]:
        device = features.device
        parts = [part for own, part in zip(bins, moments, strict=True) if own[0] not in held_out]
        scaler, gram, _ = standardised(parts, features.origin, device)
        return scaler, partial(_through, device.single(device.inverse_root(gram, penalty)), device)

    return list(map(survey, team))


def _through(root: Tensor, device: Device, rows: np.ndarray) -> np.ndarray:
    """`rows @ root.T @ root`."""
    return device.host(device.combine(device.project(device.put(rows), root), root))
