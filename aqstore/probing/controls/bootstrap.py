"""Scores of held-out predictions when whole groups are drawn again, with replacement.

A draw only weights the groups, so each metric is restated on tables by group, and all the draws
are then one matrix product.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from aqstore.probing.metrics import Metric, together

DRAWS = 1000
LEVEL = 0.95
FEWEST_GROUPS = 5
MOST_UNITS = 500  # more groups are drawn in bundles, which are as independent as they are
MOST_RANKS = 1024  # beyond so many rows, near ties count as ties
BLOCK = 50  # draws at once, where each takes a row of ranks

Interval = tuple[float, float] | tuple[None, None]


@dataclass(frozen=True)
class Draws:
    """How often each unit is drawn (draw, unit), and each row's unit. Draw 0 is the rows as is."""

    weights: np.ndarray
    unit: np.ndarray

    @classmethod
    def of(cls, groups: np.ndarray, fold_of_row: np.ndarray) -> "Draws":
        _, first, group = np.unique(groups, return_index=True, return_inverse=True)
        random, units = np.random.default_rng(0), min(len(first), MOST_UNITS)
        # By fold, so that a fold's tables span few units.
        place = np.argsort(np.lexsort((random.permutation(len(first)), fold_of_row[first])))
        weights = np.ones((1 + DRAWS, units), np.uint8)
        for draw in weights[1:]:
            draw[:] = np.bincount(random.integers(units, size=units), minlength=units)
        return cls(weights, (place * units // len(first)).astype(np.int16)[group])

    def scores(
        self,
        metric: Metric,
        truth: np.ndarray,
        predicted: np.ndarray,
        folds: list[np.ndarray],
        pooled: bool,
    ) -> np.ndarray:
        """`metrics.score` in each draw, or NaN. A fold counts for as much of it as was drawn."""
        if metric.by_class and self._too_rare(truth):
            return np.full(len(self.weights), np.nan)
        folds, pooled, _ = together(metric, truth, predicted, folds, pooled)
        totals, weights = np.zeros((2, len(self.weights)))
        with np.errstate(divide="ignore", invalid="ignore"):
            for rows in folds:
                units, unit = np.unique(self.unit[rows], return_inverse=True)
                own = Draws(self.weights[:, units].astype(float), unit)
                values = RESTATED[metric.name](own, truth[rows], predicted[rows])
                defined = np.isfinite(values)
                weight = defined * own.sum(np.ones(len(rows))) / (1 if pooled else len(rows))
                totals += weight * np.where(defined, values, 0)
                weights += weight
            return totals / weights

    def steady_r2(
        self, truth: np.ndarray, predicted: np.ndarray, folds: list[np.ndarray]
    ) -> np.ndarray:
        """The folds' mean R², with each row keeping its share of its fold's variance.

        A small fold's own variance is near 0 in some draws, and a gain in R² then has no bounds.
        """
        errors, shares = np.zeros((2, len(truth)))
        for rows in (rows for rows in folds if np.ptp(truth[rows])):
            squares = (truth[rows] - truth[rows].mean()) ** 2
            errors[rows] = (truth[rows] - predicted[rows]) ** 2 / squares.sum()
            shares[rows] = squares / squares.sum()
        return 1 - self.sum(errors) / np.where((drawn := self.sum(shares)) > 0, drawn, np.nan)

    def interval(self, value: float | None, drawn: np.ndarray) -> Interval:
        """Bias-corrected percentiles (Efron, 1981), taken further out for few groups as Student's
        t is (Hesterberg, 2015)."""
        units, moves = self.weights.shape[1], drawn[1:] - drawn[0]
        if value is None or units < FEWEST_GROUPS or np.isnan(moves).mean() > 0.5:
            return None, None
        sizes = np.bincount(self.unit).astype(float)
        worth = max(sizes.sum() ** 2 / (sizes @ sizes), FEWEST_GROUPS)  # in groups of one size
        reach = stdtrit(worth - 1, (1 + LEVEL) / 2) * np.sqrt(worth / (worth - 1))
        # Repeated groups shrink a fold's variance, so that most draws of R² fall below the score.
        bias = ndtri(np.clip((1 - np.nanmean(np.sign(moves.round(12)))) / 2, 0.03, 0.97))
        low, high = value + np.nanquantile(moves, ndtr(2 * bias + np.array([-reach, reach])))
        # Where near ties count as ties, the draws start a little below a perfect score.
        return float(low), float(min(high, max(1, np.nanmax(drawn))))

    def _too_rare(self, truth: np.ndarray) -> bool:
        """Whether a mean over classes rests on too few groups, by Welch's degrees of freedom."""
        units = np.count_nonzero(self.table(truth), axis=0)
        shares = 1 / units[units > 0]
        freedom = shares.sum() ** 2 / np.sum(shares**2 / np.maximum(units[units > 0] - 1, 1))
        return bool(freedom < FEWEST_GROUPS - 1)

    def table(self, codes: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        """The rows' values, or their number, summed by (unit, code)."""
        units, size = self.weights.shape[1], codes.max() + 1
        sums = np.bincount(self.unit * size + codes, values, minlength=units * size)
        return sums.reshape(units, size).astype(float, copy=False)

    def sum(self, values: np.ndarray) -> np.ndarray:
        return self.weights @ np.bincount(self.unit, values)

    def mean(self, values: np.ndarray) -> np.ndarray:
        return self.sum(values) / self.sum(np.ones(len(values)))


def _levels(values: np.ndarray, most: int) -> np.ndarray:
    """Codes from 0 in the values' order; of their quantiles, where the rows are many."""
    if len(values) > MOST_RANKS:
        values = np.searchsorted(np.sort(values)[:: -(-len(values) // most)], values)
    return np.unique(values, return_inverse=True)[1]


def _r2(draws: Draws, truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    centred = truth - truth[0]
    variance = (square := draws.mean(centred**2)) - draws.mean(centred) ** 2
    return 1 - draws.mean((truth - predicted) ** 2) / (variance * (variance > 1e-12 * square))


def _spearman(draws: Draws, truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    sides = _levels(truth, 32), _levels(predicted, 32)
    _, example, pair = np.unique(sides[0] * len(truth) + sides[1], True, True)
    pairs, tables = draws.table(pair), [draws.table(codes) for codes in sides]

    def correlations(weights: np.ndarray) -> np.ndarray:
        products, spreads = weights @ pairs, 1.0
        for codes, table in zip(sides, tables, strict=True):
            counts = weights @ table
            ranks = counts.cumsum(axis=1) - (counts + counts.sum(axis=1, keepdims=True)) / 2
            products *= ranks[:, codes[example]]
            spreads *= np.vecdot(counts, ranks**2)
        return products.sum(axis=1) / np.sqrt(spreads)

    return np.concatenate(list(map(correlations, np.array_split(draws.weights, DRAWS // BLOCK))))


def _balanced_accuracy(draws: Draws, truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    counts = draws.weights @ draws.table(truth)
    hits = draws.weights @ draws.table(truth, predicted.argmax(axis=1) == truth)
    return _mean_of_defined(hits / counts)


def _auroc(draws: Draws, truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    if predicted.shape[1] == 2:
        return _area(draws, truth == 1, predicted[:, 1] - predicted[:, 0])
    areas = [_area(draws, truth == label, predicted[:, label]) for label in np.unique(truth)]
    return _mean_of_defined(np.column_stack(areas))


def _area(draws: Draws, positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    levels = _levels(scores, MOST_RANKS // 4)
    positives, negatives = draws.table(levels, positive), draws.table(levels, ~positive)
    wins = positives @ (negatives.cumsum(axis=1) - negatives / 2).T  # of one unit over another
    pairs = draws.sum(positive) * draws.sum(~positive)
    return np.vecdot(draws.weights @ wins, draws.weights) / pairs


def _mean_of_defined(by_class: np.ndarray) -> np.ndarray:
    return np.nansum(by_class, axis=1) / np.isfinite(by_class).sum(axis=1)


RESTATED: dict[str, Callable[[Draws, np.ndarray, np.ndarray], np.ndarray]] = {
    "r2": _r2,
    "mae": lambda draws, truth, predicted: draws.mean(np.abs(truth - predicted)),
    "spearman": _spearman,
    "accuracy": lambda draws, truth, predicted: draws.mean(predicted.argmax(axis=1) == truth),
    "balanced_accuracy": _balanced_accuracy,
    "auroc": _auroc,
}
