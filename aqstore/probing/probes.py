"""A fitted probe, and its predictions on a layer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import block_diag
from scipy.special import log_softmax

from aqstore.probing.devices import Device, Tensor
from aqstore.probing.features import Features
from aqstore.probing.lanes import Lane
from aqstore.probing.scales import Scaler


@dataclass(frozen=True)
class Forward:
    """A probe restated for values measured from a layer's origin, as a pass meets them.

    With a `head`, the `slopes` and `shifts` are those of hidden units.
    """

    bias: np.ndarray
    slopes: Tensor
    shifts: Tensor = None
    head: Tensor = None

    @classmethod
    def joined(cls, some: Sequence["Forward"]) -> "Forward":
        """Probes of one kind as one, with all their outputs."""
        bias, slopes, shifts, heads = zip(*((f.bias, *f._arrays) for f in some), strict=True)
        hidden = () if heads[0] is None else (np.concatenate(shifts), block_diag(*heads))
        return cls(np.concatenate(bias), np.concatenate(slopes), *hidden)

    @property
    def _arrays(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.slopes, self.shifts, self.head

    def on(self, device: Device, precision: type[np.floating]) -> "Forward":
        arrays = (each.astype(precision, copy=False) for each in self._arrays if each is not None)
        return Forward(self.bias, *map(device.put, arrays))

    def __call__(self, values: Tensor) -> Tensor:
        """(row, output), short of the `bias`, which the host adds in float64."""
        products = values @ self.slopes.T
        return products if self.head is None else (products + self.shifts).clip(min=0) @ self.head.T


@dataclass(frozen=True)
class Probe:
    """`weights` (output, input) and `bias` (output) act on z-scores, or on `hidden` units' ReLU.

    A number has one output. Two classes have one logit, and more have one each.
    """

    scaler: Scaler
    weights: np.ndarray
    bias: np.ndarray
    penalty: float
    converged: bool
    classifies: bool = False
    hidden: tuple[np.ndarray, np.ndarray] | None = None  # weights and bias, on z-scores

    def forward(self, origin: np.ndarray) -> Forward:
        if self.hidden:
            return Forward(self.bias, *self.scaler.affine(*self.hidden, origin), self.weights)
        slopes, bias = self.scaler.affine(self.weights, self.bias, origin)
        return Forward(bias, slopes)

    def tensors(self) -> dict[str, np.ndarray]:
        """As scikit-learn's StandardScaler and linear models hold them."""
        found = {
            "mean": self.scaler.mean,
            "scale": self.scaler.scale,
            "coef": self.weights,
            "intercept": self.bias,
            "penalty": np.array([self.penalty], float),
        }
        if self.hidden:
            found["hidden_coef"], found["hidden_intercept"] = self.hidden
        return {name: np.ascontiguousarray(each) for name, each in found.items()}


@dataclass(frozen=True)
class Fitted:
    """A probe for each of `folds.held_out`.

    `merits` has, for each fold, the R² or accuracy that cross-validation on the other folds
    expects of this layer, and so a way to choose among layers that has not seen the fold.
    """

    probes: list[Probe]
    merits: np.ndarray | None = None


def outputs(probe: Mapping[str, Tensor], values: Tensor) -> Tensor:
    """A probe's stored `tensors` on activations (row, feature), in NumPy or in torch."""
    inputs = (values - probe["mean"]) / probe["scale"]
    if "hidden_coef" in probe:
        inputs = (inputs @ probe["hidden_coef"].T + probe["hidden_intercept"]).clip(min=0)
    return inputs @ probe["coef"].T + probe["intercept"]


def apply(probe: Mapping[str, np.ndarray], values: np.ndarray, classifies: bool) -> np.ndarray:
    """What those `outputs` predict, as `predict` does."""
    return chances(outputs(probe, values)) if classifies else outputs(probe, values)[:, 0]


def predict(features: Features, by_target: Sequence[Sequence[Probe]]) -> list[np.ndarray]:
    """For each target, each row's prediction by the probe of its fold. One pass serves them all.

    A prediction is a number (row,), or log-probabilities (row, class).
    """
    if not by_target:
        return []
    # Folds may share their probes.
    by_fold = list(zip(*by_target, strict=True))
    _, firsts, of_fold = np.unique(
        [list(map(id, probes)) for probes in by_fold], True, True, axis=0
    )
    maps = [Forward.joined([p.forward(features.origin) for p in by_fold[n]]) for n in firsts]
    tiles = features.joined(partial(_outputs, maps, of_fold))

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


def _outputs(maps: Sequence[Forward], of_fold: np.ndarray, lane: Lane) -> list[np.ndarray]:
    """Each tile's (row, output)."""
    device, tiles = lane.device, []
    placed = [each.on(device, np.float64) for each in maps]
    bias = np.array([each.bias for each in maps])[of_fold]
    for part, values in lane:
        products = device.empty((len(values), bias.shape[1]))
        for fold, places in part.by_fold():
            mine = device.put(places)
            products[mine] = placed[of_fold[fold]](device.double(values[mine]))
        # BLAS rounds a row by its place in the matrix. Rounding that away lets equal vectors
        # tie, as rank metrics need them to.
        digits, exponents = np.frexp(device.host(products))
        tiles.append(np.ldexp(digits.astype(np.float32).astype(float), exponents) + bias[part.fold])
    return tiles


def chances(logits: np.ndarray) -> np.ndarray:
    """Log-probabilities (row, class)."""
    return log_softmax(np.pad(logits, [(0, 0), (int(logits.shape[1] == 1), 0)]), axis=1)
