"""A probe with one hidden layer: the mean of a few networks, each stopped on other training rows.

A network is trained without two bundles of folds. Where it does best on one of them, it joins the
probe of the other. So ten networks serve every fold, and a fold's probe owes nothing to its rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from aqstore.probing.features import Features
from aqstore.probing.folds import Folds, HeldOut
from aqstore.probing.footprints import Learner
from aqstore.probing.inner import Yardstick, bundles, judge
from aqstore.probing.networks import Network, step
from aqstore.probing.probes import Fitted, Probe
from aqstore.probing.scales import Regressed, Scaler, Scales
from aqstore.probing.sketches import Gram
from aqstore.probing.windows import sampled

STEP_ROWS, CHECK_ROWS = 2**13, 2**15  # the most, of a large layer
CHECK_EVERY, PATIENCE, MOST_STEPS = 5, 30, 400  # steps
PROGRESS = 0.002  # of the loss
# A signal with no linear part may show only after the network has fitted noise for a while.
LITTLE, LONG_PATIENCE = 0.25, 100  # of the first loss; steps

Pair = tuple[int, int]  # of bundles


@dataclass
class _Watch:
    """The best that a network has done on one bundle. Once over, it takes no more notice."""

    probe: Probe | None = None
    first: float = np.inf
    loss: float = np.inf
    improved: int = 0
    over: bool = False

    def see(self, probe: Probe, loss: float, steps: int) -> None:
        if not steps:
            self.first = loss
        if loss < (1 - PROGRESS) * self.loss:
            self.improved = steps
        if loss <= self.loss or self.probe is None:
            self.probe, self.loss = probe, loss
        learnt = self.loss < (1 - LITTLE) * self.first
        self.over = steps - self.improved >= (PATIENCE if learnt else LONG_PATIENCE)


def fit_mlp(
    features: Features, folds: Folds, number: int, classifies: bool, learner: Learner, team: int
) -> Fitted:
    truth, held = features.truths[number], bundles(folds.count)
    classes = truth.max() + 1 if classifies else 0
    scales = Scales.gather(features, folds, Regressed())

    def start(pair: Pair) -> Network:
        gram = Gram.of(scales, held[pair[0]] | held[pair[1]])
        return Network(gram, truth[gram.trains[folds.of_row]], classes, seed=pair)

    def train(pairs: Sequence[Pair]) -> list[dict[int, Probe]]:
        """Each network at its best on each bundle of its pair."""
        networks = list(map(start, pairs))
        watches = [{bundle: _Watch() for bundle in pair} for pair in pairs]
        running = list(zip(networks, watches, strict=True))
        for steps in range(MOST_STEPS + 1):
            if steps % CHECK_EVERY == 0:
                _check(sampled(features, CHECK_ROWS), folds, number, running, steps)
                running = [(n, by) for n, by in running if not all(w.over for w in by.values())]
            if not running or steps == MOST_STEPS:
                break
            step(sampled(features, STEP_ROWS, steps), number, [each for each, _ in running])
        return [{bundle: w.probe for bundle, w in by.items() if w.probe} for by in watches]

    pairs = list(combinations(range(len(held)), 2))
    # By the bundle that each serves, and then the one that stopped it.
    members: list[dict[int, Probe]] = [{} for _ in held]
    for (first, second), best in zip(pairs, features.in_teams(train, pairs, team), strict=True):
        members[first][second], members[second][first] = best[second], best[first]

    def merit(own: dict[int, Probe]) -> float:
        found = judge(features, folds, number, [(held[other], each) for other, each in own.items()])
        judged = sorted(fold for other in own for fold in held[other])
        return Yardstick.of(truth, folds, classifies).merit(
            judged, *found.sum(axis=0)[:, judged, None]
        )

    by_bundle = [
        _mean(list(own.values()), scales.scaler(lacks))
        for own, lacks in zip(members, held, strict=True)
    ]
    final = _mean([own[(b + 1) % len(held)] for b, own in enumerate(members)], scales.scaler(()))
    of_fold = np.arange(folds.count) % len(held)
    merits = np.array(list(map(merit, members)))[of_fold] if learner.ranked else None
    return Fitted([*(by_bundle[bundle] for bundle in of_fold), final], merits)


def _check(
    features: Features,
    folds: Folds,
    number: int,
    running: Sequence[tuple[Network, dict[int, _Watch]]],
    steps: int,
) -> None:
    held: list[HeldOut] = bundles(folds.count)
    fits = [(frozenset().union(*(held[b] for b in by)), each.probe()) for each, by in running]
    found = judge(features, folds, number, fits)
    for (_, watches), (_, probe), (losses, _) in zip(running, fits, found, strict=True):
        for bundle, watch in watches.items():
            if not watch.over:
                watch.see(probe, losses[list(held[bundle])].sum(), steps)


def _mean(members: Sequence[Probe], scaler: Scaler) -> Probe:
    """One network, on the z-scores of `scaler`, whose outputs are the mean of the members'."""
    maps = [each.forward(scaler.mean) for each in members]
    weights = np.concatenate([each.slopes for each in maps]) * scaler.scale
    hidden = weights, np.concatenate([each.shifts for each in maps])
    head = np.concatenate([each.weights for each in members], axis=1) / len(members)
    bias = np.mean([each.bias for each in members], axis=0)
    finite = all(np.isfinite(each).all() for each in (*hidden, head, bias))
    return Probe(scaler, head, bias, np.nan, finite, members[0].classifies, hidden)
