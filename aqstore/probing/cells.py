"""One cell of the sweep: a layer of one site and pool, probed for each target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import log_softmax

from aqstore.probing.designs import Design, RowSet
from aqstore.probing.features import Features, Resources
from aqstore.probing.logistic import fit_logistic
from aqstore.probing.metrics import METRICS, Score, score
from aqstore.probing.probes import Probe, outputs
from aqstore.probing.ridge import default_penalties, fit_ridge
from aqstore.store.manifest import Array

NOT_CONVERGED = Score(None, reason="the fit did not converge")


@dataclass(frozen=True)
class Cell:
    """`designs` share their training rows and folds, and so their reads and moments."""

    array: Array
    layer: int
    designs: Sequence[Design]


@dataclass(frozen=True)
class Outcome:
    """A design's result in a cell. `predictions` are for its training rows, then each test set."""

    design: Design
    probes: list[Probe]
    predictions: list[np.ndarray]

    @property
    def converged(self) -> bool:
        return all(probe.converged for probe in self.probes)


def solve(
    cell: Cell, penalties: Sequence[float] | None, nested: bool, resources: Resources
) -> Iterator[Outcome]:
    train, folds = cell.designs[0].train.store, cell.designs[0].folds
    features = Features.of(train, cell.array, cell.layer, resources)
    regressed = [design.target.values for design in cell.designs if not design.target.classes]
    penalties = penalties or default_penalties(len(train), cell.array.width)
    ridges = (
        fit_ridge(features, folds, np.array(regressed).T, penalties, nested) if regressed else []
    )

    for design in cell.designs:
        if design.target.classes:
            probes = fit_logistic(features, folds, design.target.values)
        else:
            probes = ridges.pop(0)
        found = [outputs(features, probes, folds.of_row)]
        for test in design.tests:
            (array,) = test.store.arrays(cell.array.site, cell.array.pool)
            unseen = Features.of(test.store, array, cell.layer, replace(resources, keep=False))
            found.append(outputs(unseen, probes, test.fold_of_row))
        yield Outcome(design, probes, [_predictions(design, values) for values in found])


def _predictions(design: Design, values: np.ndarray) -> np.ndarray:
    if not design.target.classes:
        return values[:, 0]
    binary = values.shape[1] == 1
    return log_softmax(
        np.column_stack([np.zeros(len(values)), values]) if binary else values, axis=1
    )


def _scores(design: Design, rows: RowSet, predicted: np.ndarray) -> dict[str, Score]:
    return {
        metric.name: score(metric, rows.truth, predicted, rows.folds, rows.pooled)
        for metric in METRICS[design.target.task]
    }


def records(cell: Cell, outcome: Outcome) -> Iterator[dict[str, Any]]:
    """A record for each metric: on each test set, or without any, from cross-validation."""
    design = outcome.design
    scored = [
        (rows, _scores(design, rows, predicted))
        for rows, predicted in zip([design.train, *design.tests], outcome.predictions, strict=True)
    ]
    if not outcome.converged:
        scored = [(rows, dict.fromkeys(scores, NOT_CONVERGED)) for rows, scores in scored]
    cross_validated = scored[0][1]
    for rows, scores in scored[1:] or scored:
        for metric, result in scores.items():
            yield {
                "target": design.target.name,
                "site": cell.array.site,
                "pool": cell.array.pool,
                "layer": cell.layer,
                "metric": metric,
                "value": result.value,
                "std": result.std,
                "reason": result.reason,
                "test": rows.name,
                "cv_value": cross_validated[metric].value,
                "rows": len(rows.store),
                "task": design.target.task,
                "alpha": None if design.target.classes else float(outcome.probes[-1].penalty),
            }


def chance(design: Design, rows: RowSet) -> dict[str, Score]:
    """The scores of probes that see no activations: their training rows' mean or class shares."""
    target, folds = design.target, design.folds
    if target.classes:
        by_fold = folds.class_counts(target.values)
    else:
        by_fold = np.column_stack([np.bincount(folds.of_row, w) for w in (target.values, None)])
    # A last row that holds nothing out serves the final probe, which is fold −1.
    training = by_fold.sum(axis=0) - np.vstack([by_fold, np.zeros_like(by_fold[0])])
    guesses = np.log(training) if target.classes else training[:, 0] / training[:, 1]
    return _scores(design, rows, guesses[rows.fold_of_row])
