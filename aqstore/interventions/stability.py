"""How little a prompt's activation turns when its embeddings are disturbed."""

from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn import functional

from aqstore.console import progress
from aqstore.errors import AqstoreError
from aqstore.interventions.samples import Sample, require_read
from aqstore.interventions.store_model import Model, store_model
from aqstore.models.batches import Batch
from aqstore.models.runner import Edit, Key, Runner
from aqstore.models.sites import Point, Tap
from aqstore.models.tokens import Tokens
from aqstore.store.reader import open_store

GROUP_ROWS = 1024  # that run together
TABLE_ROWS = 4096  # of the embedding table, that are measured together


def stability(
    store: str | PathLike[str],
    layer: int,
    pool: str | None = None,
    site: str | None = None,
    *,
    model: Model | None = None,
    draws: int = 10,
    noise: float = 0.1,
    **options: Any,
) -> pd.Series:
    """For each row, the mean cosine between its stored activation and `draws` disturbed ones.

    Gaussian noise is added to every token's embedding, before positions are. Its SD is `noise`
    times the SD of all the numbers in the model's table of token embeddings, and so is the same
    for every row. `options` are `tokenizer`, `trust_remote_code`, `device` and `memory`.
    """
    opened = open_store(store)
    if draws < 1 or not 0 <= noise < np.inf:
        raise AqstoreError("Stability takes 1 or more `draws`, and a `noise` of 0 or more.")
    clean = opened.activations(layer, pool, site)
    arrays = [array.model_copy(update={"layers": (layer,)}) for array in opened.arrays(site, pool)]
    if arrays[0].ragged:
        raise AqstoreError("Stability is of one vector for each prompt. Choose another pool.")
    if not len(opened):
        raise AqstoreError(f"The selection from {opened.name} has no rows. Select some.")
    cosines = np.empty(len(opened))
    with (
        store_model(opened, model, **options) as source,
        source.running(arrays, int(opened.token_stats["token_count"].max())) as runner,
        progress("Adding noise", len(opened), "rows") as bar,
    ):
        source.require_same(runner.engine, arrays)
        scale = noise * _embedding_sd(runner)
        for first in range(0, len(opened), GROUP_ROWS):
            part = slice(first, first + GROUP_ROWS)
            group = source.samples(opened.positions[part], arrays)
            cosines[part] = _mean_cosines(runner, group, clean[part].compute(), draws, scale)
            bar.update(len(group))
    return pd.Series(cosines, pd.Index(opened.positions), name="stability")


@torch.no_grad()
def _embedding_sd(runner: Runner) -> float:
    """Through the module, which in some families scales the table's numbers."""
    model = runner.engine.model
    ids = torch.arange(model.config.vocab_size, device=runner.engine.device)
    sums = np.zeros(2)
    for part in ids.split(TABLE_ROWS):
        variance, mean = map(float, torch.var_mean(model.get_input_embeddings()(part).float()))
        sums += len(part) / len(ids) * np.array([mean, variance + mean**2])
    return float(np.sqrt(sums[1] - sums[0] ** 2))


def _mean_cosines(
    runner: Runner, group: list[Sample], clean: np.ndarray, draws: int, scale: float
) -> np.ndarray:
    require_read(group)
    owners = np.repeat(np.arange(len(group)), [len(sample.readings) for sample in group])
    tokens = Tokens.join([reading.tokens for sample in group for reading in sample.readings])
    # A token's noise is seeded by the prompt up to it. So it does not depend on the other rows,
    # and prompts that start alike can still share that work in a prefix tree.
    cosines, seeds = np.empty((draws, len(owners))), tokens.prefixes

    def disturb(draw: int, batch: Batch, _: Point, hidden: torch.Tensor) -> torch.Tensor:
        added = np.zeros(hidden.shape, np.float32)
        cells, firsts = np.unique(batch.cells, return_index=True)
        for cell, seed in zip(cells, seeds[tokens.of_rows(batch.rows)][firsts], strict=True):
            np.random.default_rng([draw, int(seed)]).standard_normal(dtype="f4", out=added[cell])
        return (hidden + scale * torch.from_numpy(added).to(hidden.device)).to(hidden.dtype)

    def compare(draw: int, _: Key, rows: np.ndarray, values: torch.Tensor) -> None:
        stored = torch.from_numpy(clean[owners[rows]]).double()
        cosines[draw, rows] = functional.cosine_similarity(values.cpu().double(), stored).numpy()

    model, batches = runner.engine.model, runner.plan(tokens)
    path = next(at for at, own in model.named_modules() if own is model.get_input_embeddings())
    for draw in range(draws):
        edit = Edit({("embeddings", 0): Tap(path)}, partial(disturb, draw))
        runner.run(tokens, batches, partial(compare, draw), edit=edit)
    # Of the ways in which a row may have been marked, the stored one lies nearest.
    return pd.Series(cosines.mean(axis=0)).groupby(owners).max().to_numpy()
