"""One training set's z-scored normal equations, in features (primal) or in rows (dual)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from aqstore.probing.devices import Device, Tensor
from aqstore.probing.footprints import SLAB
from aqstore.probing.scales import Scaler, inverse_scale


@dataclass(frozen=True)
class Fit:
    """A training set's ridge `weights` (penalty, target, feature). NaN marks a failed solve."""

    scaler: Scaler
    weights: np.ndarray
    target_means: np.ndarray

    def affine(self, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.scaler.affine(self.weights, self.target_means, origin)


@dataclass(frozen=True)
class Path:
    """One training set's summed squared errors on each fold it held out, by (penalty, target)."""

    errors: dict[int, np.ndarray]
    fit: Fit | None

    @classmethod
    def of(cls, errors: dict[int, np.ndarray], fit: Fit) -> "Path":
        """An inner set's fit is let go: it only served to choose a penalty."""
        return cls(errors, fit if len(errors) <= 1 else None)


def standardised(
    parts: Sequence[Tensor], origin: np.ndarray, device: Device
) -> tuple[Scaler, Tensor, np.ndarray]:
    """A set's scaler, its ZᵀZ, and the rows of its moments for the targets and for 1.

    Its parts' moments are added up, not taken from a total, so held-out rows leave no rounding.
    """
    width = len(origin)
    gram = device.symmetric(width)
    for part in parts:
        gram += part[:width, :width]
    border = device.host(sum(part[width:] for part in parts))
    rows = border[-1, -1]
    mean = border[-1, :width] / rows
    scaler = Scaler.of(origin, mean, device.host(gram.diagonal()) / rows)
    device.add_gram(gram, device.put(mean[None]), -rows)
    inverse = device.put(scaler.inverse_scale)
    gram *= inverse
    gram *= inverse[:, None]
    return scaler, gram, border


def primal(
    parts: Sequence[Tensor], origin: np.ndarray, penalties: Sequence[float], device: Device
) -> Fit:
    """From the moments of the set's parts: AᵀA, where A's columns are features, targets and 1."""
    scaler, gram, border = standardised(parts, origin, device)
    width, sums = len(origin), border[-1]
    target_means = sums[width:-1] / sums[-1]
    cross = (border[:-1, :width] - np.outer(target_means, sums[:width])) * scaler.inverse_scale
    weights = device.solve_shifted(gram, device.put(cross), penalties)
    return Fit(scaler, device.host(weights), target_means)


def dual(
    values: Tensor,
    training: np.ndarray,
    targets: np.ndarray,
    origin: np.ndarray,
    penalties: Sequence[float],
    device: Device,
) -> Fit:
    """From the `training` rows themselves, which is cheaper with fewer rows than features."""
    rows, places = len(training), device.put(training)
    found = device.empty((2 + len(penalties) * targets.shape[1], len(origin)))
    means, inverse_scales, weights = found[0], found[1], found[2:]

    def slabs() -> Iterator[tuple[slice, Tensor]]:
        """A few features at a time, so that the layer is never whole in float64."""
        for start in range(0, len(origin), SLAB):
            span = slice(start, start + SLAB)
            yield span, device.double(values[places, span])

    kernel = device.symmetric(rows)
    for span, z in slabs():
        means[span] = z.mean(axis=0)
        mean_square = device.xp.einsum("ij,ij->j", z, z) / rows
        inverse_scales[span] = inverse_scale(means[span], mean_square)
        z -= means[span]
        z *= inverse_scales[span]
        device.add_gram(kernel, z.T)
    target_means = targets[training].mean(axis=0)
    centred = device.put((targets[training] - target_means).T)
    duals = device.solve_shifted(kernel, centred, penalties).reshape(-1, rows)
    for span, z in slabs():
        z -= means[span]
        weights[:, span] = duals @ z * inverse_scales[span]

    found = device.host(found)
    shape = len(penalties), targets.shape[1], len(origin)
    return Fit(Scaler(origin + found[0], found[1]), found[2:].reshape(shape), target_means)
