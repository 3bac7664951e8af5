"""Ridge by direct solves. One pass keeps enough of each fold for every set, penalty and target."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from aqstore.probing.devices import Device, Tensor
from aqstore.probing.features import Features
from aqstore.probing.folds import Folds, HeldOut
from aqstore.probing.footprints import SLAB, keeps_rows
from aqstore.probing.lanes import Lane
from aqstore.probing.scales import Regressed
from aqstore.probing.systems import Fit, Path, dual, primal


def direct_paths(
    features: Features,
    folds: Folds,
    regressed: Regressed,
    penalties: Sequence[float],
    sets: Sequence[HeldOut],
) -> list[Path]:
    kind = FoldRows if keeps_rows(features.rows, features.width, folds.count) else FoldMoments
    summary = kind.gather(features, folds, regressed)

    def path(held_out: HeldOut) -> Path:
        fit = summary.fit(held_out, penalties)
        affine = fit.affine(features.origin)
        return Path.of({fold: summary.squared_errors(fold, *affine) for fold in held_out}, fit)

    return features.workers.map(path, sets)


def _add_moments(total: Tensor, values: Tensor, targets: np.ndarray, device: Device) -> None:
    rows, width = values.shape
    joined = device.empty((rows, len(total)))
    joined[:, :width] = values
    joined[:, width:] = device.put(np.column_stack([targets, np.ones(rows)]))
    device.add_gram(total, joined)


def bin_moments(bins: Sequence[Collection[int]], regressed: Regressed, lane: Lane) -> list[Tensor]:
    """For each bin of folds AᵀA in float64, where A's columns are the features, targets and 1."""
    device = lane.device
    totals = [device.symmetric(len(lane.origin) + len(regressed.numbers) + 1) for _ in bins]
    for part, values in lane:
        targets = regressed.centred(part.truths)
        for folds, total in zip(bins, totals, strict=True):
            if len(places := np.flatnonzero(np.isin(part.fold, list(folds)))):
                _add_moments(total, values[device.put(places)], targets[places], device)
    return totals


@dataclass(frozen=True)
class FoldMoments:
    """Each fold's `bin_moments`."""

    origin: np.ndarray
    moments: Sequence[Tensor]
    device: Device

    @classmethod
    def gather(cls, features: Features, folds: Folds, regressed: Regressed) -> "FoldMoments":
        def for_team(team: Sequence[int]) -> list[Tensor]:
            return features.total(partial(bin_moments, [[fold] for fold in team], regressed))

        moments = features.in_teams(for_team, range(folds.count), folds.count)
        return cls(features.origin, moments, features.device)

    def fit(self, held_out: Collection[int], penalties: Sequence[float]) -> Fit:
        parts = [part for fold, part in enumerate(self.moments) if fold not in held_out]
        return primal(parts, self.origin, penalties, self.device)

    def squared_errors(self, fold: int, slopes: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """The summed squared error on a fold, by (penalty, target)."""
        device, width, moments = self.device, len(self.origin), self.moments[fold]
        vectors = device.put(slopes.reshape(bias.size, -1))
        squares = device.host(device.quadratic_forms(moments[:width, :width], vectors))
        border = device.host(moments[width:])
        (rows, sums), cross = (border[-1, -1], border[-1, width:-1]), border[:-1, :width]
        mixed = bias * (slopes @ border[-1, :width] - sums) - np.vecdot(slopes, cross)
        own = border[:-1, width:-1].diagonal()
        return squares.reshape(bias.shape) + 2 * mixed + own + rows * bias**2


@dataclass(frozen=True)
class FoldRows:
    """The same answers, from the rows themselves."""

    origin: np.ndarray
    values: Tensor
    targets: np.ndarray
    fold_of_row: np.ndarray
    device: Device

    @classmethod
    def gather(cls, features: Features, folds: Folds, regressed: Regressed) -> "FoldRows":
        targets = regressed.centred(features.truths)
        return cls(features.origin, features.collect(), targets, folds.of_row, features.device)

    def fit(self, held_out: Collection[int], penalties: Sequence[float]) -> Fit:
        device = self.device
        training = np.flatnonzero(~np.isin(self.fold_of_row, list(held_out)))
        if len(training) < len(self.origin):
            return dual(self.values, training, self.targets, self.origin, penalties, device)
        total = device.symmetric(len(self.origin) + self.targets.shape[1] + 1)
        for places in self._slabs(training):
            _add_moments(total, self.values[device.put(places)], self.targets[places], device)
        return primal([total], self.origin, penalties, device)

    def squared_errors(self, fold: int, slopes: np.ndarray, bias: np.ndarray) -> np.ndarray:
        device, mine = self.device, np.flatnonzero(self.fold_of_row == fold)
        vectors = device.put(slopes.reshape(bias.size, -1))
        slabs = (device.double(self.values[device.put(places)]) for places in self._slabs(mine))
        products = device.host(device.xp.concatenate([slab @ vectors.T for slab in slabs]))
        predicted = products.reshape(-1, *bias.shape) + bias
        return ((predicted - self.targets[mine][:, None]) ** 2).sum(axis=0)

    def _slabs(self, places: np.ndarray) -> list[np.ndarray]:
        """Rows in runs that hold as many values as `SLAB` features do."""
        step = max(1, SLAB * len(self.values) // len(self.origin))
        return [places[start : start + step] for start in range(0, len(places), step)]
