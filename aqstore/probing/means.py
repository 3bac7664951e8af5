"""The difference of means: a direction that takes no account of how features are correlated.

One pass finds every direction. A second measures the rows' spread along each, which sets its scale.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aqstore.probing.features import Features
from aqstore.probing.folds import Folds, HeldOut
from aqstore.probing.probes import Probe
from aqstore.probing.scales import Regressed, Scaler, Scales
from aqstore.probing.sketches import Gram, multiply

TIGHTEST = 1e-3  # of the variance along a direction: the least taken to lie within classes


@dataclass(frozen=True)
class _Indicators(Regressed):
    """Classes as targets of 0 or 1. There is an offset, of 0, for each."""

    def centred(self, truths: Sequence[np.ndarray]) -> np.ndarray:
        return truths[self.numbers[0]][:, None] == np.arange(len(self.offsets))


def fit_means(
    features: Features,
    folds: Folds,
    number: int,
    classifies: bool,
    team: int,
    sets: Sequence[HeldOut],
) -> list[Probe]:
    """A probe of the features' truth `number` for each training set, which has every class."""
    truth = features.truths[number]
    if classifies:
        by_fold = folds.class_counts(truth)
        regressed: Regressed = _Indicators([number], [0.0] * by_fold.shape[1])
    else:
        regressed = Regressed([number], [truth.mean()])
        by_fold = np.bincount(folds.of_row, truth - truth.mean())[:, None]
    scales = Scales.gather(features, folds, regressed)

    def direction(held_out: HeldOut) -> tuple[Gram, np.ndarray]:
        """The classes' centroids, about their middle, or the covariances with a number."""
        gram, (rows, means) = Gram.of(scales, held_out), scales.means(held_out)
        shares = (gram.trains @ by_fold / rows)[:, None]
        covariances = (means[2:] - shares * means[1]) * gram.scaler.inverse_scale
        if not classifies:
            return gram, covariances
        return gram, covariances / shares - (covariances / shares).mean(axis=0)

    def fit_team(held_outs: Sequence[HeldOut]) -> list[Probe]:
        pairs, probes = list(map(direction, held_outs)), []
        for (gram, vectors), products in zip(pairs, multiply(features, pairs), strict=True):
            rows = gram.trains @ scales.counts
            given = gram.scaler, vectors, np.vdot(vectors, products) / rows
            means = gram.trains @ by_fold / rows
            probes.append(
                _nearest(*given, means) if classifies else _line(*given, means + regressed.offsets)
            )
        return probes

    return features.in_teams(fit_team, sets, team)


def _line(scaler: Scaler, covariances: np.ndarray, variance: float, mean: np.ndarray) -> Probe:
    slope = np.vdot(covariances, covariances) / variance if variance > 0 else 0
    return Probe(scaler, slope * covariances, mean, np.nan, converged=True)


def _nearest(scaler: Scaler, centroids: np.ndarray, variance: float, shares: np.ndarray) -> Probe:
    """Logits as of equally likely Gaussians, as wide as the classes are along their centroids.

    `variance` is that of the rows' products with the centroids, summed over them.
    """
    origin = shares @ centroids  # where the z-scores are 0
    products = centroids @ centroids.T - (centroids @ origin)[:, None]  # by each class's mean
    within = max(variance - (products**2 @ shares).sum(), TIGHTEST * variance)
    sharpness = np.vdot(centroids, centroids) / within if within > 0 else 0
    bias = centroids @ origin - np.vecdot(centroids, centroids) / 2
    weights, bias = sharpness * centroids, sharpness * bias
    if len(shares) == 2:
        weights, bias = np.diff(weights, axis=0), np.diff(bias)
    return Probe(scaler, weights, bias, np.nan, converged=True, classifies=True)
