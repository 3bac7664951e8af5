"""What ridge keeps of each fold. Every training set, penalty and target is solved from it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from aqstore.probing import linalg
from aqstore.probing.features import Features, Lane
from aqstore.probing.folds import Folds
from aqstore.probing.systems import Dual, Primal


def keeps_rows(rows: int, width: int, folds: int) -> bool:
    """Rows beat moments where the dual is smaller, or where folds are many and each is small."""
    return rows < width or (folds > 10 and rows < folds * width)


def _add_moments(total: np.ndarray, values: np.ndarray, targets: np.ndarray) -> np.ndarray:
    joined = np.empty((len(values), len(total)))
    np.concatenate([values, targets, np.ones((len(values), 1))], axis=1, out=joined)
    return linalg.add_gram(total, joined)


@dataclass(frozen=True)
class FoldMoments:
    """For each fold AᵀA in float64, where A's columns are the features, the targets and 1."""

    origin: np.ndarray
    moments: Sequence[np.ndarray]

    @classmethod
    def gather(cls, features: Features, folds: Folds, targets: np.ndarray) -> "FoldMoments":
        def for_team(team: Sequence[int]) -> list[np.ndarray]:
            def for_lane(lane: Lane) -> list[np.ndarray]:
                totals = [linalg.symmetric(features.width + targets.shape[1] + 1) for _ in team]
                for rows, values in lane:
                    for fold, total in zip(team, totals, strict=True):
                        mine = folds.of_row[rows] == fold
                        _add_moments(total, values[mine], targets[rows][mine])
                return totals

            return features.total(for_lane)

        return cls(features.origin, features.in_teams(for_team, range(folds.count), folds.count))

    def system(self, held_out: Collection[int]) -> Primal:
        parts = [part for fold, part in enumerate(self.moments) if fold not in held_out]
        return Primal.of(parts, self.origin)

    def squared_errors(self, fold: int, slopes: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """The summed squared error on a fold, by (penalty, target)."""
        minus_target = np.broadcast_to(-np.eye(bias.shape[1]), (*bias.shape, bias.shape[1]))
        residual = np.concatenate([slopes, minus_target, bias[..., None]], axis=-1)
        errors = linalg.quadratic_forms(self.moments[fold], residual.reshape(bias.size, -1))
        return errors.reshape(bias.shape)


@dataclass(frozen=True)
class FoldRows:
    """The same answers, from the rows themselves."""

    origin: np.ndarray
    values: np.ndarray
    targets: np.ndarray
    fold_of_row: np.ndarray

    @classmethod
    def gather(cls, features: Features, folds: Folds, targets: np.ndarray) -> "FoldRows":
        return cls(features.origin, features.collect(), targets, folds.of_row)

    def system(self, held_out: Collection[int]) -> Primal | Dual:
        training = ~np.isin(self.fold_of_row, list(held_out))
        values, targets = self.values[training], self.targets[training]
        if len(values) < len(self.origin):
            return Dual.of(values, targets, self.origin)
        total = linalg.symmetric(values.shape[1] + targets.shape[1] + 1)
        return Primal.of([_add_moments(total, values, targets)], self.origin)

    def squared_errors(self, fold: int, slopes: np.ndarray, bias: np.ndarray) -> np.ndarray:
        mine = self.fold_of_row == fold
        predicted = np.tensordot(self.values[mine], slopes, (1, 2)) + bias
        return ((predicted - self.targets[mine][:, None]) ** 2).sum(axis=0)


Summary = FoldMoments | FoldRows


def summarise(features: Features, folds: Folds, targets: np.ndarray) -> Summary:
    """One pass. `targets` (row, target) should be centred."""
    kind = FoldRows if keeps_rows(features.rows, features.width, folds.count) else FoldMoments
    return kind.gather(features, folds, targets)
