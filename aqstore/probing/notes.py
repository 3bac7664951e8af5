"""What is kept of a finished cell, for one design, once its predictions are let go."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from aqstore.probing.cells import Cell, Outcome
from aqstore.probing.controls.bootstrap import Interval
from aqstore.probing.controls.permutations import of_fixed
from aqstore.probing.designs import Design
from aqstore.probing.frames import Record
from aqstore.probing.metrics import METRICS, Score

NOT_CONVERGED = Score(None, reason="the fit did not converge")
CELL = ("site", "pool", "layer", "head")


@dataclass(frozen=True)
class Note:
    """`nulls` has, for each scored set of rows, the statistic under each labelling."""

    records: list[Record]
    solved: bool = False
    cv_value: float | None = None  # what chooses layers, so that test rows choose nothing
    merits: list[float] | None = None
    nulls: list[list[float]] = field(default_factory=list)

    @property
    def cell(self) -> dict[str, Any]:
        return {axis: self.records[0][axis] for axis in CELL}

    @classmethod
    def of(cls, cell: Cell, design: Design, outcome: Outcome | None, intervals: bool) -> "Note":
        records = list(_records(cell, design, outcome, intervals))
        if not outcome:
            return cls(records)
        nulls = [] if outcome.null is None else [outcome.null]
        if design.tests:
            nulls = list(map(of_fixed, design.shuffles, outcome.predictions[1:]))
        merits = None if outcome.merits is None else outcome.merits.tolist()
        cv_value = {own["metric"]: own["cv_value"] for own in records}[design.ranked_by]
        return cls(records, True, cv_value, merits, [null.tolist() for null in nulls])


def _records(
    cell: Cell, design: Design, outcome: Outcome | None, intervals: bool
) -> Iterator[Record]:
    """A record for each metric: on each test set, or without any, from cross-validation."""
    penalty = float(outcome.probe["penalty"][0]) if outcome else np.nan
    linear, classifies = cell.learner.kind == "linear" and outcome, bool(design.target.classes)
    select = "nested" if cell.learner.nested else "same-folds"
    chooses = cell.learner.kind == "linear" and (not classifies or len(cell.learner.c) > 1)
    metrics = METRICS[design.target.task]
    predictions = outcome.predictions if outcome else []
    cross_validated = design.train.scores(predictions[0]) if outcome else {}
    for (number, rows), metric in product(enumerate(design.scored, bool(design.tests)), metrics):
        in_training = cross_validated.get(metric.name, NOT_CONVERGED)
        result = rows.score(metric, predictions[number]) if number and outcome else in_training
        record = {
            "target": design.target.name,
            "site": cell.array.site,
            "pool": cell.array.pool,
            "layer": cell.layer,
            "head": cell.head,
            "metric": metric.name,
            "value": result.value,
            "std": result.std,
            "reason": result.reason,
            "test": rows.name,
            "cv_value": in_training.value,
            "rows": len(rows.store),
            "task": design.target.task,
            "probe": cell.learner.kind,
            "alpha": penalty if linear and not classifies else None,
            "c": 1 / penalty if linear and classifies else None,
            "select": select if chooses else None,
        }
        if intervals:
            interval: Interval = None, None
            if result.value is not None:
                drawn = rows.drawn(metric, predictions[number])
                interval = rows.draws.interval(result.value, drawn)
            record["ci_low"], record["ci_high"] = interval
        if rows.by is not None:
            record["by"] = {
                part.name: part.score(metric, predictions[number][places]).value
                if outcome
                else None
                for places, part in rows.parts
            }
        yield record
