"""Logistic regression, binary and multinomial, on scikit-learn's objective.

Minimises Σ log-loss + ‖W‖²/(2C) with a free intercept, on features z-scored on the training rows.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from aqstore.probing.features import Features, Lane
from aqstore.probing.folds import Folds
from aqstore.probing.lbfgs import minimise
from aqstore.probing.moments import Summary
from aqstore.probing.probes import Probe

C = 1.0
TOLERANCE = 1e-6  # of the objective, for each training row
TEAM = 12  # fits that share a pass; each holds a preconditioner


def all_logits(logits: np.ndarray, axis: int) -> np.ndarray:
    """A logit for every class: with two, the first's is 0 by convention."""
    if logits.shape[axis] > 1:
        return logits
    return np.concatenate([np.zeros_like(logits), logits], axis)


class _Fit:
    """One training set's search. A point is the flattened (output, feature + 1), bias last."""

    def __init__(self, summary: Summary, held_out: frozenset[int], counts: np.ndarray) -> None:
        system = summary.system(held_out)
        self.scaler, self.origin = system.scaler, summary.origin
        self.held_out = min(held_out, default=-1)
        priors = np.log(counts)
        bias = np.diff(priors) if len(counts) == 2 else priors - priors.mean()
        self.shape = len(bias), len(self.origin) + 1
        start = np.zeros(self.shape)
        start[:, -1] = bias

        # The Hessian is about curvature·ZᵀZ + I/C. With few rows a feature the classes come
        # apart, and the loss ends up far flatter than it starts.
        first_curvature = 1 / (4 if len(counts) == 2 else len(counts))
        curvature = min(1e-3 * max(1, system.rows / len(self.origin)), first_curvature)
        whiten, rows, shape = system.whitener(1 / (C * curvature)), system.rows, self.shape

        def precondition(gradient: np.ndarray) -> np.ndarray:
            gradient = gradient.reshape(shape)
            return np.column_stack([whiten(gradient[:, :-1]), gradient[:, -1] / rows]).ravel()

        self.search = minimise(start.ravel(), precondition, 1 / first_curvature, TOLERANCE * rows)
        self.point = next(self.search)
        self.probe: Probe | None = None

    def affine(self) -> tuple[np.ndarray, np.ndarray]:
        point = self.point.reshape(self.shape)
        return self.scaler.affine(point[:, :-1], point[:, -1], self.origin)

    def advance(self, loss: float, by_slopes: np.ndarray, by_bias: np.ndarray) -> None:
        """Take the loss at `affine()` and its gradient there, and move on."""
        weights = self.point.reshape(self.shape)[:, :-1]
        centred = by_slopes - np.outer(by_bias, self.scaler.mean - self.origin)
        gradient = np.column_stack([centred * self.scaler.inverse_scale + weights / C, by_bias])
        try:
            self.point = self.search.send((loss + (weights**2).sum() / (2 * C), gradient.ravel()))
        except StopIteration as stop:
            point, converged = stop.value[0].reshape(self.shape), stop.value[1]
            self.probe = Probe(self.scaler, point[:, :-1], point[:, -1], 1 / C, converged)


def fit_logistic(
    features: Features, summary: Summary, folds: Folds, labels: np.ndarray
) -> list[Probe]:
    """A probe for each of `folds.held_out`. Every training set must have every label, 0 to K−1."""
    counts = folds.class_counts(labels)

    def fit_team(team: Sequence[frozenset[int]]) -> list[Probe]:
        def start(held_out: frozenset[int]) -> _Fit:
            return _Fit(summary, held_out, counts.sum(axis=0) - counts[list(held_out)].sum(axis=0))

        fits = features.pass_workers.map(start, team)
        while active := [fit for fit in fits if fit.probe is None]:
            slopes, bias = (
                np.array(part, np.float32) for part in zip(*map(_Fit.affine, active), strict=True)
            )
            held_out = np.array([fit.held_out for fit in active])
            lanes = features.scan(partial(_loss, slopes, bias, held_out, folds.of_row, labels))
            for fit, *totals in zip(active, *map(sum, zip(*lanes, strict=True)), strict=True):
                fit.advance(*totals)
        return [fit.probe for fit in fits if fit.probe]

    return features.in_teams(fit_team, folds.held_out, TEAM)


def _loss(
    slopes: np.ndarray,
    bias: np.ndarray,
    held_out: np.ndarray,
    fold_of_row: np.ndarray,
    labels: np.ndarray,
    lane: Lane,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each fit's log-loss on its training rows in a lane, and its gradient by slopes and bias."""
    fits, outputs, width = slopes.shape
    loss, by_slopes, by_bias = np.zeros(fits), np.zeros(slopes.shape), np.zeros(bias.shape)
    for rows, values in lane:
        logits = (slopes.reshape(-1, width) @ values.T).reshape(fits, outputs, -1)
        logits = all_logits(logits + bias[..., None], axis=1)  # (fit, class, row)
        logits -= logits.max(axis=1, keepdims=True)
        truth = labels[rows] == np.arange(logits.shape[1])[:, None]
        training = fold_of_row[rows] != held_out[:, None]
        shares = np.exp(logits)
        total = shares.sum(axis=1)
        losses = np.log(total) - (logits * truth).sum(axis=1)
        loss += (losses * training).sum(axis=1, dtype=np.float64)
        residuals = ((shares / total[:, None] - truth) * training[:, None])[:, -outputs:]
        by_slopes += (residuals.reshape(fits * outputs, -1) @ values).reshape(slopes.shape)
        by_bias += residuals.sum(axis=2)
    return loss, by_slopes, by_bias
