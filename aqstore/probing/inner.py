"""Cross-validation inside the training folds. It chooses penalties, and ranks layers.

What it finds for a fold rests on no row of that fold.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from aqstore.probing.features import Features
from aqstore.probing.folds import Folds, HeldOut
from aqstore.probing.footprints import BUNDLES, Learner
from aqstore.probing.lanes import Lane
from aqstore.probing.probes import Fitted, Forward, Probe, chances
from aqstore.probing.scales import trained_on
from aqstore.probing.targets import uneven

Trials = dict[int, HeldOut]  # each fold that is judged, and what the fit that predicts it lacks
Train = Callable[[Sequence[HeldOut]], list[Probe]]  # a probe for each training set


def bundles(count: int) -> list[HeldOut]:
    return [frozenset(range(first, count, BUNDLES)) for first in range(min(count, BUNDLES))]


def paired_trials(count: int) -> list[Trials]:
    """For each fold. The fit that lacks two bundles serves both, so there are at most ten."""
    by_bundle = [
        {fold: own | other for other in bundles(count) if other != own for fold in sorted(other)}
        for own in bundles(count)
    ]
    return [by_bundle[fold % BUNDLES] for fold in range(count)]


def sets_of(trials: Sequence[Trials]) -> list[HeldOut]:
    return list(dict.fromkeys(held for each in trials for held in each.values()))


@dataclass(frozen=True)
class Yardstick:
    """Turns folds' summed errors into one R² or accuracy, as the reported scores are formed.

    `worst` is each fold's error at a score of 0: its rows, or its squares about its mean.
    """

    rows: np.ndarray
    means: np.ndarray
    worst: np.ndarray
    pooled: bool

    @classmethod
    def of(cls, truth: np.ndarray, folds: Folds, classifies: bool) -> "Yardstick":
        rows = np.bincount(folds.of_row)
        if classifies:
            return cls(rows, np.zeros(len(rows)), rows, folds.pooled)
        # Measured from one of its own values, a constant fold has no rounding to pass for spread.
        sample = np.empty(len(rows))
        sample[folds.of_row] = truth
        shifted = truth - sample[folds.of_row]
        means = np.bincount(folds.of_row, shifted) / rows
        squares = np.bincount(folds.of_row, (shifted - means[folds.of_row]) ** 2)
        return cls(rows, sample + means, squares, folds.pooled)

    def shortfall(self, judged: Sequence[int], errors: np.ndarray) -> np.ndarray | None:
        """1 − score for each candidate, from errors (fold, candidate). None where undefined."""
        worst = self.worst[judged]
        if self.pooled and len(judged):
            rows, means = self.rows[judged], self.means[judged] - self.means[judged[0]]
            offsets = means - rows.dot(means) / rows.sum()
            between = rows @ offsets**2
            worst, errors = worst.sum(keepdims=True) + between, errors.sum(axis=0, keepdims=True)
        varies = worst > 0
        shares = errors[varies] / worst[varies, None]
        return shares.mean(axis=0) if varies.any() else None

    def choose(self, judged: Sequence[int], losses: np.ndarray) -> tuple[int, bool]:
        """The best candidate, and whether all were judged: one that was not might be better."""
        if (totals := self.shortfall(judged, losses)) is None:
            totals = losses.sum(axis=0)
        return int(np.argmin(totals)), bool(np.isfinite(totals).all())

    def merit(self, judged: Sequence[int], losses: np.ndarray, errors: np.ndarray) -> float:
        """The score of the candidate with the least loss."""
        (best, known), found = self.choose(judged, losses), self.shortfall(judged, errors)
        return 1 - found[best] if known and found is not None else np.nan


def cross_fit(
    features: Features,
    folds: Folds,
    number: int,
    classifies: bool,
    candidates: Sequence[Train],
    learner: Learner,
) -> Fitted:
    """For each of `folds.held_out`, the probe of the candidate with the least loss inside it.

    Where nothing can be judged, that is the first.
    """
    truth, outer, chooses = features.truths[number], folds.held_out, len(candidates) > 1
    wanted = learner.ranked or (chooses and learner.nested)
    inner = paired_trials(folds.count) if wanted else []
    if classifies and inner:
        counts = folds.class_counts(truth)
        whole = {held for held in sets_of(inner) if np.delete(counts, list(held), 0).any(0).all()}
        inner = [{fold: held for fold, held in each.items() if held in whole} for each in inner]
    overall = dict(enumerate(outer[:-1])) if chooses else {}
    judged = sets_of([overall, *inner])

    def attempt(train: Train) -> tuple[list[Probe], np.ndarray]:
        sets = [*outer, *sets_of(inner)]
        by_set = dict(zip(sets, train(sets), strict=True))
        fits = [(held, by_set[held]) for held in judged]
        found = judge(features, folds, number, fits, equal_priors=learner.kind == "means")
        return [by_set[held] for held in outer], found

    probes, found = zip(*map(attempt, candidates), strict=True)
    by_set = dict(zip(judged, np.stack(found, axis=-1), strict=True))
    yardstick = Yardstick.of(truth, folds, classifies)

    def table(trials: Trials) -> np.ndarray:
        """Losses and errors, each (fold, candidate)."""
        rows = [by_set[held][:, fold] for fold, held in trials.items()]
        return np.reshape(rows, (-1, 2, len(candidates))).swapaxes(0, 1)

    def chosen(place: int) -> Probe:
        nested = chooses and learner.nested and place < folds.count
        trials = inner[place] if nested else overall
        best, known = yardstick.choose(list(trials), table(trials)[0])
        return probes[best][place] if known else replace(probes[best][place], converged=False)

    merits = [yardstick.merit(list(each), *table(each)) for each in inner if learner.ranked]
    return Fitted(list(map(chosen, range(len(outer)))), np.array(merits) if merits else None)


def judge(
    features: Features,
    folds: Folds,
    number: int,
    fits: Sequence[tuple[HeldOut, Probe]],
    equal_priors: bool = False,
) -> np.ndarray:
    """Each probe's summed loss and errors on each fold that it lacks: (probe, 2, fold). One pass.

    They are log-loss and wrong rows, or both are the squared error. NaN if it did not converge.
    """
    if not fits:
        return np.empty((0, 2, folds.count))
    lacks = np.array([~trained_on(held, folds.count) for held, _ in fits])
    maps = [probe.forward(features.origin) for _, probe in fits]
    marking = None
    if fits[0][1].classifies:
        marking = _Marking.of(folds.class_counts(features.truths[number]), ~lacks, equal_priors)
    (found,) = features.total(partial(_errors, maps, lacks, number, marking))
    found[[not probe.converged for _, probe in fits]] = np.nan
    return found


@dataclass(frozen=True)
class _Marking:
    """How wrong rows are counted. Uneven classes are made even, in the guess and in the count."""

    priors: np.ndarray  # (probe, class): taken from the log-probabilities before they guess
    weights: np.ndarray  # (fold, class): of a wrong row

    @classmethod
    def of(cls, counts: np.ndarray, trains: np.ndarray, equal_priors: bool) -> "_Marking":
        priors = np.log(np.maximum(trains @ counts, 1))
        if not uneven(totals := counts.sum(axis=0)):
            return cls(0 * priors, np.ones(counts.shape))
        sizes = counts if counts.all() else np.broadcast_to(totals, counts.shape)
        return cls(priors * (not equal_priors), sizes.mean(axis=1, keepdims=True) / sizes)


def _errors(
    maps: Sequence[Forward], lacks: np.ndarray, number: int, marking: _Marking | None, lane: Lane
) -> list[np.ndarray]:
    device, found = lane.device, np.zeros((len(maps), 2, lacks.shape[1]))
    placed = [each.on(device, np.float32) for each in maps]
    for part, values in lane:
        for fit, (forward, lacked) in enumerate(zip(placed, lacks, strict=True)):
            if not len(places := np.flatnonzero(lacked[part.fold])):
                continue
            outputs = device.host(forward(values[device.put(places)])) + forward.bias
            truth, fold = part.truths[number][places], part.fold[places]
            if marking:
                logs = chances(outputs)
                wrong = (logs - marking.priors[fit]).argmax(axis=1) != truth
                by_row = -logs[np.arange(len(truth)), truth], wrong * marking.weights[fold, truth]
            else:
                by_row = ((outputs[:, 0] - truth) ** 2,) * 2
            found[fit] += [np.bincount(fold, each, len(lacked)) for each in by_row]
    return [found]
