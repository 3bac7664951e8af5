"""One layer fitted on folds of the test's own choosing."""

from aqstore.probing import learners
from aqstore.probing.features import Features, Source
from aqstore.probing.folds import Folds
from aqstore.probing.footprints import Effort, Learner, Method
from aqstore.probing.probes import apply
from aqstore.probing.workers import Workers


def folds_of(fold_of_row, kind="grouped"):
    return Folds(fold_of_row, fold_of_row.max() + 1, kind)


def fitted(store_of, x, truth, folds, effort=None, tile_rows=150, **learner):
    """Integers are classes."""
    store, effort = store_of(x, score=truth), effort or Effort(16)
    method = Method(effort, effort, tile_rows, kept=x.nbytes)
    source = Source(*Source.cut(store, store.arrays()[0], 0, tile_rows), folds.of_row, [truth])
    features = Features.of(source, method, Workers(), None)
    return learners.fit(features, folds, [truth.dtype.kind == "i"], Learner(**learner), method)[0]


def outputs(probe, x):
    return apply(probe.tensors(), x, probe.classifies)
