"""One cell of the sweep: a layer of one site and pool, probed for each target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_softmax

from aqstore.probing.designs import Design
from aqstore.probing.features import Features, Resources
from aqstore.probing.logistic import fit_logistic
from aqstore.probing.probes import Probe, outputs
from aqstore.probing.ridge import default_penalties, fit_ridge
from aqstore.store.manifest import Array


@dataclass(frozen=True)
class Cell:
    """`designs` share their training rows and folds, and so their reads and moments."""

    array: Array
    layer: int
    designs: Sequence[Design]


@dataclass(frozen=True)
class Outcome:
    """A design's result in a cell. `predictions` are for its training rows, then each test set."""

    design: Design
    probes: list[Probe]
    predictions: list[np.ndarray]

    @property
    def converged(self) -> bool:
        return all(probe.converged for probe in self.probes)


def solve(
    cell: Cell, penalties: Sequence[float] | None, nested: bool, resources: Resources
) -> Iterator[Outcome]:
    train, folds = cell.designs[0].train.store, cell.designs[0].folds
    features = Features.of(train, cell.array, cell.layer, resources)
    regressed = [design.target.values for design in cell.designs if not design.target.classes]
    penalties = penalties or default_penalties(len(train), cell.array.width)
    ridges = (
        fit_ridge(features, folds, np.array(regressed).T, penalties, nested) if regressed else []
    )

    for design in cell.designs:
        if design.target.classes:
            probes = fit_logistic(features, folds, design.target.values)
        else:
            probes = ridges.pop(0)
        found = [outputs(features, probes, folds.of_row)]
        for test in design.tests:
            (array,) = test.store.arrays(cell.array.site, cell.array.pool)
            unseen = Features.of(test.store, array, cell.layer, replace(resources, keep=False))
            found.append(outputs(unseen, probes, test.fold_of_row))
        yield Outcome(design, probes, [_predictions(design, values) for values in found])


def _predictions(design: Design, values: np.ndarray) -> np.ndarray:
    if not design.target.classes:
        return values[:, 0]
    binary = values.shape[1] == 1
    return log_softmax(
        np.column_stack([np.zeros(len(values)), values]) if binary else values, axis=1
    )
