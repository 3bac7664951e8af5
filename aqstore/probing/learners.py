"""The kinds of probe, and how each is fitted to all the targets of a layer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aqstore.probing.features import Features
from aqstore.probing.folds import Folds
from aqstore.probing.footprints import Learner, Method
from aqstore.probing.logistic import fit_logistic
from aqstore.probing.probes import Probe
from aqstore.probing.ridge import fit_ridge


@dataclass(frozen=True)
class Fitted:
    """A probe for each of `folds.held_out`.

    `merits` has, for each fold, the R² or accuracy that cross-validation on the other folds
    expects of this layer, and so a way to choose among layers that has not seen the fold.
    """

    probes: list[Probe]
    merits: np.ndarray | None = None


def fit(
    features: Features, folds: Folds, classifies: Sequence[bool], learner: Learner, method: Method
) -> dict[int, Fitted]:
    """By the number of the features' truth. A target whose fits did not converge is left out."""
    regressed = [number for number, classify in enumerate(classifies) if not classify]
    probes = fit_ridge(features, folds, regressed, learner.alphas, learner.nested, method.ridge)
    for number in np.flatnonzero(classifies).tolist():
        probes[number] = fit_logistic(features, folds, number, method.logistic)
    return {n: Fitted(fits) for n, fits in probes.items() if all(fit.converged for fit in fits)}
