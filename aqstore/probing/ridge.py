"""Exact ridge regression, with the penalty chosen by cross-validation.

Minimises ‖y − Zw − b‖² + α‖w‖², where Z is z-scored on the training rows.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np

from aqstore.probing.features import Features
from aqstore.probing.folds import Folds, HeldOut
from aqstore.probing.footprints import Effort, Learner
from aqstore.probing.inner import Trials, Yardstick, paired_trials, sets_of
from aqstore.probing.matrix_free import iterated_paths
from aqstore.probing.moments import direct_paths
from aqstore.probing.probes import Fitted, Probe
from aqstore.probing.scales import Regressed
from aqstore.probing.systems import Fit

PENALTIES = (0.01, 0.1, 1, 10, 100, 500, 1000, 2000, 5000)
HIGHER_PENALTIES = (1e4, 1e5, 1e6)
MOST_INNER_FOLDS = 50  # beyond this, leaving out every pair of folds is out of reach


def default_penalties(rows: int, width: int) -> tuple[float, ...]:
    return PENALTIES + (HIGHER_PENALTIES if rows > 2000 or width > 1024 else ())


def fit_ridge(
    features: Features, folds: Folds, numbers: Sequence[int], learner: Learner, effort: Effort
) -> dict[int, Fitted]:
    """For each of these of the features' truths."""
    if not numbers:
        return {}
    regressed = Regressed(numbers, [features.truths[number].mean() for number in numbers])
    penalties, chooses = learner.alphas, len(learner.alphas) > 1
    trials = {
        outer: _trials(outer if learner.nested else frozenset(), folds.count) if chooses else {}
        for outer in folds.held_out
    }
    inner: list[Trials] = []
    if learner.ranked:
        solved = chooses and learner.nested
        inner = list(trials.values())[:-1] if solved else paired_trials(folds.count)
    sets = list(dict.fromkeys([*trials, *sets_of([*trials.values(), *inner])]))
    given = features, folds, regressed, penalties, sets
    found = iterated_paths(*given, effort) if effort.rank else direct_paths(*given)
    paths = dict(zip(sets, found, strict=True))

    def fitted(target: int) -> Fitted:
        yardstick = Yardstick.of(features.truths[numbers[target]], folds, classifies=False)

        def errors(judged: Trials) -> np.ndarray:
            by_fold = [paths[held].errors[fold][:, target] for fold, held in judged.items()]
            return np.reshape(by_fold, (-1, len(penalties)))

        def chosen(outer: HeldOut) -> Probe:
            best, known = yardstick.choose(list(trials[outer]), errors(trials[outer]))
            fit = cast(Fit, paths[outer].fit)
            coef, bias = fit.weights[best, [target]], fit.target_means + regressed.offsets
            converged = known and bool(np.isfinite(coef).all())
            return Probe(fit.scaler, coef, bias[[target]], penalties[best], converged)

        merits = [yardstick.merit(list(each), *[errors(each)] * 2) for each in inner]
        return Fitted(list(map(chosen, folds.held_out)), np.array(merits) if merits else None)

    return {number: fitted(target) for target, number in enumerate(numbers)}


def _trials(outer: HeldOut, count: int) -> Trials:
    """To choose a penalty without `outer`: each other fold, and what its fit holds out."""
    others = [fold for fold in range(count) if fold not in outer]
    step = 5 if outer and len(others) > MOST_INNER_FOLDS else len(others)
    bundles = [outer | frozenset(others[start::step]) for start in range(step)]
    return {fold: bundles[place % step] for place, fold in enumerate(others)}
