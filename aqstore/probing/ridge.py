"""Exact ridge regression, with the penalty chosen by cross-validation.

Minimises ‖y − Zw − b‖² + α‖w‖², where Z is z-scored on the training rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aqstore.probing.folds import Folds
from aqstore.probing.moments import Summary
from aqstore.probing.probes import Probe, Scaler
from aqstore.probing.workers import Workers

PENALTIES = (0.01, 0.1, 1, 10, 100, 500, 1000, 2000, 5000)
HIGHER_PENALTIES = (1e4, 1e5, 1e6)
MOST_INNER_FOLDS = 50  # beyond this, leaving out every pair of folds is out of reach

HeldOut = frozenset[int]


def default_penalties(rows: int, width: int) -> tuple[float, ...]:
    return PENALTIES + (HIGHER_PENALTIES if rows > 2000 or width > 1024 else ())


@dataclass(frozen=True)
class _Path:
    """One training set's fits at every penalty, and their errors on each fold it held out."""

    scaler: Scaler
    weights: np.ndarray
    bias: np.ndarray
    errors: dict[int, np.ndarray]


def fit_ridge(
    summary: Summary,
    folds: Folds,
    targets: np.ndarray,
    penalties: Sequence[float],
    nested: bool,
    workers: Workers,
) -> list[list[Probe]]:
    """For each column of `targets`, a probe for each of `folds.held_out`."""
    offsets = targets.mean(axis=0)  # the summary's targets are centred

    def path(held_out: HeldOut) -> _Path:
        system = summary.system(held_out)
        weights = system.ridge(penalties)
        affine = system.scaler.affine(weights, system.target_means, summary.origin)
        errors = {fold: summary.squared_errors(fold, *affine) for fold in held_out}
        kept = weights if len(held_out) <= 1 else weights[:0].copy()  # inner fits only score
        return _Path(system.scaler, kept, system.target_means + offsets, errors)

    trials = {
        outer: _trials(outer if nested else frozenset(), folds.count) if len(penalties) > 1 else []
        for outer in folds.held_out
    }
    needed = list(dict.fromkeys([*trials, *(held for by in trials.values() for held, _ in by)]))
    paths = dict(zip(needed, workers.map(path, needed), strict=True))
    importance = _importance(folds, targets)

    probes: list[list[Probe]] = [[] for _ in offsets]
    for outer in folds.held_out:
        scored = [(held, fold) for held, judged in trials[outer] for fold in judged]
        errors = np.array([paths[held].errors[fold] for held, fold in scored])
        for target, by_fold in enumerate(probes):
            weights = importance[[fold for _, fold in scored], target]
            losses = (
                (weights if weights.any() else weights + 1) @ errors[..., target] if scored else 0
            )
            best, fit = int(np.argmin(losses)), paths[outer]
            chosen = fit.weights[best, [target]], fit.bias[[target]]
            by_fold.append(Probe(fit.scaler, *chosen, penalties[best]))
    return probes


def _trials(outer: HeldOut, count: int) -> list[tuple[HeldOut, HeldOut]]:
    """The fits that choose a penalty without `outer`: what each holds out, and is judged on."""
    others = [fold for fold in range(count) if fold not in outer]
    bundles = 5 if outer and len(others) > MOST_INNER_FOLDS else len(others)
    judged = (frozenset(others[start::bundles]) for start in range(bundles))
    return [(outer | bundle, bundle) for bundle in judged]


def _importance(folds: Folds, targets: np.ndarray) -> np.ndarray:
    """Weights (fold, target) under which the least squared error is the best reported R²."""
    if folds.pooled:
        return np.ones((folds.count, targets.shape[1]))
    by_fold = [targets[folds.of_row == fold] for fold in range(folds.count)]
    varies = np.array([np.ptp(values, axis=0) > 0 for values in by_fold])
    totals = np.array([len(values) * values.var(axis=0) for values in by_fold])
    return varies / np.where(varies, totals, 1)
