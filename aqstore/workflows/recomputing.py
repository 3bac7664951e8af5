"""`recompute`: digests show that a store is whole, and only its model that it is right."""

from collections.abc import Iterator, Sequence
from os import PathLike
from typing import Any

import numpy as np
import torch

from aqstore.console import progress
from aqstore.errors import AqstoreError
from aqstore.interventions.distances import TOLERANCES, distances
from aqstore.interventions.samples import Sample
from aqstore.interventions.store_model import Model, recipe_of, store_model
from aqstore.store.manifest import Array
from aqstore.workflows.inputs import open_prompts
from aqstore.workflows.mismatches import Mismatches

GROUP_BYTES = 2**28  # of stored values, for the rows that run together


def recompute(
    store: str | PathLike[str],
    rows: int,
    model: Model | None = None,
    *,
    tokenizer: Any = None,
    trust_remote_code: bool = False,
    device: str | torch.device | None = None,
    memory: int | str | None = None,
    tolerance: float | None = None,
) -> dict[str, Any]:
    """Run so many `rows`, evenly spread, through the store's model, and compare every vector.

    Returns the `rows` compared, their largest `distance` and the `tolerance`, or names the rows
    and layers that differ. A model that is not on the Hub must be given.
    """
    opened = open_prompts(store)
    arrays, usual = opened.arrays(), TOLERANCES[recipe_of(opened).dtype]
    if not isinstance(rows, int | np.integer) or rows < 1:
        raise AqstoreError(f"--recompute takes a number of rows, 1 or more, and not {rows!r}.")
    if not 0 <= (tolerance := usual if tolerance is None else tolerance) < 1:
        raise AqstoreError(f"--tolerance takes a relative distance, such as {usual}.")
    spread = np.linspace(0, len(opened) - 1, min(rows, len(opened))).round().astype(int)
    found = Mismatches(tolerance)
    with store_model(opened, model, tokenizer, trust_remote_code, device, memory) as source:
        chosen = source.samples(opened.positions[spread], arrays)
        longest = max((len(r.tokens.content) for s in chosen for r in s.readings), default=1)
        with (
            source.running(arrays, longest, "alone") as runner,
            progress("Recomputing", len(chosen), "rows") as bar,
        ):
            for group in _groups(chosen, arrays):
                for sample, own in zip(group, distances(runner, group, arrays), strict=True):
                    found.add(sample.position, own)
                bar.update(len(group))
    found.require_none(opened.name, len(chosen))
    return {"rows": len(chosen), "distance": found.worst, "tolerance": tolerance}


def _groups(chosen: Sequence[Sample], arrays: Sequence[Array]) -> Iterator[list[Sample]]:
    """A streamed model is read once for each group."""
    group: list[Sample] = []
    held = 0
    for sample in chosen:
        tokens = sum(len(reading.tokens.content) for reading in sample.readings)
        size = sum(array.row_bytes * (tokens if array.ragged else 1) for array in arrays)
        if group and held + size > GROUP_BYTES:
            yield group
            group, held = [], 0
        group.append(sample)
        held += size
    yield group
