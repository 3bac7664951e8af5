"""Logistic regression, binary and multinomial, on scikit-learn's objective.

Minimises Σ log-loss + ‖W‖²/(2C) with a free intercept, on features z-scored on the training rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import helmert

from aqstore.probing.devices import Tensor
from aqstore.probing.features import Features
from aqstore.probing.folds import Folds, HeldOut
from aqstore.probing.footprints import Effort, few_rows
from aqstore.probing.lanes import Lane
from aqstore.probing.lbfgs import Search, in_lockstep, search
from aqstore.probing.probes import Probe
from aqstore.probing.scales import Scaler, trained_on
from aqstore.probing.whitening import surveyor

TOLERANCE = 1e-7  # of the objective, for each row, were every class as rare as the rarest
LOOSEST = 1e-3  # in all: directions that only the penalty holds get no firmer with more rows
STEEPEST = 1e-4  # of the gradient, for each row: scikit-learn's own test
ROUGH = 1e-4  # of the objective, for each row, in a fit that only ranks its layer
FEW_CLASSES = 8


def _basis(classes: int) -> np.ndarray:
    """(class, output): K classes need K − 1 outputs, and so the passes compute no more.

    With two, the output is the second's logit. With more, the optimal weights sum to zero over the
    classes, and an orthonormal basis of such weights leaves the penalty as it is.
    """
    return np.array([[0.0], [1.0]]) if classes == 2 else helmert(classes).T


def fit_logistic(
    features: Features,
    folds: Folds,
    number: int,
    effort: Effort,
    compared: bool,
    c: float,
    sets: Sequence[HeldOut],
) -> list[Probe]:
    """A probe of the features' truth `number` for each training set.

    Inner sets are fitted roughly, unless this `c` is `compared` with others: stopping early would
    pass for a smaller one.
    Every training set must have every label, 0 to K−1.
    """
    by_fold = folds.class_counts(features.truths[number])
    classes = by_fold.shape[1]
    basis = _basis(classes)
    shape = classes - 1, features.width + 1  # of a point: each output's weights, then its bias
    # The Hessian is about curvature·ZᵀZ + I/C. With few rows for each feature the classes come
    # apart, and the loss ends up far flatter than it starts.
    flatness = 1e-4 if few_rows(features.rows, features.width) else 5e-4
    curvature = min(flatness * max(2, features.rows / features.width), 1 / max(4, classes))
    survey = surveyor(features, folds, 1 / (c * curvature), effort.rank)
    # With many classes, one more output costs less than taking each row through the basis.
    by_class = classes**2 > max(features.width, FEW_CLASSES**2)
    of_weights, of_rows = (basis, None) if by_class else (np.eye(classes - 1), basis)

    def fit_team(team: Sequence[HeldOut]) -> list[Probe]:
        scalers, whiteners = zip(*survey(team), strict=True)
        trains = np.array([trained_on(held_out, folds.count) for held_out in team])
        counts = trains @ by_fold
        balance = np.array([_balance(count, basis, features.width) for count in counts])

        def evaluate(
            fits: list[int], points: np.ndarray
        ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            loss, own = _LogLoss(number, of_rows, trains[fits]), [scalers[fit] for fit in fits]
            outputs = of_weights @ points.reshape(-1, *shape)
            values, by_outputs = _objective(features, loss, own, outputs, c)
            gradients = of_weights.T @ by_outputs
            slopes = gradients[..., :-1].astype(np.float32)
            whitened = gradients / features.rows
            whitened[..., :-1] = [
                whiteners[fit](own) for fit, own in zip(fits, slopes, strict=True)
            ]
            steered = balance[fits] @ whitened
            return values, gradients.reshape(points.shape), steered.reshape(points.shape)

        searches = [
            _search(count, basis, features.width, rough=len(held_out) > 1 and not compared)
            for held_out, count in zip(team, counts, strict=True)
        ]
        probes = []
        for scaler, (point, converged) in zip(
            scalers, in_lockstep(searches, evaluate), strict=True
        ):
            fit = point.reshape(shape) if classes == 2 else basis @ point.reshape(shape)
            probes.append(Probe(scaler, fit[:, :-1], fit[:, -1], 1 / c, converged, classifies=True))
        return probes

    return features.in_teams(fit_team, sets, effort.team)


def _search(counts: np.ndarray, basis: np.ndarray, width: int, rough: bool) -> Search:
    """One that starts from the best fit that ignores the features."""
    bias = np.log(counts / counts[0]) @ basis
    start = np.column_stack([np.zeros((len(bias), width)), bias]).ravel()
    if rough:
        return search(start, ROUGH * counts.sum(), np.inf)
    tolerance = min(TOLERANCE * len(counts) * counts.min(), LOOSEST)
    return search(start, tolerance, STEEPEST * counts.sum())


def _balance(counts: np.ndarray, basis: np.ndarray, width: int) -> np.ndarray:
    """The inverse curvature between outputs at the start, where a rare class has very little."""
    padded = counts + width / 4  # a class with very few rows is held by the penalty instead
    shares = padded / padded.sum()
    return np.linalg.inv(basis.T @ (np.diag(shares) - np.outer(shares, shares)) @ basis)


@dataclass(frozen=True)
class _LogLoss:
    """The losses of several fits, which one pass evaluates together."""

    number: int
    basis: np.ndarray | None  # None where the outputs are the classes' own
    trains: np.ndarray  # (fit, fold)

    def __call__(self, slopes: np.ndarray, bias: np.ndarray, lane: Lane) -> list[Tensor]:
        """By fit, in one tensor: the loss, and its gradient by the bias and by the slopes."""
        device, xp = lane.device, lane.device.xp
        fits, outputs, width = slopes.shape
        given = slopes.reshape(-1, width), bias[..., None]
        vectors, offsets = (device.put(array.astype(np.float32)) for array in given)
        basis = None if self.basis is None else device.put(self.basis.astype(np.float32))
        loss, by_bias = device.zeros(fits), device.zeros((fits, outputs))
        by_slopes = device.zeros((fits, outputs * width))
        for part, values in lane:
            logits = device.project(vectors, values).reshape(fits, outputs, -1)
            logits += offsets
            logits = logits if basis is None else basis @ logits  # (fit, class, row)
            logits -= xp.amax(logits, axis=1, keepdims=True)
            labels, rows = device.put(part.truths[self.number]), device.put(np.arange(len(values)))
            training = device.put(self.trains[:, part.fold].astype(np.float32))
            true_logits = logits[:, labels, rows]
            shares = xp.exp(logits, out=logits)
            total = shares.sum(axis=1)
            loss += ((xp.log(total) - true_logits) * training).sum(axis=1, dtype=xp.float64)
            shares *= (training / total)[:, None]
            shares[:, labels, rows] -= training
            residuals = (shares if basis is None else basis.T @ shares).reshape(fits * outputs, -1)
            by_slopes += device.combine(residuals, values).reshape(fits, -1)
            by_bias += residuals.sum(axis=1).reshape(fits, -1)
        return [xp.concatenate([loss[:, None], by_bias, by_slopes], axis=1)]


def _objective(
    features: Features, loss: _LogLoss, scalers: Sequence[Scaler], points: np.ndarray, c: float
) -> tuple[np.ndarray, np.ndarray]:
    """Values (fit,) and gradients, for points (fit, output, feature + 1)."""
    means = np.array([scaler.mean for scaler in scalers])[:, None] - features.origin
    inverse_scales = np.array([scaler.inverse_scale for scaler in scalers])[:, None]
    weights = points[..., :-1]
    slopes = weights * inverse_scales
    bias = points[..., -1] - np.vecdot(slopes, means)
    (totals,) = features.total(partial(loss, slopes, bias))
    losses, by_bias, by_slopes = np.hsplit(features.device.host(totals), [1, 1 + bias.shape[1]])
    by_slopes = by_slopes.reshape(slopes.shape)
    by_weights = (by_slopes - by_bias[..., None] * means) * inverse_scales + weights / c
    values = losses[:, 0] + np.vecdot(weights, weights).sum(axis=1) / (2 * c)
    return values, np.concatenate([by_weights, by_bias[..., None]], axis=-1)
