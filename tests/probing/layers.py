"""One layer fitted on folds of the test's own choosing."""

from aqstore.probing import learners
from aqstore.probing.features import Features, Source
from aqstore.probing.folds import Folds
from aqstore.probing.footprints import Effort, Learner, Method
from aqstore.probing.probes import apply
from aqstore.probing.workers import Workers


def folds_of(fold_of_row, kind="grouped"):
    return Folds(fold_of_row, fold_of_row.max() + 1, kind)


def layer(store_of, x, truths, folds, effort=None, tile_rows=150):
    store, effort = store_of(x, score=truths[0]), effort or Effort(16)
    method = Method(effort, effort, tile_rows, kept=x.nbytes, other=effort)
    tiles = Source.cut(store, store.arrays()[0], 0, None, tile_rows)
    return Features.of(Source(*tiles, folds.of_row, truths), method, Workers(), None), method


def fitted(store_of, x, truth, folds, effort=None, **learner):
    """Integers are classes."""
    features, method = layer(store_of, x, [truth], folds, effort)
    return learners.fit(features, folds, [truth.dtype.kind == "i"], Learner(**learner), method)[0]


def outputs(probe, x):
    return apply(probe.tensors(), x, probe.classifies)
