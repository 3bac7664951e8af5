"""The null: labels shuffled in a way that keeps the groups' structure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np

from aqstore.probing.features import Features
from aqstore.probing.folds import Folds
from aqstore.probing.footprints import Effort
from aqstore.probing.matrix_free import iterated_paths
from aqstore.probing.moments import direct_paths
from aqstore.probing.scales import Regressed

MOST_SETS = 5  # more folds are held out in bundles
MOST_COLUMNS = 512  # in a batch, whose moments are squares of them too
TIE = 1e-9


def shuffled(
    truth: np.ndarray, groups: np.ndarray, strata: np.ndarray, count: int, seed: int
) -> np.ndarray:
    """Labels (1 + count, row), of which the first are the true ones.

    Groups with one label swap it with others of their stratum. The rest shuffle their own.
    """
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    mixed = np.bincount(group, truth != truth[first][group]) > 0
    # What is shuffled is a row of a mixed group, or a whole other group, each within its pot.
    row = np.where(mixed[group], np.arange(len(truth)), first[group])
    units, unit = np.unique(row, return_inverse=True)
    pots = np.where(mixed[group], group, len(first) + strata)[units]
    order, random = np.argsort(pots, kind="stable"), np.random.default_rng(seed)

    compact = np.min_scalar_type(truth.max()) if truth.dtype.kind in "iu" else np.float32
    labels = np.empty((1 + count, len(truth)), compact)
    labels[0] = truth if truth.dtype.kind in "iu" else truth - truth.mean()
    own, swapped = labels[0][units], np.empty(len(units), compact)
    for labelling in labels[1:]:
        swapped[order] = own[np.argsort(pots + random.random(len(pots)))]
        labelling[:] = swapped[unit]
    return labels


def barely_shuffled(labels: np.ndarray, classifies: bool) -> bool:
    """Whether shuffles move the labels under half as far as shuffling all the rows would."""
    true, some = labels[0], labels[1:21]
    if classifies:
        return 2 * np.mean(some != true) < 1 - np.sum((np.bincount(true) / len(true)) ** 2)
    return np.mean((some - true) ** 2) < true.var()


@dataclass(frozen=True)
class Null:
    """A target's `shuffled` labels, which ridge takes `batch` columns at a time."""

    labels: np.ndarray
    columns: int  # for each labelling: one, or an indicator for each of three classes or more
    penalties: Sequence[float]
    batch: int

    @classmethod
    def of(
        cls, labels: np.ndarray, classes: int, grid: Sequence[float], width: int, room: int
    ) -> "Null":
        """With three of the `grid`'s penalties, and batches that take about `room` bytes."""
        penalties = sorted({grid[len(grid) // 3], grid[2 * len(grid) // 3], grid[-1]})
        columns = classes if classes > 2 else 1
        most = min(max(1, room // (labels.shape[1] + 400 * width)), MOST_COLUMNS)
        total = len(labels) * columns
        return cls(labels, columns, penalties, ceil(total / ceil(total / most)))

    def solutions(self, folds: int) -> int:
        """As a `Shape` counts them. It allows for a fit for each fold, and few are kept here."""
        return ceil(self.batch * len(self.penalties) * min(1, (MOST_SETS + 7) / (folds + 7)))

    def statistics(
        self, features_for: Callable[[Sequence[np.ndarray]], Features], folds: Folds, effort: Effort
    ) -> np.ndarray:
        """For each labelling, ridge's cross-validated R² at its best penalty.

        Classes are regressed as indicators. All labellings then share one factorisation, where
        logistic regression would start anew for each.
        """
        penalties, each, count = self.penalties, self.columns, min(folds.count, MOST_SETS)
        sets = [frozenset(range(start, folds.count, count)) for start in range(count)]
        errors, spreads, total = [], [], len(self.labels) * each
        for start in range(0, total, self.batch):
            columns = [self._column(*divmod(n, each)) for n in range(total)[start:][: self.batch]]
            regressed = Regressed(
                range(len(columns)), [column.mean(dtype=float) for column in columns]
            )
            given = features_for(columns), folds, regressed, penalties, sets
            paths = iterated_paths(*given, effort) if effort.rank else direct_paths(*given)
            errors.append(sum(error for path in paths for error in path.errors.values()))
            spreads += [len(column) * column.var(dtype=float) for column in columns]
        unexplained = np.hstack(errors).reshape(len(penalties), -1, each).sum(axis=2)
        return 1 - unexplained.min(axis=0) / np.reshape(spreads, (-1, each)).sum(axis=1)

    def _column(self, labelling: int, label: int) -> np.ndarray:
        return self.labels[labelling] == label if self.columns > 1 else self.labels[labelling]


def of_fixed(labels: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """For each labelling of a test set, which no probe learnt from: the predictions' correlation
    with it, or the mean probability that they give to its classes."""
    if predicted.ndim == 2:
        chances, rows = np.exp(predicted), np.arange(len(predicted))
        return np.array([chances[rows, labelling].mean() for labelling in labels])
    centred = predicted - predicted.mean()
    scale = len(centred) * centred.std()
    return np.array([centred @ own / (scale * own.std(dtype=float) or 1) for own in labels])


def p_values(statistics: np.ndarray) -> list[list[float]]:
    """From (cell, labelling): each cell's p, and its p against each labelling's best cell."""
    true, best = statistics[:, :1] - TIE, statistics.max(axis=0)
    return np.column_stack(
        [(statistics >= true).mean(axis=1), (best >= true).mean(axis=1)]
    ).tolist()
