"""What logistic regression learns of the features in its first pass: scales and correlations."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from aqstore.probing import linalg
from aqstore.probing.features import Features, Lane
from aqstore.probing.folds import Folds
from aqstore.probing.probes import Scaler


@dataclass(frozen=True)
class Scales:
    """For each fold, in float64: the sums of 1, of the values and of their squares."""

    origin: np.ndarray
    sums: np.ndarray  # (fold, power, feature)

    def scaler(self, held_out: Collection[int]) -> Scaler:
        count, total, squares = np.delete(self.sums, list(held_out), axis=0).sum(axis=0)
        return Scaler.of(self.origin, total / count, squares / count)


def survey(
    features: Features, folds: Folds, penalty: float
) -> tuple[Scales, Callable[[np.ndarray], np.ndarray]]:
    """The folds' scales, and a function that multiplies rows by the inverse of ZᵀZ + penalty·I.

    Z is every row's z-scores. The function only steers the search and does not move its optimum,
    so float32 will do and one serves all folds.
    """
    wide = features.rows < features.width

    def for_lane(lane: Lane) -> tuple[np.ndarray, np.ndarray]:
        sums = np.zeros((folds.count, 3, features.width))
        gram = np.zeros((0, 0) if wide else (features.width, features.width))
        for rows, values in lane:
            part = np.zeros_like(sums)
            for fold in np.unique(folds.of_row[rows]):
                mine = values[folds.of_row[rows] == fold].astype(np.float64)
                part[fold, 0] = len(mine)
                part[fold, 1] = np.ones(len(mine)) @ mine
                part[fold, 2] = np.einsum("ij,ij->j", mine, mine)
            sums += part
            if not wide:
                gram += _gram(values, norms=np.sqrt(part[:, 2].sum(axis=0)))
        return sums, gram

    sums, gram = features.total(for_lane)
    scales = Scales(features.origin, sums)
    scaler = scales.scaler(())
    mean = scaler.mean - features.origin
    penalty = max(penalty, 1e-5 * features.rows)  # outweighs float32's rounding of the products
    if wide:
        z = ((features.collect() - mean) * scaler.inverse_scale).astype(np.float32)
        return scales, _by_woodbury(z, penalty)
    gram = scaler.standardise(gram.T, mean, features.rows)
    root = linalg.inverse_root(gram, penalty).astype(np.float32, order="C")
    return scales, lambda rows: linalg.combine(linalg.project(rows, root), root)


def _gram(values: np.ndarray, norms: np.ndarray) -> np.ndarray:
    """Multiplied in float32, at unit norm where the products would be beyond its range."""
    if ((norms == 0) | ((norms > 1e-12) & (norms < 1e12))).all():
        return values.T @ values
    unit = (values / np.where(norms > 0, norms, 1)).astype(np.float32)
    return (unit.T @ unit) * np.outer(norms, norms)


def _by_woodbury(z: np.ndarray, penalty: float) -> Callable[[np.ndarray], np.ndarray]:
    kernel = np.asarray((z @ z.T).T, np.float64)
    basis = linalg.inverse_root(kernel, penalty).astype(np.float32) @ z
    return lambda rows: (rows - linalg.combine(linalg.project(rows, basis), basis)) / penalty
