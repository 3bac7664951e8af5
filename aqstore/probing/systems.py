"""One training set's z-scored normal equations, in features (primal) or in rows (dual)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aqstore.probing import linalg
from aqstore.probing.probes import Scaler


@dataclass(frozen=True)
class Primal:
    """With `Z` the z-scores and `Y` the centred targets: `gram` is ZᵀZ and `cross` is YᵀZ.

    Solving overwrites `gram`, so a system serves once.
    """

    scaler: Scaler
    target_means: np.ndarray
    gram: np.ndarray
    cross: np.ndarray

    @classmethod
    def of(cls, parts: Sequence[np.ndarray], origin: np.ndarray) -> "Primal":
        """From the moments of the set's parts: AᵀA, where A's columns are features, targets, 1.

        They are added up, not taken from a total, so held-out rows leave no rounding behind.
        """
        width = len(origin)
        gram = np.array(parts[0][:width, :width], order="F")
        for part in parts[1:]:
            gram += part[:width, :width]
        border = np.sum([part[width:] for part in parts], axis=0)
        rows = border[-1, -1]
        mean, target_means = border[-1, :width] / rows, border[-1, width:-1] / rows
        scaler = Scaler.of(origin, mean, gram.diagonal() / rows)
        scaler.standardise(gram, mean, rows)
        cross = (border[:-1, :width] - rows * np.outer(target_means, mean)) * scaler.inverse_scale
        return cls(scaler, target_means, gram, cross)

    def ridge(self, penalties: Sequence[float]) -> np.ndarray:
        """Weights (penalty, target, feature)."""
        return linalg.solve_shifted(self.gram, self.cross, penalties)


@dataclass(frozen=True)
class Dual:
    """The same from `Z` and `Y` themselves, which is cheaper with fewer rows than features."""

    scaler: Scaler
    target_means: np.ndarray
    z: np.ndarray
    centred: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, targets: np.ndarray, origin: np.ndarray) -> "Dual":
        z = values.astype(np.float64)
        mean, target_means = z.mean(axis=0), targets.mean(axis=0)
        scaler = Scaler.of(origin, mean, np.einsum("ij,ij->j", z, z) / len(z))
        z -= mean
        z *= scaler.inverse_scale
        return cls(scaler, target_means, z, targets - target_means)

    def ridge(self, penalties: Sequence[float]) -> np.ndarray:
        kernel = linalg.add_gram(linalg.symmetric(len(self.z)), self.z.T)
        duals = linalg.solve_shifted(kernel, self.centred.T, penalties)
        return (duals.reshape(-1, len(self.z)) @ self.z).reshape(*duals.shape[:2], -1)
