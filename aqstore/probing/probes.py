"""A fitted probe, and its predictions on a layer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import log_softmax

from aqstore.probing.devices import Device, Tensor
from aqstore.probing.features import Features
from aqstore.probing.lanes import Lane
from aqstore.probing.scales import Scaler


@dataclass(frozen=True)
class Affine:
    """A probe restated for values measured from a layer's origin, as a pass meets them."""

    slopes: Tensor
    bias: np.ndarray

    def on(self, device: Device, precision: type[np.floating]) -> "Affine":
        return Affine(device.put(self.slopes.astype(precision)), self.bias)

    def __call__(self, values: Tensor) -> Tensor:
        """(row, output), short of the `bias`, which the host adds in float64."""
        return values @ self.slopes.T


@dataclass(frozen=True)
class Probe:
    """`weights` (output, feature) and `bias` (output) act on z-scores.

    Ridge has one output. Logistic regression has one logit for two classes, else one a class.
    """

    scaler: Scaler
    weights: np.ndarray
    bias: np.ndarray
    penalty: float
    converged: bool
    classifies: bool = False

    def affine(self, origin: np.ndarray) -> Affine:
        return Affine(*self.scaler.affine(self.weights, self.bias, origin))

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


@dataclass(frozen=True)
class Fitted:
    """A probe for each of `folds.held_out`.

    `merits` has, for each fold, the R² or accuracy that cross-validation on the other folds
    expects of this layer, and so a way to choose among layers that has not seen the fold.
    """

    probes: list[Probe]
    merits: np.ndarray | None = None


def apply(probe: Mapping[str, np.ndarray], values: np.ndarray, classifies: bool) -> np.ndarray:
    """What a probe's stored `tensors` predict for activations (row, feature), as `predict` does."""
    outputs = (values - probe["mean"]) / probe["scale"] @ probe["coef"].T + probe["intercept"]
    return chances(outputs) if classifies else outputs[:, 0]


def predict(features: Features, by_target: Sequence[Sequence[Probe]]) -> list[np.ndarray]:
    """For each target, each row's prediction by the probe of its fold. One pass serves them all.

    A prediction is a number (row,), or log-probabilities (row, class).
    """
    if not by_target:
        return []
    affine = [
        [probe.scaler.affine(probe.weights, probe.bias, features.origin) for probe in probes]
        for probes in zip(*by_target, strict=True)
    ]
    slopes = np.array([np.concatenate([slope for slope, _ in fold]) for fold in affine])
    bias = np.array([np.concatenate([bias for _, bias in fold]) for fold in affine])
    tiles = features.joined(partial(_outputs, slopes, bias))

    predictions, start = [], 0
    for probe, *_ in by_target:
        columns = slice(start, start := start + len(probe.bias))
        shape = (features.rows, max(2, len(probe.bias))) if probe.classifies else features.rows
        predictions.append(predicted := np.empty(shape))
        row = 0
        for tile in tiles:
            rows = slice(row, row := row + len(tile))
            predicted[rows] = chances(tile[:, columns]) if probe.classifies else tile[:, start - 1]
    return predictions


def _outputs(slopes: np.ndarray, bias: np.ndarray, lane: Lane) -> list[np.ndarray]:
    """Each tile's (row, output), from slopes (fold, output, feature)."""
    device, tiles = lane.device, []
    by_fold = device.put(slopes)
    for part, values in lane:
        products = device.empty((len(values), bias.shape[1]))
        for fold, places in part.by_fold():
            mine = device.put(places)
            products[mine] = device.double(values[mine]) @ by_fold[fold].T
        # BLAS rounds a row by its place in the matrix. Rounding that away lets equal vectors
        # tie, as rank metrics need them to.
        digits, exponents = np.frexp(device.host(products))
        tiles.append(np.ldexp(digits.astype(np.float32).astype(float), exponents) + bias[part.fold])
    return tiles


def chances(logits: np.ndarray) -> np.ndarray:
    """Log-probabilities (row, class)."""
    return log_softmax(np.pad(logits, [(0, 0), (int(logits.shape[1] == 1), 0)]), axis=1)
