"""Small networks of one hidden layer, and the pass that takes a step for several of them."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from aqstore.probing.devices import Tensor
from aqstore.probing.features import Features
from aqstore.probing.footprints import BUNDLES, units
from aqstore.probing.lanes import Lane
from aqstore.probing.probes import Probe
from aqstore.probing.sketches import Gram

START = 0.1  # the length of a unit's first weights: small ones turn to the signal before they grow
RATE = 0.03
HALVED = 100  # steps after which the rate is half of that
STRIDE = 4  # the length of a step of a unit's weights, in rates
MOMENTUM, MEMORY = 0.9, 0.98
DECAY, MOST_DECAY = 12, 0.01  # of the weights: in all, and for each row


class Network:
    """Trained by Adam on z-scores, and a number on its own z-scores too.

    A unit's weights share one step size. With one each, the few features that matter would move no
    faster than the many that do not.
    """

    def __init__(self, gram: Gram, truth: np.ndarray, classes: int, seed: Sequence[int]) -> None:
        """`truth` is that of the training rows. A number has 0 `classes`."""
        self.gram, self.classifies, self.steps = gram, bool(classes), 0
        self.decay = min(DECAY / len(truth), MOST_DECAY)
        if classes:
            self.centre, self.spread = 0.0, 1.0
            bias = np.log((np.bincount(truth, minlength=classes) + 0.5) / len(truth))
        else:
            self.centre, self.spread, bias = truth.mean(), truth.std() or 1.0, np.zeros(1)
        random, count = np.random.default_rng(seed), units(len(truth), classes)
        weights, head = (
            START * random.standard_normal(shape) / shape[1] ** 0.5
            for shape in [(count, len(gram.scaler.mean)), (len(bias), count)]
        )
        weights *= gram.scaler.inverse_scale > 0
        self.parameters = [p.astype(np.float32) for p in (weights, np.zeros(count), head, bias)]
        self.momenta = [np.zeros_like(each) for each in self.parameters]
        self.squares: list[np.ndarray | float] = [0.0] * 4

    def probe(self) -> Probe:
        weights, shifts, head, bias = (each.copy() for each in self.parameters)
        head, bias = self.spread * head.astype(float), self.spread * bias.astype(float)
        if len(bias) == 2:
            head, bias = np.diff(head, axis=0), np.diff(bias)
        given = self.gram.scaler, head, bias + self.centre, np.nan
        return Probe(*given, converged=True, classifies=self.classifies, hidden=(weights, shifts))

    def step(self, gradients: Sequence[np.ndarray]) -> None:
        """From those of the mean loss, which are overwritten."""
        self.steps += 1
        rate = RATE / (1 + self.steps / HALVED)
        rate *= (1 - MEMORY**self.steps) ** 0.5 / (1 - MOMENTUM**self.steps)
        for place, gradient in enumerate(gradients):
            parameter, momentum = self.parameters[place], self.momenta[place]
            if parameter.ndim == 2:
                gradient += self.decay * parameter
            square = gradient**2 if place else np.vecdot(gradient, gradient)[:, None] / STRIDE**2
            self.squares[place] += (1 - MEMORY) * (square - self.squares[place])
            momentum += (1 - MOMENTUM) * (gradient - momentum)
            parameter -= momentum * (rate / (np.sqrt(self.squares[place]) + 1e-9))


def step(features: Features, number: int, networks: Sequence[Network]) -> None:
    """One pass, and one step for each network on its own training rows."""
    weights, shifts, heads, biases = map(
        np.array, zip(*(n.parameters for n in networks), strict=True)
    )
    scalers = [each.gram.scaler for each in networks]
    means = np.array([scaler.mean - features.origin for scaler in scalers], np.float32)[:, None]
    inverse_scales = np.array([scaler.inverse_scale for scaler in scalers], np.float32)[:, None]
    weights *= inverse_scales
    shifts -= np.vecdot(weights, means)
    trains = np.array([each.gram.trains[:BUNDLES] for each in networks])
    targets = None if networks[0].classifies else np.array([[n.centre, n.spread] for n in networks])
    run = partial(_gradients, [weights, shifts, heads, biases], trains, number, targets)
    *gradients, rows = map(features.device.host, features.total(run))
    gradients[0] -= gradients[1][..., None] * means
    gradients[0] *= inverse_scales
    for place, network in enumerate(networks):
        network.step([each[place] / max(1, float(rows[place])) for each in gradients])


def _gradients(
    parameters: Sequence[np.ndarray],
    trains: np.ndarray,  # (network, bundle)
    number: int,
    targets: np.ndarray | None,  # (network, centre and spread)
    lane: Lane,
) -> list[Tensor]:
    """Of the summed loss, by each of the `parameters`, and last the rows that it is summed over."""
    device, xp = lane.device, lane.device.xp
    placed, width = list(map(device.put, parameters)), len(lane.origin)
    shapes = [*(each.shape for each in parameters), (len(trains),)]
    totals = [device.zeros(shape, xp.float32) for shape in shapes]
    for part, values in lane:
        for bundle, learners in enumerate(map(np.flatnonzero, trains.T)):
            places = np.flatnonzero(part.fold % BUNDLES == bundle)
            if not (len(places) and len(learners)):
                continue
            which, mine = device.put(learners), values[device.put(places)]
            slopes, shifts, heads, biases = (each[which] for each in placed)
            hidden = (slopes.reshape(-1, width) @ mine.T).reshape(*shifts.shape, -1)
            hidden += shifts[..., None]
            active = hidden > 0
            hidden *= active
            misses = heads @ hidden + biases[..., None]  # (network, output, row)
            truth = part.truths[number][places]
            if targets is None:
                misses = xp.exp(misses - xp.amax(misses, axis=1, keepdims=True))
                misses /= misses.sum(axis=1, keepdims=True)
                misses[:, device.put(truth), device.put(np.arange(len(truth)))] -= 1
            else:
                centres, spreads = targets[learners].T[..., None, None]
                misses -= device.put(((truth - centres) / spreads).astype(np.float32))
            back = heads.mT @ misses
            back *= active
            by_slopes = (back.reshape(-1, len(places)) @ mine).reshape(slopes.shape)
            found = by_slopes, back.sum(axis=2), misses @ hidden.mT, misses.sum(axis=2), len(places)
            for total, each in zip(totals, found, strict=True):
                total[which] += each
    return totals
