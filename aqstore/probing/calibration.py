"""Temperature scaling: probabilities that are right as often as they say.

Log-probabilities are shrunk towards the classes' shares, or stretched away from them, by the one
factor that gives held-out predictions the least log-loss. A probe that knows nothing thus ends at
the shares themselves.
"""

import numpy as np
from scipy.special import log_softmax

MOST_VALUES = 200_000  # one number is known well enough from so many
SHARPEST = 4.0  # a few rows that all came out right must not become certainty
FLOOR = -700.0  # of a log-probability; its exponential is still a float
HALVINGS = 16


def calibrated(chances: np.ndarray, shares: np.ndarray, sharpness: np.ndarray) -> np.ndarray:
    """From log-probabilities (row, class) to the same. `sharpness` is for all rows, or for each."""
    evidence = np.maximum(chances, FLOOR) - np.log(shares)
    return log_softmax(sharpness[:, None] * evidence + np.log(shares), axis=1)


def calibrate(
    truth: np.ndarray, chances: np.ndarray, fold_of_row: np.ndarray
) -> dict[str, np.ndarray]:
    """From out-of-fold log-probabilities: the classes' `shares`, and the `sharpness` for each
    fold, which is fitted on the other folds' rows, and last for the final probe."""
    shares = np.bincount(truth) / len(truth)
    # Many folds share a sharpness, which none of them helped to fit.
    bundle_of_fold = np.arange(fold_of_row.max() + 1) % 5
    rows = np.random.default_rng(0).permutation(len(truth))[: MOST_VALUES // len(shares)]
    bundle = bundle_of_fold[fold_of_row[rows]]
    fitted = np.array(
        [
            _sharpness(truth[kept], chances[kept], shares)
            for without in range(6)
            for kept in [rows[bundle != without]]
        ]
    )
    return {"shares": shares, "sharpness": fitted[[*bundle_of_fold, -1]]}


def _sharpness(truth: np.ndarray, chances: np.ndarray, shares: np.ndarray) -> float:
    """The log-loss is convex in it, so its slope is bisected."""
    evidence = np.maximum(chances, FLOOR) - np.log(shares)
    found, low, high = evidence[np.arange(len(truth)), truth].sum(), 0.0, SHARPEST
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        expected = np.vdot(np.exp(calibrated(chances, shares, np.array([middle]))), evidence)
        low, high = (middle, high) if expected < found else (low, middle)
    return (low + high) / 2
