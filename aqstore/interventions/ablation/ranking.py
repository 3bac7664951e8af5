"""Which components carry most of a probe's signal, to first order, in the training groups."""

import numpy as np
import torch

from aqstore.analysis.asymmetry import TIERS
from aqstore.analysis.statistics import Undefined
from aqstore.console import progress
from aqstore.errors import AqstoreError
from aqstore.interventions.ablation.ablations import Fills
from aqstore.interventions.ablation.halves import Halves
from aqstore.interventions.ablation.passes import Passes
from aqstore.interventions.attribution import for_gradients, gradients
from aqstore.interventions.components import Components
from aqstore.interventions.readouts import Readout
from aqstore.models.runner import Runner

RANKS = ("signal", "asymmetry")


def row_weights(halves: Halves, rank: str) -> np.ndarray:
    """(row, output), such that the weighted outputs add up to the slope of prediction on truth.

    For `asymmetry`, to that slope in the low tiers minus the slope in the high ones. Either way a
    shift of all predictions alike counts for nothing.
    """
    truth, classes = halves.training["code"].to_numpy(), halves.probe.sample.classes
    if rank == "signal":
        return _slope(np.eye(len(classes))[truth] if classes else np.outer(truth, [0, 1]))
    try:
        halves.words(halves.training, truth)
    except Undefined as reason:
        raise AqstoreError(f"There is no asymmetry to rank by: {reason}.") from None
    found, tiers, middle = np.zeros((len(truth), 2)), halves.tiers(halves.training), TIERS // 2
    for sign, rows in ((1, tiers <= middle), (-1, tiers >= middle)):
        found[rows, 1] += sign * _slope(truth[rows])
    return found


def _slope(truth: np.ndarray) -> np.ndarray:
    centred = truth - truth.mean(axis=0)
    return centred / np.sum(centred**2)


def shares(
    passes: Passes, runner: Runner, parts: Components, weights: np.ndarray, fills: Fills
) -> np.ndarray:
    """For each component, the weighted outputs that would go with it, as a share of the signal."""
    readout = Readout.of_probe(passes.subject, passes.halves.probe, passes.frozen)
    signal_weights, signals = torch.from_numpy(row_weights(passes.halves, "signal")), list[float]()
    lost = torch.zeros(len(parts.taps), parts.count, dtype=torch.float64)

    def objective(rows: np.ndarray, values: torch.Tensor) -> torch.Tensor:
        bar.update(len(rows))
        outputs = readout.outputs(values)
        signals.append(float((outputs.detach() * signal_weights[rows]).sum()))
        return outputs * torch.from_numpy(weights[rows])

    runner = for_gradients(passes.subject, runner)
    with progress("Ranking", len(weights), "rows") as bar:
        for _, at, own, slope in gradients(runner, passes.training, parts.taps, readout, objective):
            gone = ((own - fills[at].to(own)) * slope).sum(dim=0, keepdim=True)
            lost[parts.layers.index(at[1])] += parts.sums(gone)[0].cpu()
    return (lost.flatten() / sum(signals)).numpy()
