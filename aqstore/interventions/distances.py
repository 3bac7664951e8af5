"""How far a store's vectors lie from those that its model gives now."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch

from aqstore.interventions.samples import Sample
from aqstore.models.runner import Key, Runner
from aqstore.models.tokens import Tokens
from aqstore.store.manifest import Array
from aqstore.store.shards import Tile

# The relative L2 distance within which two runs give the same values.
TOLERANCES = {"float32": 1e-4, "float16": 0.03, "bfloat16": 0.1}

Distances = dict[Key, float]  # one row's


def distances(runner: Runner, group: list[Sample], arrays: Sequence[Array]) -> list[Distances]:
    """For each row, by array and layer, the distance of its furthest vector.

    `runner` takes each prompt alone, as transformers would: the tolerances are distances from that.
    """
    owners = [sample for sample in group for _ in sample.readings]
    if not owners:
        return [{} for _ in group]
    tokens = Tokens.join([reading.tokens for sample in group for reading in sample.readings])
    by_key = {(a.site, a.pool, layer): a for a in arrays for layer in a.layers}
    # What the model never delivers, or delivers in another width, is as wrong as can be.
    found = {key: np.full(len(owners), np.inf) for key in by_key}

    @cache
    def stored(key: Key) -> np.ndarray:
        array = by_key[key]
        return Tile(array.width, tuple(s.piece.lines(array.name, key[2]) for s in owners)).read()

    def compare(key: Key, places: np.ndarray, values: torch.Tensor) -> None:
        if key in by_key and values.shape[1] == by_key[key].width:
            true = values.cpu().double().numpy()
            off, size = (np.linalg.norm(v, axis=1) for v in (stored(key)[places] - true, true))
            row = np.searchsorted(tokens.starts, places[0]) if by_key[key].ragged else places[0]
            found[key][row] = np.nan_to_num(off / size.clip(1e-30), nan=np.inf).max()

    runner.run(tokens, runner.plan(tokens), compare)
    each = iter([{key: float(found[key][at]) for key in found} for at in range(len(owners))])
    readings = ([next(each) for _ in sample.readings] for sample in group)
    return [min(own, key=lambda d: sum(d.values()), default={}) for own in readings]
