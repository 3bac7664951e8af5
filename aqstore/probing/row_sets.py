"""Rows that are scored together: the training rows, a test set, or a part of either."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from aqstore.probing.controls.bootstrap import Draws
from aqstore.probing.metrics import METRICS, Metric, Score, score
from aqstore.store.reader import Store


@dataclass(frozen=True)
class RowSet:
    """Each row has the fold whose probe predicts it, or −1 for the final probe."""

    name: str | None  # None for the training rows
    store: Store
    task: str
    truth: np.ndarray
    groups: np.ndarray
    fold_of_row: np.ndarray
    pooled: bool
    unlabelled: int = 0
    repeated: int = 0
    unmatched: Sequence[str] = ()  # group columns that mean nothing in the other store
    by: pd.Series | None = None  # the column that breaks its scores down

    @cached_property
    def folds(self) -> list[np.ndarray]:
        """The rows that each probe predicts."""
        order = np.argsort(self.fold_of_row, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(self.fold_of_row[order])) + 1)

    @cached_property
    def draws(self) -> Draws:
        return Draws.of(self.groups, self.fold_of_row)

    @cached_property
    def parts(self) -> list[tuple[np.ndarray, "RowSet"]]:
        """For each value of `by`: its rows' places, and those rows, named after it."""
        return (
            []
            if self.by is None
            else [(places, self._part(name, places)) for name, places in levels(self.by).items()]
        )

    def _part(self, name: str, places: np.ndarray) -> "RowSet":
        # Pooled, since a fold may have only a row or two of it.
        return replace(
            self,
            name=name,
            store=self.store.at(self.store.positions[places]),
            truth=self.truth[places],
            groups=self.groups[places],
            fold_of_row=self.fold_of_row[places],
            pooled=True,
            by=None,
        )

    def scores(self, predicted: np.ndarray) -> dict[str, Score]:
        return {metric.name: self.score(metric, predicted) for metric in METRICS[self.task]}

    def score(self, metric: Metric, predicted: np.ndarray) -> Score:
        return score(metric, self.truth, predicted, self.folds, self.pooled)

    def drawn(self, metric: Metric, predicted: np.ndarray) -> np.ndarray:
        """The score in each of the bootstrap's draws, which are the same for any prediction."""
        return self.draws.scores(metric, self.truth, predicted, self.folds, self.pooled)

    def contested(self, metric: Metric, predicted: np.ndarray) -> np.ndarray:
        """The same, for telling whether one prediction is ahead of another, or of chance."""
        if self.is_unsteady(metric):
            return self.draws.steady_r2(self.truth, predicted, self.folds)
        return self.drawn(metric, predicted)

    def is_unsteady(self, metric: Metric) -> bool:
        """Whether its draws divide by each fold's own variance."""
        return metric.name == "r2" and not self.pooled


def levels(cells: pd.Series) -> dict[str, np.ndarray]:
    """The places of each value of a column, in sorted order. Missing values have none."""
    codes, values = pd.factorize(cells.convert_dtypes(), sort=True)
    return {str(value): np.flatnonzero(codes == code) for code, value in enumerate(values)}
