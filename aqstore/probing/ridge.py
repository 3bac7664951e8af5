"""Exact ridge regression, with the penalty chosen by cross-validation.

Minimises ‖y − Zw − b‖² + α‖w‖², where Z is z-scored on the training rows.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np

from aqstore.probing.features import Features
from aqstore.probing.folds import Folds, HeldOut
from aqstore.probing.footprints import Effort
from aqstore.probing.matrix_free import iterated_paths
from aqstore.probing.moments import direct_paths
from aqstore.probing.probes import Probe
from aqstore.probing.scales import Regressed
from aqstore.probing.systems import Fit

PENALTIES = (0.01, 0.1, 1, 10, 100, 500, 1000, 2000, 5000)
HIGHER_PENALTIES = (1e4, 1e5, 1e6)
MOST_INNER_FOLDS = 50  # beyond this, leaving out every pair of folds is out of reach


def default_penalties(rows: int, width: int) -> tuple[float, ...]:
    return PENALTIES + (HIGHER_PENALTIES if rows > 2000 or width > 1024 else ())


def fit_ridge(
    features: Features,
    folds: Folds,
    numbers: Sequence[int],
    penalties: Sequence[float],
    nested: bool,
    effort: Effort,
) -> dict[int, list[Probe]]:
    """For each of these of the features' truths, a probe for each of `folds.held_out`."""
    if not numbers:
        return {}
    regressed = Regressed(numbers, [features.truths[number].mean() for number in numbers])
    trials = {
        outer: _trials(outer if nested else frozenset(), folds.count) if len(penalties) > 1 else {}
        for outer in folds.held_out
    }
    sets = list(dict.fromkeys([*trials, *(held for by in trials.values() for held in by.values())]))
    given = features, folds, regressed, penalties, sets
    found = iterated_paths(*given, effort) if effort.rank else direct_paths(*given)
    paths = dict(zip(sets, found, strict=True))
    importance = _importance(folds, regressed.centred(features.truths))

    def chosen(outer: HeldOut, target: int) -> Probe:
        totals = np.zeros(1)
        if judged := trials[outer]:
            errors = np.array(
                [paths[held].errors[fold][:, target] for fold, held in judged.items()]
            )
            weights = importance[list(judged), target]
            totals = weights @ errors if weights.any() else errors.sum(axis=0)
        best, fit = int(np.argmin(totals)), cast(Fit, paths[outer].fit)
        coef, bias = fit.weights[best, [target]], fit.target_means + regressed.offsets
        # A penalty that could not be judged might have been the best.
        converged = bool(np.isfinite(totals).all() and np.isfinite(coef).all())
        return Probe(fit.scaler, coef, bias[[target]], penalties[best], converged)

    return {
        number: [chosen(outer, target) for outer in folds.held_out]
        for target, number in enumerate(numbers)
    }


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
