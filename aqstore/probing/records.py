"""Predictions become the score records that `--json` prints."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from aqstore.probing.cells import Cell, Outcome
from aqstore.probing.designs import Design, RowSet
from aqstore.probing.metrics import METRICS, Score, score

NOT_CONVERGED = Score(None, reason="the fit did not converge")


def _scores(design: Design, rows: RowSet, predicted: np.ndarray) -> dict[str, Score]:
    return {
        metric.name: score(metric, rows.truth, predicted, rows.folds, rows.pooled)
        for metric in METRICS[design.target.task]
    }


def cell_records(cell: Cell, design: Design, outcome: Outcome | None) -> Iterator[dict[str, Any]]:
    """A record for each metric: on each test set, or without any, from cross-validation."""
    unscored = {metric.name: NOT_CONVERGED for metric in METRICS[design.target.task]}
    scored = [
        (rows, _scores(design, rows, outcome.predictions[number]) if outcome else unscored)
        for number, rows in enumerate([design.train, *design.tests])
    ]
    alpha = float(outcome.probe["penalty"][0]) if outcome and not design.target.classes else None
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
                "alpha": alpha,
            }


def _chance(design: Design, rows: RowSet) -> dict[str, Score]:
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


def target_records(
    design: Design, found: list[dict[str, Any]], select: str, controls: bool
) -> Iterator[dict[str, Any]]:
    """A target's records, with what only the whole sweep can say of them."""
    mine = [record for record in found if record["target"] == design.target.name]
    leading = METRICS[design.target.task][0].name
    # By cross-validation on the training rows: test rows choose nothing, not even this.
    ranked = [r for r in mine if r["metric"] == leading and r["cv_value"] is not None]
    best = {
        (record["site"], record["pool"]): record["layer"]
        for record in sorted(ranked, key=lambda record: (record["cv_value"], -record["layer"]))
    }
    scored = design.tests or [design.train]
    floors = {rows.name: _chance(design, rows) for rows in scored} if controls else {}
    for record in mine:
        record["select"] = None if design.target.classes else select
        record["best"] = best.get((record["site"], record["pool"])) == record["layer"]
        if controls:
            record["chance"] = floors[record["test"]][record["metric"]].value
        yield record
