"""Exact ridge regression, with the penalty chosen by cross-validation.

Minimises ‖y − Zw − b‖² + α‖w‖², where Z is z-scored on the training rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aqstore.probing.features import Features
from aqstore.probing.folds import Folds
from aqstore.probing.moments import summarise
from aqstore.probing.probes import Probe

PENALTIES = (0.01, 0.1, 1, 10, 100, 500, 1000, 2000, 5000)
HIGHER_PENALTIES = (1e4, 1e5, 1e6)
MOST_INNER_FOLDS = 50  # beyond this, leaving out every pair of folds is out of reach

HeldOut = frozenset[int]


def default_penalties(rows: int, width: int) -> tuple[float, ...]:
    return PENALTIES + (HIGHER_PENALTIES if rows > 2000 or width > 1024 else ())


@dataclass(frozen=True)
class _Path:
    """One training set's errors on each fold it held out, by (penalty, target), and its fits."""

    errors: dict[int, np.ndarray]
    fits: tuple  # scaler, weights (penalty, target, feature) and bias; empty for an inner set


def fit_ridge(
    features: Features, folds: Folds, targets: np.ndarray, penalties: Sequence[float], nested: bool
) -> list[list[Probe]]:
    """For each column of `targets`, a probe for each of `folds.held_out`, from one pass."""
    offsets = targets.mean(axis=0)
    summary = summarise(features, folds, targets - offsets)

    def path(held_out: HeldOut) -> _Path:
        system = summary.system(held_out)
        weights = system.ridge(penalties)
        affine = system.scaler.affine(weights, system.target_means, features.origin)
        errors = {fold: summary.squared_errors(fold, *affine) for fold in held_out}
        fits = system.scaler, weights, system.target_means + offsets
        return _Path(errors, fits if len(held_out) <= 1 else ())

    trials = {
        outer: _trials(outer if nested else frozenset(), folds.count) if len(penalties) > 1 else {}
        for outer in folds.held_out
    }
    needed = list(
        dict.fromkeys([*trials, *(held for by in trials.values() for held in by.values())])
    )
    paths = dict(zip(needed, features.workers.map(path, needed), strict=True))
    importance = _importance(folds, targets)

    def chosen(outer: HeldOut, target: int) -> Probe:
        best = 0
        if judged := trials[outer]:
            errors = np.array(
                [paths[held].errors[fold][:, target] for fold, held in judged.items()]
            )
            weights = importance[list(judged), target]
            best = int(np.argmin(weights @ errors if weights.any() else errors.sum(axis=0)))
        scaler, by_penalty, bias = paths[outer].fits
        return Probe(scaler, by_penalty[best, [target]], bias[[target]], penalties[best])

    return [[chosen(outer, target) for outer in folds.held_out] for target in range(len(offsets))]


def _trials(outer: HeldOut, count: int) -> dict[int, HeldOut]:
    """To choose a penalty without `outer`: each other fold, and what its fit holds out."""
    others = [fold for fold in range(count) if fold not in outer]
    step = 5 if outer and len(others) > MOST_INNER_FOLDS else len(others)
    bundles = [outer | frozenset(others[start::step]) for start in range(step)]
    return {fold: bundles[place % step] for place, fold in enumerate(others)}


def _importance(folds: Folds, targets: np.ndarray) -> np.ndarray:
    """Weights (fold, target) under which the least squared error is the best reported R²."""
    if folds.pooled:
        return np.ones((folds.count, targets.shape[1]))
    by_fold = [targets[folds.of_row == fold] for fold in range(folds.count)]
    varies = np.array([np.ptp(values, axis=0) > 0 for values in by_fold])
    totals = np.array([len(values) * values.var(axis=0) for values in by_fold])
    return varies / np.where(varies, totals, 1)
