"""One training set's z-scored normal equations, in features (primal) or in rows (dual)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from aqstore.probing import linalg
from aqstore.probing.probes import Scaler

Operator = Callable[[np.ndarray], np.ndarray]


def _scaler(origin: np.ndarray, mean: np.ndarray, mean_square: np.ndarray) -> Scaler:
    variance = mean_square - mean**2
    varies = variance > 1e-12 * mean_square  # below that, the subtraction left only rounding
    return Scaler(origin + mean, varies / np.sqrt(np.where(varies, variance, 1)))


@dataclass(frozen=True)
class Primal:
    """With `Z` the z-scores and `Y` the centred targets: `gram` is ZᵀZ and `cross` is YᵀZ.

    Solving overwrites `gram`, so a system serves once.
    """

    rows: int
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
        scaler = _scaler(origin, mean, gram.diagonal() / rows)
        linalg.add_gram(gram, mean[None], -rows)
        gram *= scaler.inverse_scale
        gram *= scaler.inverse_scale[:, None]
        cross = (border[:-1, :width] - rows * np.outer(target_means, mean)) * scaler.inverse_scale
        return cls(int(rows), scaler, target_means, gram, cross)

    def ridge(self, penalties: Sequence[float]) -> np.ndarray:
        """Weights (penalty, target, feature)."""
        return linalg.solve_shifted(self.gram, self.cross, penalties)

    def whitener(self, penalty: float) -> Operator:
        """Multiplies rows by the inverse of ZᵀZ + penalty·I."""
        root = linalg.inverse_root(self.gram, penalty).astype(np.float32)
        return lambda rows: (root.T @ (root @ rows.T.astype(np.float32))).T


@dataclass(frozen=True)
class Dual:
    """The same from `Z` and `Y` themselves, which is cheaper with fewer rows than features."""

    rows: int
    scaler: Scaler
    target_means: np.ndarray
    z: np.ndarray
    centred: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, targets: np.ndarray, origin: np.ndarray) -> "Dual":
        z = values.astype(np.float64)
        mean, target_means = z.mean(axis=0), targets.mean(axis=0)
        scaler = _scaler(origin, mean, np.einsum("ij,ij->j", z, z) / len(z))
        z -= mean
        z *= scaler.inverse_scale
        return cls(len(z), scaler, target_means, z, targets - target_means)

    def _kernel(self) -> np.ndarray:
        return linalg.add_gram(linalg.symmetric(self.rows), self.z.T)

    def ridge(self, penalties: Sequence[float]) -> np.ndarray:
        duals = linalg.solve_shifted(self._kernel(), self.centred.T, penalties)
        return (duals.reshape(-1, self.rows) @ self.z).reshape(*duals.shape[:2], -1)

    def whitener(self, penalty: float) -> Operator:
        # By Woodbury's identity.
        root = linalg.inverse_root(self._kernel(), penalty).astype(np.float32)
        basis = root @ self.z.astype(np.float32)
        return lambda rows: (rows - (basis @ rows.T.astype(np.float32)).T @ basis) / penalty
