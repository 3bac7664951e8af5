"""ZᵀZ without its square of memory: products with it, and a low-rank likeness of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from aqstore.probing.devices import Tensor
from aqstore.probing.features import Features
from aqstore.probing.folds import HeldOut
from aqstore.probing.lanes import Lane
from aqstore.probing.scales import Scaler, Scales, trained_on

Precision = type[np.float32] | type[np.float64]

NEGLIGIBLE = {np.float32: 1e-6, np.float64: 1e-10}  # of the largest eigenvalue


@dataclass(frozen=True)
class Gram:
    """ZᵀZ of one training set. `trains` says which folds that has."""

    scaler: Scaler
    trains: np.ndarray

    @classmethod
    def of(cls, scales: Scales, held_out: HeldOut) -> "Gram":
        return cls(scales.scaler(held_out), trained_on(held_out, len(scales.counts)))


def multiply(
    features: Features, pairs: Sequence[tuple[Gram, np.ndarray]], precision: Precision = np.float64
) -> list[np.ndarray]:
    """Each Gram times its own vectors (vector, feature), all in one pass."""
    counts = [len(vectors) for _, vectors in pairs]
    affine = [gram.scaler.affine(vectors, 0.0, features.origin) for gram, vectors in pairs]
    slopes, bias = (np.concatenate(each, dtype=precision) for each in zip(*affine, strict=True))
    del affine
    trains = np.repeat([gram.trains for gram, _ in pairs], counts, axis=0)
    (totals,) = features.total(partial(_there_and_back, slopes, bias, trains))
    products = np.split(features.device.host(totals), np.cumsum(counts)[:-1])
    for (gram, _), product in zip(pairs, products, strict=True):
        # Z's outputs sum to zero, so the way back needs no centring.
        product *= gram.scaler.inverse_scale
    return products


def _there_and_back(
    slopes: np.ndarray, bias: np.ndarray, trains: np.ndarray, lane: Lane
) -> list[Tensor]:
    device = lane.device
    vectors, offsets, total = device.put(slopes), device.put(bias), device.zeros(slopes.shape)
    for part, values in lane:
        values = device.double(values) if slopes.dtype == np.float64 else values
        outputs = vectors @ values.T
        outputs += offsets[:, None]
        outputs *= device.put(trains[:, part.fold])
        total += outputs @ values
    return [total]


@dataclass(frozen=True)
class Sketch:
    """Nyström's approximation of a Gram: orthonormal `directions`, and their `variances`.

    As a preconditioner it flattens the top of the spectrum, where activations are steepest
    (Frangella, Tropp and Udell, 2023). The directions lie in the span of the training rows, so
    with fewer rows than features a search never strays from that span.
    """

    directions: np.ndarray
    variances: np.ndarray

    @classmethod
    def of(
        cls, features: Features, gram: Gram, rank: int, precision: Precision = np.float64
    ) -> "Sketch":
        shape = min(rank, features.rows, features.width), features.width
        trials = np.random.default_rng(0).standard_normal(shape)
        (products,) = multiply(features, [(gram, trials)], precision)
        factor = _whitener(products @ trials.T, NEGLIGIBLE[precision])[0] @ products
        del trials, products
        rotation, variances = _whitener(factor @ factor.T, NEGLIGIBLE[np.float64])
        return cls((rotation @ factor).astype(precision, copy=False), variances.astype(precision))

    def solve(self, vectors: np.ndarray, shifts: np.ndarray | float) -> np.ndarray:
        """Roughly (ZᵀZ + shift·I)⁻¹ times each vector, with what is not sketched taken as flat."""
        floor = (self.variances[0] if len(self.variances) else 0) + shifts
        excess = 1 - floor / (self.variances + shifts)
        amounts = vectors.dot(self.directions.T)  # `@` would hold the GIL
        return (vectors - (amounts * excess) @ self.directions) / floor


def _whitener(matrix: np.ndarray, negligible: float) -> tuple[np.ndarray, np.ndarray]:
    """`R` for which `R @ matrix @ R.T` is the identity, and the eigenvalues kept, least first."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > negligible * values.max(initial=0)
    return (vectors[:, kept] / np.sqrt(values[kept])).T, values[kept]
