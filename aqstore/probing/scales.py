"""Z-scoring: each training set has its own means and scales, and no row is ever rewritten."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from aqstore.probing.devices import Tensor
from aqstore.probing.features import Features
from aqstore.probing.folds import Folds
from aqstore.probing.lanes import Lane


def trained_on(held_out: Collection[int], folds: int) -> np.ndarray:
    """Whether a training set has each fold."""
    trains = np.ones(folds, bool)
    trains[list(held_out)] = False
    return trains


def inverse_scale(mean: Tensor, mean_square: Tensor) -> Tensor:
    """One over the standard deviation, or 0 for a constant feature."""
    variance = mean_square - mean**2
    varies = variance > 1e-12 * mean_square  # below that, the subtraction left only rounding
    return varies / (variance * varies + ~varies) ** 0.5


@dataclass(frozen=True)
class Scaler:
    mean: np.ndarray
    inverse_scale: np.ndarray

    @classmethod
    def of(cls, origin: np.ndarray, mean: np.ndarray, mean_square: np.ndarray) -> "Scaler":
        """From the means of values measured from `origin`, and of their squares."""
        return cls(origin + mean, inverse_scale(mean, mean_square))

    @property
    def scale(self) -> np.ndarray:
        """1 for a constant feature."""
        return 1 / np.where(self.inverse_scale > 0, self.inverse_scale, 1)

    def affine(
        self, weights: np.ndarray, bias: np.ndarray | float, origin: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Weights and bias on z-scores, restated for values measured from `origin`."""
        slopes = weights * self.inverse_scale
        return slopes, bias - slopes @ (self.mean - origin)


@dataclass(frozen=True)
class Regressed:
    """Which of a layer's truths ridge predicts, and the means that they are measured from."""

    numbers: Sequence[int] = ()
    offsets: Sequence[float] = ()

    def centred(self, truths: Sequence[np.ndarray]) -> np.ndarray:
        """(row, target)."""
        chosen = np.array([truths[number] for number in self.numbers]).reshape(-1, len(truths[0]))
        return chosen.T - self.offsets


@dataclass(frozen=True)
class Scales:
    """For each fold, in float64: the sums of the squared values, of the values, and of their
    products with each regressed target."""

    origin: np.ndarray
    counts: np.ndarray  # (fold,)
    sums: np.ndarray  # (fold, 2 + target, feature)

    @classmethod
    def gather(cls, features: Features, folds: Folds, regressed: Regressed) -> "Scales":
        (sums,) = features.total(partial(_sums, folds.count, regressed))
        return cls(features.origin, np.bincount(folds.of_row), features.device.host(sums))

    def means(self, held_out: Collection[int]) -> tuple[int, np.ndarray]:
        """A training set's rows, and its `sums` over that."""
        rows = np.delete(self.counts, list(held_out)).sum()
        return rows, np.delete(self.sums, list(held_out), axis=0).sum(axis=0) / rows

    def scaler(self, held_out: Collection[int]) -> Scaler:
        _, (mean_square, mean, *_) = self.means(held_out)
        return Scaler.of(self.origin, mean, mean_square)


def _sums(folds: int, regressed: Regressed, lane: Lane) -> list[Tensor]:
    device = lane.device
    sums = device.zeros((folds, 2 + len(regressed.offsets), len(lane.origin)))
    for part, values in lane:
        amounts = np.vstack([np.ones(len(values)), regressed.centred(part.truths).T])
        for fold, places in part.by_fold():
            mine = device.double(values[device.put(places)])
            sums[fold, 0] += device.xp.einsum("ij,ij->j", mine, mine)
            sums[fold, 1:] += device.put(amounts[:, places]) @ mine
    return [sums]
