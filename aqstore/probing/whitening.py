"""What logistic regression learns of the features before it searches: scales and correlations."""

from collections.abc import Callable
from functools import partial

import numpy as np

from aqstore.probing.devices import Device, Tensor
from aqstore.probing.features import Features
from aqstore.probing.folds import Folds
from aqstore.probing.lanes import Lane
from aqstore.probing.scales import Regressed, Scales
from aqstore.probing.sketches import Gram, Sketch

Whiten = Callable[[np.ndarray], np.ndarray]


def survey(features: Features, folds: Folds, penalty: float, rank: int) -> tuple[Scales, Whiten]:
    """The folds' scales, and a function that multiplies rows by the inverse of ZᵀZ + penalty·I.

    Z is every row's z-scores. The function only steers the search and does not move its optimum,
    so float32 will do, one serves all folds, and given a `rank` it may come from a sketch.
    """
    device, dense = features.device, not rank and features.rows >= features.width
    sums, gram = features.total(partial(_sums_and_gram, folds.count, dense))
    scales = Scales(features.origin, np.bincount(folds.of_row), device.host(sums))
    scaler = scales.scaler(())
    mean = scaler.mean - features.origin
    penalty = max(penalty, 1e-5 * features.rows)  # outweighs float32's rounding of the products
    if rank:
        sketch = Sketch.of(features, Gram.of(scales, frozenset()), rank)
        return scales, partial(sketch.solve, shifts=penalty)
    if dense:
        gram = scaler.standardise(gram.T, mean, features.rows, device)
        return scales, _through(device.single(device.inverse_root(gram, penalty)), device)

    # With fewer rows than features, Woodbury's identity gives the inverse from the smaller square.
    z = features.collect()
    z -= device.put(mean)
    z *= device.put(scaler.inverse_scale)
    root = device.single(device.inverse_root(device.double(z @ z.T).T, penalty))
    explained = _through(root @ z, device)
    return scales, lambda rows: (rows - explained(rows)) / penalty


def _through(basis: Tensor, device: Device) -> Whiten:
    """Multiplies rows by `basis.T @ basis`."""

    def times(rows: np.ndarray) -> np.ndarray:
        amounts = device.project(device.put(rows), basis)
        return device.host(device.combine(amounts, basis))

    return times


def _sums_and_gram(folds: int, dense: bool, lane: Lane) -> list[Tensor]:
    device, width = lane.device, len(lane.origin)
    sums, gram = device.zeros((folds, 2, width)), device.zeros((width, width) if dense else 0)
    for part, values in lane:
        squares = Scales.add(sums, part, values, Regressed(), device)
        if dense:
            gram += _gram(values, np.sqrt(device.host(squares)), device)
    return [sums, gram]


def _gram(values: Tensor, norms: np.ndarray, device: Device) -> Tensor:
    """Multiplied in float32, at unit norm where the products would be beyond its range."""
    if ((norms == 0) | ((norms > 1e-12) & (norms < 1e12))).all():
        return values.T @ values
    sizes = device.put(np.where(norms > 0, norms, 1))
    unit = device.single(values / sizes)
    gram = (unit.T @ unit) * sizes
    gram *= sizes[:, None]
    return gram
