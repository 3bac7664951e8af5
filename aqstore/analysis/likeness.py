"""Whether two runs' scores mean the same, so that they can be ranked."""

from typing import Any

import numpy as np
import pandas as pd

from aqstore.analysis.caveats import same_folds
from aqstore.analysis.sweeps import Record, Sweep
from aqstore.errors import listing
from aqstore.probing.narrowing import text_keys
from aqstore.store.files import digest, digest_of


def _digest(cells: pd.Series | np.ndarray) -> str:
    return digest(pd.util.hash_pandas_object(pd.Series(cells), index=False).to_numpy().tobytes())


def protocol(sweep: Sweep) -> dict[str, Any]:
    """All that decides a score, other than the model, by the name that a reader knows it."""
    sample, run = sweep.sample, sweep.run
    rows, settings = sample.every, run.results.run["settings"]
    folds = run.results.folds(sample.target)
    tested = folds[folds["test"] == sweep.records[0]["test"]]
    return {
        "prompts": _prompts(sweep, rows.index.to_numpy()) if run.opened is not None else None,
        "rows": len(rows),
        "target values": (sample.used["task"], _digest(rows["truth"])),
        "folds": _digest(rows["fold"]),
        "test sets or their stores": (_digest(tested["truth"]), _test_prompts(sweep, tested)),
        "selection protocol": same_folds(run.results, sample.target),
        "penalties": settings.get("c" if sample.classes else "alphas"),
        "kind of probe": (settings.get("probe"), settings.get("per_head")),
    }


def _prompts(sweep: Sweep, positions: np.ndarray) -> str:
    """Their texts, and whatever was done to them on the way to the model."""
    store = sweep.run.narrow.at(positions)
    texts, recipe = text_keys(store), store.manifest.recipe
    chat = recipe and recipe.chat and (recipe.role or "chat")
    return digest_of([None if texts is None else _digest(texts), chat])


def _test_prompts(sweep: Sweep, tested: pd.DataFrame) -> str | None:
    """A run does not say where another store lies, so only the very same one is known alike."""
    if tested.empty or sweep.run.opened is None:
        return None
    settings, name = sweep.run.results.run["settings"], sweep.records[0]["test"]
    if settings["test"][name] != settings["store_digest"]:
        return settings["test"][name]
    return _prompts(sweep, tested["row"].to_numpy())


def rank(records: list[Record], protocols: list[dict[str, Any]]) -> None:
    """Give each record its `rank` by `value`, or else a reason why it is `unranked`."""
    unknown = [r["name"] for r, p in zip(records, protocols, strict=True) if not p["prompts"]]
    reason = None
    if len(records) < 2:
        reason = "no other run has this target, site and pool"
    elif unknown:
        reason = f"the prompts of {listing(unknown)} cannot be checked without the store"
    elif differing := [k for k in protocols[0] if any(p[k] != protocols[0][k] for p in protocols)]:
        reason = f"the runs differ in {listing(differing)}"
    values = [record["value"] for record in records if record["value"] is not None]
    for record in records:
        own = reason or (None if record["value"] is not None else "it has no score")
        record["rank"] = None if own else 1 + sum(value > record["value"] for value in values)
        record["unranked"] = own
