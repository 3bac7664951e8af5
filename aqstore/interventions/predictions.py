"""What a run's stored probes make of new activations."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from aqstore.errors import AqstoreError
from aqstore.interventions.queries import Queries
from aqstore.models.runner import Key
from aqstore.probing.calibration import chance_columns
from aqstore.probing.narrowing import narrowed
from aqstore.probing.results import Results
from aqstore.prompts.lexicon import tiers
from aqstore.store.manifest import Array
from aqstore.store.reader import Store
from aqstore.store.selection import head_features

AXES = ("target", "site", "pool", "layer", "head")
FIELDS = ("in_sample", *AXES, "best", "prediction", "tier", "spread", "confidence")

Predictions = Iterator[tuple[dict[str, Any], pd.DataFrame]]


def predictions(
    run: Results,
    records: Sequence[dict[str, Any]],
    arrays: Sequence[Array],
    values: dict[Key, np.ndarray],
    queries: Queries,
) -> Predictions:
    """Each probe's place in the run, and its predictions by text. A failed fit has no probe."""
    by_name = {(array.site, array.pool): array for array in arrays}
    scored = (record for record in records if record["cv_value"] is not None)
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
    chances = by_word[chance_columns(classes)].mean()
    chosen = [classes[number] for number in chances.to_numpy().argmax(axis=1)]
    return chances.assign(prediction=chosen, confidence=chances.max(axis=1))


def tabled(
    run: Results, queries: Queries, made: Predictions, seen: Mapping[str, Any], binned: bool
) -> pd.DataFrame:
    """`seen` tells each target's queries that are in sample. `binned` scores also give a tier."""
    asked, parts = queries.table, []
    for cell, found in made:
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


def tiers_follow_scores(store: Store) -> bool:
    if not {"score", "tier"} <= {*store.manifest.columns}:
        return False
    rows = narrowed(store, ["score", "tier"]).rows
    made = tiers(rows["score"])
    return made is not None and made.astype("string").equals(rows["tier"].astype("string"))
