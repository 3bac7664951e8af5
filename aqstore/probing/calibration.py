"""Temperature scaling: probabilities that are right as often as they say.

Log-probabilities are shrunk towards the classes' shares, or stretched away from them, by the one
factor that gives held-out predictions the least log-loss. A probe that knows nothing thus ends at
the shares themselves.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

MOST_ROWS = 10_000  # one number is known well enough from so many
SHARPEST = 4.0  # a few rows that all came out right must not become certainty
LEAST = 1e-300  # probability
BUNDLES, HALVINGS = 5, 16  # more folds are left out in bundles


@dataclass(frozen=True)
class Calibration:
    """A sample of a probe's out-of-fold predictions, and the factors fitted to it so far."""

    shares: np.ndarray
    priors: np.ndarray | float  # what the probe gives each class when it has no evidence
    truth: np.ndarray
    chances: np.ndarray
    bundle: np.ndarray
    fitted: dict[int, float] = field(default_factory=dict)

    @classmethod
    def of(
        cls, predictions: pd.DataFrame, classes: Sequence[Any], equal_priors: bool
    ) -> "Calibration":
        rows = predictions[predictions["test"].isna()]
        truth = pd.Index(classes).get_indexer(pd.Index(rows["truth"]))
        kept = np.random.default_rng(0).permutation(len(rows))[:MOST_ROWS]
        sample, shares = rows.iloc[kept], np.bincount(truth) / len(truth)
        chances = sample[chance_columns(classes)].to_numpy()
        priors = 1 / len(classes) if equal_priors else shares
        return cls(shares, priors, truth[kept], chances, sample["fold"].to_numpy() % BUNDLES)

    def __call__(self, chances: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """Probabilities (row, class) by the probes of these folds, which have no say in them."""
        bundles, bundle = np.unique(np.where(folds < 0, -1, folds % BUNDLES), return_inverse=True)
        for without in {*bundles.tolist()} - self.fitted.keys():
            self.fitted[without] = self._sharpness(self.bundle != without)
        factors = np.array([self.fitted[without] for without in bundles.tolist()])
        return self._scaled(factors[bundle, None] * self._evidence(chances))

    def _evidence(self, chances: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(chances, LEAST) / self.priors)

    def _scaled(self, evidence: np.ndarray) -> np.ndarray:
        odds = self.shares * np.exp(evidence - evidence.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def _sharpness(self, kept: np.ndarray) -> float:
        """The log-loss is convex in it, so its slope is bisected."""
        evidence, low, high = self._evidence(self.chances[kept]), 0.0, SHARPEST
        found = evidence[np.arange(len(evidence)), self.truth[kept]].sum()
        for _ in range(HALVINGS):
            middle = (low + high) / 2
            expected = np.vdot(self._scaled(middle * evidence), evidence)
            low, high = (middle, high) if expected < found else (low, middle)
        return (low + high) / 2


def chance_columns(classes: Sequence[Any]) -> list[str]:
    return [f"p({label})" for label in classes]
