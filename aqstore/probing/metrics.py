"""Scores of held-out predictions. Each is NaN where it is undefined.

A prediction is a number (row,) for regression, or log-probabilities (row, class).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


def ranks(values: np.ndarray) -> np.ndarray:
    """From 1, with ties sharing their mean."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[which]


def r2(truth: np.ndarray, predicted: np.ndarray) -> float:
    return 1 - np.mean((truth - predicted) ** 2) / truth.var() if np.ptp(truth) else np.nan


def mae(truth: np.ndarray, predicted: np.ndarray) -> float:
    return np.abs(truth - predicted).mean()


def spearman(truth: np.ndarray, predicted: np.ndarray) -> float:
    varies = np.ptp(truth) and np.ptp(predicted)
    return np.corrcoef(ranks(truth), ranks(predicted))[0, 1] if varies else np.nan


def accuracy(truth: np.ndarray, predicted: np.ndarray) -> float:
    return float(np.mean(predicted.argmax(axis=1) == truth))


def balanced_accuracy(truth: np.ndarray, predicted: np.ndarray) -> float:
    """The mean recall of the classes present."""
    counts, hits = np.bincount(truth), np.bincount(truth, predicted.argmax(axis=1) == truth)
    return float(np.mean(hits[counts > 0] / counts[counts > 0]))


def auroc(truth: np.ndarray, predicted: np.ndarray) -> float:
    """The mean over the classes present of each against the rest."""
    present = np.unique(truth)
    if len(present) < 2:
        return np.nan
    if predicted.shape[1] == 2:  # log-odds still differ where probabilities have reached 1
        return _area(truth == 1, predicted[:, 1] - predicted[:, 0])
    return float(np.mean([_area(truth == label, predicted[:, label]) for label in present]))


def _area(positive: np.ndarray, scores: np.ndarray) -> float:
    count = positive.sum()
    return (ranks(scores)[positive].mean() - (count + 1) / 2) / (len(scores) - count)


@dataclass(frozen=True)
class Metric:
    name: str
    heading: str
    score: Callable[[np.ndarray, np.ndarray], float]
    undefined: str = ""
    # Two probes' outputs are not on one scale: pooled, leave-one-out AUROC reads 0 on noise.
    compares_rows: bool = False
    without_a_class: str | None = None  # what becomes of it when a fold lacks a class
    lower_is_better: bool = False

    @property
    def by_class(self) -> bool:
        """Whether each class counts alike, however few rows it has."""
        return self.without_a_class is not None


# A fold's own would flatter a probe that never finds the rare class which that fold lacks.
BALANCED_ACCURACY = Metric(
    "balanced_accuracy",
    "balanced",
    balanced_accuracy,
    without_a_class="pooled, since some folds lack a class",
)
METRICS = {
    "regress": (
        Metric("r2", "R²", r2, "the target does not vary among rows held out together"),
        Metric("mae", "MAE", mae, lower_is_better=True),
        Metric(
            "spearman",
            "Spearman",
            spearman,
            "target or predictions do not vary among rows held out together",
            compares_rows=True,
        ),
    ),
    "classify": (
        Metric("accuracy", "accuracy", accuracy),
        BALANCED_ACCURACY,
        Metric(
            "auroc",
            "AUROC",
            auroc,
            "rows held out together are all of one class",
            compares_rows=True,
            without_a_class="each fold's is over the classes that it has, and some lack one",
        ),
    ),
}
HEADINGS = {metric.name: metric.heading for task in METRICS.values() for metric in task}


@dataclass(frozen=True)
class Score:
    value: float | None
    std: float | None = None
    reason: str | None = None


def _some_lack_a_class(truth: np.ndarray, folds: list[np.ndarray]) -> bool:
    classes = truth.max() + 1
    return any(not np.bincount(truth[rows], minlength=classes).all() for rows in folds)


def together(
    metric: Metric, truth: np.ndarray, predicted: np.ndarray, folds: list[np.ndarray], pooled: bool
) -> tuple[list[np.ndarray], bool, str | None]:
    """The rows that a metric takes at once, whether those count by their number, and why."""
    reason = None
    if predicted.ndim == 2 and not pooled and _some_lack_a_class(truth, folds):
        pooled, reason = metric is BALANCED_ACCURACY, metric.without_a_class
    if pooled and not metric.compares_rows:
        folds = [np.arange(len(truth))]
    return folds, pooled, reason


def score(
    metric: Metric, truth: np.ndarray, predicted: np.ndarray, folds: list[np.ndarray], pooled: bool
) -> Score:
    """The mean over folds (each given as its rows), or if `pooled`, a score of all rows."""
    folds, pooled, reason = together(metric, truth, predicted, folds, pooled)
    values = np.array([metric.score(truth[rows], predicted[rows]) for rows in folds])
    defined = ~np.isnan(values)
    if not defined.any():
        return Score(None, reason=metric.undefined)
    if not defined.all():
        reason = f"from {defined.sum()} of {len(folds)} folds: in the rest, {metric.undefined}"
    if pooled:
        sizes = np.array([len(rows) for rows in folds])
        return Score(float(np.average(values[defined], weights=sizes[defined])), reason=reason)
    return Score(float(values[defined].mean()), float(values[defined].std()), reason)
