"""`recompute`: digests show that a store is whole, and only its model that it is right."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cache
from os import PathLike
from typing import Any

import numpy as np
import torch

from aqstore.console import log, progress
from aqstore.errors import AqstoreError
from aqstore.extraction.plan import find_room
from aqstore.extraction.ranks import Ranks
from aqstore.extraction.reading import Reader
from aqstore.memory import read_memory
from aqstore.models import anatomy, devices, loading, sites
from aqstore.models.checkpoint import Checkpoint
from aqstore.models.hooks import evaluating
from aqstore.models.pools import POOLS
from aqstore.models.recorded import given_model, recorded_model
from aqstore.models.runner import Key, Runner
from aqstore.models.tokens import Tokens
from aqstore.store.files import TOKEN_STATS
from aqstore.store.manifest import Array
from aqstore.store.pieces import Origin
from aqstore.store.selection import choose_layers, one_of
from aqstore.store.shards import Tile
from aqstore.workflows.findings import Distances, Findings
from aqstore.workflows.inputs import open_prompts
from aqstore.workflows.samples import Sample, samples

# The relative L2 distance within which two runs give the same values.
TOLERANCES = {"float32": 1e-4, "float16": 0.03, "bfloat16": 0.1}
GROUP_BYTES = 2**28  # of stored values, for the rows that run together


def recompute(
    store: str | PathLike[str],
    rows: int,
    model: str | PathLike[str] | torch.nn.Module | None = None,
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
    opened, cap = open_prompts(store), None if memory is None else read_memory(memory)
    origin, arrays = Origin(opened.place, opened.manifest), opened.arrays()
    if (recipe := origin.manifest.recipe) is None or not origin.tables.has(TOKEN_STATS):
        raise AqstoreError(f"{opened.name} was made from arrays, so it has no model to run.")
    if not isinstance(rows, int | np.integer) or rows < 1:
        raise AqstoreError(f"--recompute takes a number of rows, 1 or more, and not {rows!r}.")
    if model is None and (trust_remote_code or tokenizer is not None):
        raise AqstoreError("Name the model that you trust, or whose tokenizer it is, with --model.")
    usual = TOLERANCES[one_of("The store's dtype", recipe.dtype, [*TOLERANCES])]
    if not 0 <= (tolerance := usual if tolerance is None else tolerance) < 1:
        raise AqstoreError(f"--tolerance takes a relative distance, such as {usual}.")
    pools = tuple({one_of("The store's pool", array.pool, POOLS): 0 for array in arrays})
    spread = np.linspace(0, len(opened) - 1, min(rows, len(opened))).round().astype(int)
    with ExitStack() as closing:
        if model is None:
            name = origin.manifest.provenance.model
            checkpoint = closing.enter_context(recorded_model(name, recipe))
        else:
            checkpoint = given_model(model, tokenizer, recipe, trust_remote_code)
        role = recipe.role if "word" in pools else None
        reader = Reader(checkpoint, pools, bool(recipe.chat), role, recipe.truncate)
        chosen = list(samples(origin, opened.positions[spread], reader))
        longest = max((len(r.tokens.content) for s in chosen for r in s.readings), default=1)
        runner = _runner(checkpoint, arrays, recipe.dtype, longest, device, cap, closing)
        found = Findings(tolerance)
        with progress("Recomputing", len(chosen), "rows") as bar:
            for group in _groups(chosen, arrays):
                for sample, own in zip(group, _distances(runner, group, arrays), strict=True):
                    found.add(sample.position, own)
                bar.update(len(group))
    found.require_none(opened.name, len(chosen))
    return {"rows": len(chosen), "distance": found.worst, "tolerance": tolerance}


def _runner(
    checkpoint: Checkpoint,
    arrays: Sequence[Array],
    dtype_name: str,
    longest: int,
    asked: str | torch.device | None,
    cap: int | None,
    closing: ExitStack,
) -> Runner:
    """It runs each prompt alone, as transformers would: the tolerances are distances from that."""
    home = None if isinstance(checkpoint.source, str) else loading.home(checkpoint.source)[0]
    device = devices.choose_device(asked or home)
    dtype = devices.choose_dtype(dtype_name, checkpoint.config, device)
    outline = anatomy.text_model(loading.outline(checkpoint, dtype))
    taps: dict[sites.Point, sites.Tap] = {}
    for array in arrays:
        layers = choose_layers(array.layers, range(len(anatomy.blocks(outline)) + 1))
        taps |= sites.choose_taps(outline, [array.site], layers)
    depth, room = sites.depth(taps), find_room(device, dtype, cap, asked, Ranks())
    placement = loading.choose_placement(checkpoint, depth, longest, room)
    log.info("%s is %s.", checkpoint.name, placement)
    closing.enter_context(devices.using(placement.devices, cap))
    engine = loading.load(checkpoint, depth, placement)
    closing.enter_context(evaluating(engine.model))
    return Runner(engine, "alone", taps, [*{array.pool for array in arrays}])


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


def _distances(runner: Runner, group: list[Sample], arrays: Sequence[Array]) -> list[Distances]:
    """For each row, by array and layer, the distance of its furthest vector."""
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
