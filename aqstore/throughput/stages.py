"""The stages of `bench`. Each races aqstore against the plain way, and compares their results."""

import copy
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
import torch

from aqstore.console import log, quiet
from aqstore.extraction.estimate import distinct_tokens, token_flops
from aqstore.extraction.job import Job, extract
from aqstore.probing.job import probe
from aqstore.store.importing import from_arrays
from aqstore.store.reader import Store, open_store
from aqstore.throughput import meters, plain

ROWS, BYTES = 2000, 10**8  # of the values that are written and read
PROBED_LAYERS = 3

Stage = dict[str, Any]


@dataclass(frozen=True)
class Track:
    repeats: int
    scratch: Path
    device: torch.device

    def run(
        self, name: str, contenders: Mapping[str, meters.Contender], **amounts: float
    ) -> tuple[Stage, dict[str, Any]]:
        """Each one's figures and last result. Each of `amounts` gives a rate."""
        log.info("Timing: %s.", name)
        with quiet(logging.WARNING):
            # Watching memory takes time, so that run is not timed. It also warms up.
            peaks = {
                who: meters.peak_bytes(partial(work, meters.unused(self.scratch)), self.device)
                for who, work in contenders.items()
            }
        with quiet():
            times, results = meters.race(contenders, self.repeats, self.scratch)
        stage: Stage = {"stage": name, "aqstore": None, "plain": None, "difference": None}
        for who, runs in times.items():
            stage[who] = {
                "seconds": median(runs),
                **{f"{unit}_per_second": count / median(runs) for unit, count in amounts.items()},
                **{f"peak_{place}_bytes": peak for place, peak in peaks[who].items()},
            }
        return stage, results


def extraction(track: Track, job: Job, texts: list[str], rate: float) -> tuple[Stage, Store]:
    """From a loaded model to synced files. The plain loop needs the whole model on one device."""
    model, options = job.runner.engine.model, job.options
    tokenizer = copy.deepcopy(job.checkpoint.tokenizer)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.convert_ids_to_tokens(0)
    tokenizer.padding_side = "right"

    def resident(out: Path) -> Store:
        given: dict[str, Any] = {"batching": options.batching, "ranks": False, "out": out}
        return extract(model, texts, tokenizer=job.checkpoint.tokenizer, **given)

    def placed(out: Path) -> Store:
        job.fill(out)
        return open_store(out)

    contenders: dict[str, Callable] = {"aqstore": placed}
    if job.placement.kind == "resident":
        looped = partial(plain.loop, model, tokenizer, texts)
        contenders = {"aqstore": resident, "plain": lambda out: plain.saved(looped(), out)}
    tokens = round(job.source.census.mean * len(texts))
    stage, results = track.run("extract", contenders, tokens=tokens, rows=len(texts))
    for who, computed in {"aqstore": distinct_tokens(job), "plain": tokens}.items():
        if figures := stage[who]:
            figures["matrix_share"] = computed * token_flops(job) / figures["seconds"] / rate
    if "plain" in results:
        # transformers gives the last layer after the final norm, and aqstore before it.
        stage["difference"] = distance(results["aqstore"], results["plain"][:, :-1])
    return stage, results["aqstore"]


def distance(store: Store, expected: torch.Tensor, rows: slice = slice(None)) -> float:
    """The largest relative distance of a stored vector from what `plain.loop` gave."""
    worst = 0.0
    for pool, layers in zip(plain.POOLS[-len(expected) :], expected, strict=True):
        for layer, values in enumerate(layers):
            found = torch.from_numpy(store.activations(layer, pool)[rows].compute())
            apart = (found - values).norm(dim=1) / values.float().norm(dim=1).clamp_min(1e-30)
            worst = max(worst, apart.max().item())
    return worst


def sample(store: Store) -> np.ndarray:
    """(layer, row, feature): the model's own values, as many on a slow machine as on a fast one."""
    (array,) = store.arrays(pool="last")
    count = np.clip(BYTES // (4 * ROWS * array.width), 1, len(array.layers) - 1)
    layers = np.linspace(array.layers[-1], 1, count, dtype=int).tolist()
    values = np.stack([store.activations(layer, "last")[:ROWS].compute() for layer in layers])
    # Rows that are used again get their features in another order, or they would compress too well.
    random, copies = np.random.default_rng(0), range((ROWS - 1) // len(store))
    again = [values[:, :, random.permutation(array.width)] for _ in copies]
    return np.ascontiguousarray(np.concatenate([values, *again], axis=1)[:, :ROWS])


def storage(track: Track, values: np.ndarray) -> tuple[list[Stage], Store]:
    """Write and read (layer, row, feature) values. The plain file is raw, and is not checked."""
    # Ridge regression takes as long for any target.
    rows = pd.DataFrame({"score": np.random.default_rng(0).random(ROWS), "group": range(ROWS)})

    def raw(out: Path) -> Path:
        plain.saved(torch.from_numpy(values), out)
        return out

    writers = {"aqstore": partial(from_arrays, values, rows), "plain": raw}
    write, written = track.run("write", writers, bytes=values.nbytes)  # type: ignore[arg-type]
    store, layers = written["aqstore"], range(len(values))
    readers = {
        "aqstore": lambda _: [store.activations(layer).compute() for layer in layers],
        "plain": lambda _: np.fromfile(written["plain"], np.float32).reshape(values.shape),
    }
    read, found = track.run("read", readers, bytes=values.nbytes)
    read["difference"] = float(np.abs(found["aqstore"] - found["plain"]).max())
    return [write, read], store


def probing(track: Track, store: Store, values: np.ndarray) -> Stage:
    """Ridge regression on a few layers: nine penalties in five folds, and no controls."""
    layers = range(len(values))[:PROBED_LAYERS]
    y, groups = store.rows["score"].to_numpy(), store.rows["group"].to_numpy()
    device = str(track.device) if track.device.type == "cuda" else "cpu"
    options: dict[str, Any] = {"select": "same-folds", "controls": False, "device": device}
    contenders = {
        "aqstore": lambda out: probe(store.path, layers=layers, out=out, **options).scores,
        # A job for each core is scikit-learn's fastest setting.
        "plain": lambda _: plain.grid_search((values[n] for n in layers), y, groups, jobs=-1),
    }
    stage, results = track.run("probe", contenders, layers=len(layers))
    r2 = results["aqstore"].query("metric == 'r2'")["value"]
    stage["difference"] = float((r2 - results["plain"]).abs().max())
    return stage
