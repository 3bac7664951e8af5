"""The kinds of probe, and how each is fitted to all the targets of a layer."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from aqstore.probing.features import Features
from aqstore.probing.folds import Folds
from aqstore.probing.footprints import Learner, Method
from aqstore.probing.inner import cross_fit
from aqstore.probing.logistic import fit_logistic
from aqstore.probing.means import fit_means
from aqstore.probing.mlp import fit_mlp
from aqstore.probing.probes import Fitted
from aqstore.probing.ridge import fit_ridge


def fit(
    features: Features, folds: Folds, classifies: Sequence[bool], learner: Learner, method: Method
) -> dict[int, Fitted]:
    """By the number of the features' truth. A target whose fits did not converge is left out."""
    regressed = [number for number, classify in enumerate(classifies) if not classify]
    # Where none can be judged the first is taken, so that is the one nearest the default.
    grid = sorted(learner.c, key=lambda c: abs(np.log(c)))

    def alone(number: int) -> Fitted:
        given = features, folds, number, classifies[number]
        if learner.kind == "mlp":
            return fit_mlp(*given, learner, method.other.team)
        if learner.kind == "means":
            return cross_fit(*given, [partial(fit_means, *given, method.other.team)], learner)
        logistic = partial(fit_logistic, features, folds, number, method.logistic, len(grid) > 1)
        return cross_fit(*given, [partial(logistic, c) for c in grid], learner)

    linear = learner.kind == "linear"
    fitted = fit_ridge(features, folds, regressed, learner, method.ridge) if linear else {}
    fitted |= {number: alone(number) for number in range(len(classifies)) if number not in fitted}
    return {n: each for n, each in fitted.items() if all(p.converged for p in each.probes)}
