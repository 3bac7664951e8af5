"""`score`: what a run's probes make of words and prompts that it has not seen."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import torch

from aqstore.console import log
from aqstore.errors import AqstoreError, listing
from aqstore.interventions.predictions import predictions, tabled, tiers_follow_scores
from aqstore.interventions.queries import (
    Queries,
    RowFinder,
    Wording,
    pools_marked_spans,
    read_queries,
    trained_templates,
)
from aqstore.interventions.store_model import Model, StoreModel, store_model
from aqstore.interventions.stored_probe import rerunnable
from aqstore.models.runner import Key, Runner
from aqstore.probing.results import Results, open_results
from aqstore.store.manifest import Array
from aqstore.store.reader import Store


def score(
    results: str | PathLike[str] | Results,
    texts: str | Sequence[str],
    *,
    prompt: bool = False,
    span: str | None = None,
    model: Model | None = None,
    tokenizer: Any = None,
    trust_remote_code: bool = False,
    device: str | torch.device | None = None,
    memory: int | str | None = None,
) -> pd.DataFrame:
    """A row for each text and each probe of the run: its `prediction`, `tier` and `confidence`.

    Where the store came from a lexicon, a text is a word, and its predictions are averaged over
    each language's templates. With `prompt`, or in any other store, it is a whole prompt, of which
    the `word` pool averages the `span`. A model that is not on the Hub must be given.
    """
    run = open_results(results)
    with closing(Scorer(run, model, tokenizer, trust_remote_code, device, memory)) as scorer:
        return scorer.answer(texts, prompt, span).table


@dataclass(frozen=True)
class Answer:
    table: pd.DataFrame  # as `score` gives it
    values: dict[Key, np.ndarray]  # (prompt, feature)
    owners: np.ndarray  # each prompt's text and language, by number


class Scorer:
    """A run's probes and their model, which stays loaded from the first answer until `close`."""

    def __init__(self, run: Results, *options: Any) -> None:
        """`options` are those of `store_model`."""
        self.run, self.store, self._options = run, rerunnable(run).store, options
        self.trained = {
            own["target"]: _training_rows(run, own["target"]) for own in run.run["targets"]
        }
        self._probed, self._finder = _arrays(self.store, run.records), RowFinder(self.store)
        self._held, self._checked = ExitStack(), False
        self._runner: Runner | None = None

    @cached_property
    def templates(self) -> list[Wording]:
        return trained_templates(self.store, np.concatenate([*self.trained.values()]))

    @cached_property
    def _source(self) -> StoreModel:
        return self._held.enter_context(store_model(self.store, *self._options))

    @cached_property
    def _binned(self) -> bool:
        return tiers_follow_scores(self.store)

    def load(self, longest: int) -> Runner:
        """The first call places the model, with room for prompts of so many tokens."""
        if self._runner is None:
            self._runner = self._held.enter_context(self._source.running(self._probed, longest))
        return self._runner

    def close(self) -> None:
        self._held.close()

    def answer(
        self, texts: str | Sequence[str], prompt: bool, span: str | None, **only: str
    ) -> Answer:
        """From all probes, or `only` those of a `target`, `site` and `pool`."""
        queries = read_queries(self.store, texts, [] if prompt else self.templates, span)
        records = [record for record in self.run.records if only.items() <= record.items()]
        arrays = _answerable(self.store, _arrays(self.store, records), queries)
        reader = self._source.reader(arrays)
        tokens = reader.tokens(read := reader.texts(queries.prompts))
        if any(tokens.cut):
            log.warning(f"Truncated {sum(map(bool, tokens.cut))} prompts, as the store does.")
        runner = self.load(int(tokens.lengths.max()))
        if not self._checked:
            self._source.require_same(runner.engine, self._probed)
            self._checked = True
        values = _finite(replace(runner, pools=reader.pools).gather(tokens))
        found = predictions(self.run, records, arrays, values, queries)
        alike = self._finder.like(queries, read.texts)
        seen = {t: [np.isin(own, rows).any() for own in alike] for t, rows in self.trained.items()}
        return Answer(tabled(self.run, queries, found, seen, self._binned), values, queries.owners)


def _training_rows(run: Results, target: str) -> np.ndarray:
    folds = run.folds(target)
    return folds["row"][folds["test"].isna()].to_numpy()


def _arrays(store: Store, records: Sequence[dict[str, Any]]) -> list[Array]:
    """Those that were probed, with just the layers that were."""
    probed = {(record["site"], record["pool"], record["layer"]) for record in records}
    return [
        array.model_copy(update={"layers": layers})
        for array in store.arrays()
        if (layers := tuple(n for n in array.layers if (array.site, array.pool, n) in probed))
    ]


def _answerable(store: Store, arrays: list[Array], queries: Queries) -> list[Array]:
    others = [array for array in arrays if array.pool != "word"]
    if queries.prompts.has_spans or others == arrays or not pools_marked_spans(store):
        return arrays
    needs = "The `word` pool needs the part of each prompt to average. Give it with --span."
    if not others:
        raise AqstoreError(needs)
    log.warning(f"{needs} Scoring with {listing({array.pool: 0 for array in others})} alone.")
    return others


def _finite(found: dict[Key, torch.Tensor]) -> dict[Key, np.ndarray]:
    if layers := [key[2] for key, values in found.items() if not values.isfinite().all()]:
        raise AqstoreError(
            f"These texts' activations are not finite at layer {min(layers)}. If they overflowed "
            "float16, extract and probe anew in float32."
        )
    return {key: values.numpy() for key, values in found.items()}
