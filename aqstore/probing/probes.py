"""A fitted linear probe, and its outputs on a layer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aqstore.probing import linalg
from aqstore.probing.features import Features, Lane


@dataclass(frozen=True)
class Scaler:
    """Z-scoring by a training set's statistics. A constant feature has `inverse_scale` 0."""

    mean: np.ndarray
    inverse_scale: np.ndarray

    @classmethod
    def of(cls, origin: np.ndarray, mean: np.ndarray, mean_square: np.ndarray) -> "Scaler":
        """From the means of values measured from `origin`, and of their squares."""
        variance = mean_square - mean**2
        varies = variance > 1e-12 * mean_square  # below that, the subtraction left only rounding
        return cls(origin + mean, varies / np.sqrt(np.where(varies, variance, 1)))

    def standardise(self, gram: np.ndarray, mean: np.ndarray, rows: float) -> np.ndarray:
        """Turn XᵀX, of so many rows with this mean, into ZᵀZ in place."""
        linalg.add_gram(gram, mean[None], -rows)
        gram *= self.inverse_scale
        gram *= self.inverse_scale[:, None]
        return gram

    def affine(
        self, weights: np.ndarray, bias: np.ndarray, origin: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Weights and bias on z-scores, restated for values measured from `origin`."""
        slopes = weights * self.inverse_scale
        return slopes, bias - slopes @ (self.mean - origin)


@dataclass(frozen=True)
class Probe:
    """`weights` (output, feature) and `bias` (output) act on z-scores.

    Ridge has one output. Logistic regression has one logit for two classes, else one a class.
    """

    scaler: Scaler
    weights: np.ndarray
    bias: np.ndarray
    penalty: float
    converged: bool = True

    def tensors(self) -> dict[str, np.ndarray]:
        """As scikit-learn's StandardScaler and linear models hold them."""
        inverse = self.scaler.inverse_scale
        return {
            "mean": self.scaler.mean,
            "scale": 1 / np.where(inverse > 0, inverse, 1),
            "coef": np.ascontiguousarray(self.weights),
            "intercept": np.ascontiguousarray(self.bias),
            "penalty": np.array([self.penalty], float),
        }


def outputs(features: Features, probes: Sequence[Probe], which: np.ndarray) -> np.ndarray:
    """(row, output), each row by the probe that `which` names for it."""
    affine = [probe.scaler.affine(probe.weights, probe.bias, features.origin) for probe in probes]

    def predict(lane: Lane) -> np.ndarray:
        parts = []
        for rows, values in lane:
            part = np.empty((len(values), len(probes[0].bias)))
            for number in np.unique(which[rows]):
                mine, (slopes, bias) = which[rows] == number, affine[number]
                # BLAS rounds a row by its place in the matrix. Rounding that away lets equal
                # vectors tie, as rank metrics need them to.
                digits, exponents = np.frexp(values[mine] @ slopes.T)
                part[mine] = np.ldexp(digits.astype(np.float32).astype(float), exponents) + bias
            parts.append(part)
        return np.concatenate(parts)

    return np.concatenate(features.scan(predict))
