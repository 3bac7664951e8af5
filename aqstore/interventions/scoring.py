"""`score`: what a run's probes make of words and prompts that it has not seen."""

from collections.abc import Iterator, Sequence
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import torch

from aqstore.console import log
from aqstore.errors import AqstoreError, listing
from aqstore.interventions.queries import Queries, pools_marked_spans, read_queries, rows_like
from aqstore.interventions.store_model import Model, store_model
from aqstore.models.runner import Key, Runner
from aqstore.models.tokens import Tokens
from aqstore.probing.narrowing import narrowed
from aqstore.probing.results import Results, open_results
from aqstore.prompts.lexicon import tiers
from aqstore.store.manifest import TOKEN_POOL, Array
from aqstore.store.reader import Store, open_store
from aqstore.store.selection import head_features

AXES = ("target", "site", "pool", "layer", "head")
FIELDS = ("in_sample", *AXES, "best", "prediction", "tier", "spread", "confidence")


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
    run = results if isinstance(results, Results) else open_results(results)
    store = _store_of(run)
    trained = {own["target"]: _training_rows(run, own["target"]) for own in run.run["targets"]}
    queries = read_queries(store, np.concatenate([*trained.values()]), texts, prompt, span)
    arrays = _arrays(run, store, queries)
    with store_model(store, model, tokenizer, trust_remote_code, device, memory) as source:
        reader = source.reader(arrays)
        tokens = reader.tokens(read := reader.texts(queries.prompts))
        if any(tokens.cut):
            log.warning(f"Truncated {sum(map(bool, tokens.cut))} prompts, as the store does.")
        with source.running(arrays, int(tokens.lengths.max())) as runner:
            source.require_same(runner.engine, arrays)
            values = _activations(runner, tokens)
    alike, binned = rows_like(store, queries, read.texts), _tiers_follow_scores(store)
    seen = {t: np.array([np.isin(own, rows).any() for own in alike]) for t, rows in trained.items()}
    asked, parts = queries.table, []
    for cell, found in _predictions(run, arrays, values, queries):
        target, predicted = cell["target"], found["prediction"]
        if target == "tier" and "confidence" in found:
            found["tier"] = predicted
        elif target == "score" and binned and "confidence" not in found:
            found["tier"] = tiers(predicted.clip(0, 1))
        # As objects, so that one target's classes do not take the type of another's numbers.
        parts.append(asked.assign(in_sample=seen[target], **cell).join(found.astype(object)))
    if not parts:
        raise AqstoreError(f"No fit of {run.path.name} gave a score, so it has no probe to use.")
    table = pd.concat(parts).sort_index(kind="stable").reset_index(drop=True)
    names = [*dict.fromkeys([*asked.columns, *FIELDS, *table.columns])]
    return table.reindex(columns=names).astype(dict.fromkeys(names[names.index("spread") :], float))


def _store_of(run: Results) -> Store:
    store = open_store(run.store_path)
    if store.manifest.digest != run.run["settings"]["store_digest"]:
        raise AqstoreError(
            f"{store.name} has changed since {run.path.name} was probed, so nothing shows that its "
            "model still suits these probes. Run the same `aqstore probe` again."
        )
    if any(record["pool"] == TOKEN_POOL for record in run.records):
        raise AqstoreError(
            f"The probes of {run.path.name} are of single tokens. Probe another --pool to score "
            "words or prompts."
        )
    return store


def _training_rows(run: Results, target: str) -> np.ndarray:
    folds = run.folds(target)
    return folds["row"][folds["test"].isna()].to_numpy()


def _arrays(run: Results, store: Store, queries: Queries) -> list[Array]:
    """Those that were probed, with just the layers that were."""
    probed = {(record["site"], record["pool"], record["layer"]) for record in run.records}
    arrays = [
        array.model_copy(update={"layers": layers})
        for array in store.arrays()
        if (layers := tuple(n for n in array.layers if (array.site, array.pool, n) in probed))
    ]
    others = [array for array in arrays if array.pool != "word"]
    if queries.prompts.has_spans or others == arrays or not pools_marked_spans(store):
        return arrays
    needs = "The `word` pool needs the part of each prompt to average. Give it with --span."
    if not others:
        raise AqstoreError(needs)
    log.warning(f"{needs} Scoring with {listing({array.pool: 0 for array in others})} alone.")
    return others


def _activations(runner: Runner, tokens: Tokens) -> dict[Key, np.ndarray]:
    found: dict[Key, np.ndarray] = {}

    def keep(key: Key, rows: np.ndarray, values: torch.Tensor) -> None:
        if not values.isfinite().all():
            raise AqstoreError(
                f"These texts' activations are not finite at layer {key[2]}. If they overflowed "
                "float16, extract and probe anew in float32."
            )
        if key not in found:
            found[key] = np.empty((len(tokens.ids), values.shape[1]), np.float32)
        found[key][rows] = values.float().cpu().numpy()

    runner.run(tokens, runner.plan(tokens), keep)
    return found


def _predictions(
    run: Results, arrays: Sequence[Array], values: dict[Key, np.ndarray], queries: Queries
) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    """Each probe's place in the run, and its predictions by text. A failed fit has no probe."""
    by_name = {(array.site, array.pool): array for array in arrays}
    scored = (record for record in run.records if record["cv_value"] is not None)
    cells: dict[tuple, bool] = {tuple(map(own.get, AXES)): own["best"] for own in scored}
    for place, best in cells.items():
        target, site, pool, layer, head = place
        if array := by_name.get((site, pool)):
            features = slice(None) if head is None else head_features(array, head)
            own = values[site, pool, layer][:, features]
            found = run.predict(own, layer, target, pool, site, head)
            if len(queries.prompts.templates) > 1:
                found = _averaged(found, queries.owners, run.used(target)["classes"])
            yield dict(zip(AXES, place, strict=True), best=best), found


def _averaged(found: pd.DataFrame, owners: np.ndarray, classes: Sequence[Any]) -> pd.DataFrame:
    """Over each word's templates. Its class is the one of the highest mean probability."""
    by_word = found.groupby(owners)
    if not classes:
        return by_word.agg(prediction=("prediction", "mean"), spread=("prediction", "std"))
    chances = by_word[[f"p({c})" for c in classes]].mean()
    chosen = [classes[number] for number in chances.to_numpy().argmax(axis=1)]
    return chances.assign(prediction=chosen, confidence=chances.max(axis=1))


def _tiers_follow_scores(store: Store) -> bool:
    if not {"score", "tier"} <= {*store.manifest.columns}:
        return False
    rows = narrowed(store, ["score", "tier"]).rows
    made = tiers(rows["score"])
    return made is not None and made.astype("string").equals(rows["tier"].astype("string"))
