"""The kinds of probe, and how each is fitted to all the targets of a layer."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from aqstore.probing.features import Features
from aqstore.probing.folds import Folds
from aqstore.probing.footprints import Learner, Method
from aqstore.probing.inner import cross_fit
from aqstore.probing.logistic import fit_logistic
from aqstore.probing.probes import Fitted
from aqstore.probing.ridge import fit_ridge

__all__ = ["Fitted", "fit"]


def fit(
    features: Features, folds: Folds, classifies: Sequence[bool], learner: Learner, method: Method
) -> dict[int, Fitted]:
    """By the number of the features' truth. A target whose fits did not converge is left out."""
    regressed = [number for number, classify in enumerate(classifies) if not classify]
    fitted = fit_ridge(features, folds, regressed, learner, method.ridge)
    # Where none can be judged the first is taken, so that is the one nearest the default.
    grid = sorted(learner.c, key=lambda c: abs(np.log(c)))
    for number in np.flatnonzero(classifies).tolist():
        given = features, folds, number, method.logistic, len(grid) > 1
        candidates = [partial(fit_logistic, *given, c) for c in grid]
        fitted[number] = cross_fit(features, folds, number, True, candidates, learner)
    return {n: each for n, each in fitted.items() if all(p.converged for p in each.probes)}
