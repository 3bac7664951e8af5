"""Logistic regression, binary and multinomial, on scikit-learn's objective.

Minimises Σ log-loss + ‖W‖²/(2C) with a free intercept, on features z-scored on the training rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import helmert

from aqstore.probing import linalg
from aqstore.probing.features import Features, Lane
from aqstore.probing.folds import Folds
from aqstore.probing.lbfgs import Search, in_lockstep, search
from aqstore.probing.probes import Probe, Scaler
from aqstore.probing.whitening import survey

C = 1.0
TOLERANCE = 1e-6  # of the objective, for each row, were every class as rare as the rarest
STEEPEST = 1e-4  # of the gradient, for each row: scikit-learn's own test
TEAM = 12  # the most fits that share a pass


def _basis(classes: int) -> np.ndarray:
    """(class, output): K classes need K − 1 outputs, and so the passes compute no more.

    With two, the output is the second's logit. With more, the optimal weights sum to zero over the
    classes, and an orthonormal basis of such weights leaves the penalty as it is.
    """
    return np.array([[0.0], [1.0]]) if classes == 2 else helmert(classes).T


def fit_logistic(features: Features, folds: Folds, labels: np.ndarray) -> list[Probe]:
    """A probe for each of `folds.held_out`. Every training set must have every label, 0 to K−1."""
    by_fold = folds.class_counts(labels)
    classes = by_fold.shape[1]
    basis = _basis(classes)
    shape = classes - 1, features.width + 1  # of a point: each output's weights, then its bias
    # The Hessian is about curvature·ZᵀZ + I/C. With few rows for each feature the classes come
    # apart, and the loss ends up far flatter than it starts.
    curvature = min(5e-4 * max(2, features.rows / features.width), 1 / max(4, classes))
    scales, whiten = survey(features, folds, 1 / (C * curvature))

    def fit_team(team: Sequence[frozenset[int]]) -> list[Probe]:
        scalers = [scales.scaler(held_out) for held_out in team]
        counts = [np.delete(by_fold, list(held_out), axis=0).sum(axis=0) for held_out in team]
        balance = np.array([_balance(count, basis, features.width) for count in counts])

        def evaluate(
            fits: list[int], points: np.ndarray
        ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            held_out, own_scalers = [team[fit] for fit in fits], [scalers[fit] for fit in fits]
            loss = _Loss(folds, labels, basis.astype(np.float32), held_out, own_scalers)
            values, gradients = loss.objective(features, points.reshape(-1, *shape))
            slopes = gradients[..., :-1].astype(np.float32)
            whitened = gradients / features.rows
            whitened[..., :-1] = whiten(slopes.reshape(-1, features.width)).reshape(slopes.shape)
            steered = balance[fits] @ whitened
            return values, gradients.reshape(points.shape), steered.reshape(points.shape)

        searches = [_search(count, basis, features.width) for count in counts]
        probes = []
        for scaler, (point, converged) in zip(
            scalers, in_lockstep(searches, evaluate), strict=True
        ):
            fit = point.reshape(shape) if classes == 2 else basis @ point.reshape(shape)
            probes.append(Probe(scaler, fit[:, :-1], fit[:, -1], 1 / C, converged))
        return probes

    return features.in_teams(fit_team, folds.held_out, TEAM)


def _search(counts: np.ndarray, basis: np.ndarray, width: int) -> Search:
    """One that starts from the best fit that ignores the features."""
    bias = np.log(counts / counts[0]) @ basis
    start = np.column_stack([np.zeros((len(bias), width)), bias]).ravel()
    return search(start, TOLERANCE * len(counts) * counts.min(), STEEPEST * counts.sum())


def _balance(counts: np.ndarray, basis: np.ndarray, width: int) -> np.ndarray:
    """The inverse curvature between outputs at the start, where a rare class has very little."""
    padded = counts + width / 4  # a class with very few rows is held by the penalty instead
    shares = padded / padded.sum()
    return np.linalg.inv(basis.T @ (np.diag(shares) - np.outer(shares, shares)) @ basis)


@dataclass(frozen=True)
class _Loss:
    """The objectives of several training sets, which one pass evaluates together."""

    folds: Folds
    labels: np.ndarray
    basis: np.ndarray
    held_out: Sequence[frozenset[int]]
    scalers: Sequence[Scaler]

    def objective(self, features: Features, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Values (fit,) and gradients, for points (fit, output, feature + 1)."""
        means = np.array([scaler.mean for scaler in self.scalers])[:, None] - features.origin
        inverse_scales = np.array([scaler.inverse_scale for scaler in self.scalers])[:, None]
        weights = points[..., :-1]
        slopes = weights * inverse_scales
        bias = points[..., -1] - np.vecdot(slopes, means)
        affine = slopes.astype(np.float32), bias.astype(np.float32)
        losses, by_slopes, by_bias = features.total(lambda lane: self._log_loss(lane, *affine))
        by_weights = (by_slopes - by_bias[..., None] * means) * inverse_scales + weights / C
        values = losses + np.vecdot(weights, weights).sum(axis=1) / (2 * C)
        return values, np.concatenate([by_weights, by_bias[..., None]], axis=-1)

    def _log_loss(self, lane: Lane, slopes: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each fit's loss on its training rows in a lane, and its gradient by slopes and bias."""
        fits, outputs, width = slopes.shape
        held_out = np.array([[min(folds, default=-1)] for folds in self.held_out])
        loss, by_slopes, by_bias = np.zeros(fits), np.zeros(slopes.shape), np.zeros(bias.shape)
        for rows, values in lane:
            logits = linalg.project(slopes.reshape(-1, width), values).reshape(fits, outputs, -1)
            logits = self.basis @ (logits + bias[..., None])  # (fit, class, row)
            logits -= logits.max(axis=1, keepdims=True)
            truth = np.s_[:, self.labels[rows], np.arange(len(values))]
            training = (self.folds.of_row[rows] != held_out).astype(np.float32)
            true_logits = logits[truth]
            shares = np.exp(logits, out=logits)
            total = shares.sum(axis=1)
            loss += ((np.log(total) - true_logits) * training).sum(axis=1, dtype=np.float64)
            shares *= (training / total)[:, None]
            shares[truth] -= training
            residuals = (self.basis.T @ shares).reshape(fits * outputs, -1)
            by_slopes += linalg.combine(residuals, values).reshape(slopes.shape)
            by_bias += residuals.sum(axis=1).reshape(bias.shape)
        return loss, by_slopes, by_bias
