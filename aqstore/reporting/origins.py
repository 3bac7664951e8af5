"""Provenance, and commands rebuilt from what stores and runs record. None names a folder."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from aqstore.analysis.samples import Run
from aqstore.errors import listing
from aqstore.probing.results import Results
from aqstore.reporting.exhibits import Origin
from aqstore.reporting.interventions.folders import Intervention
from aqstore.store.manifest import Manifest
from aqstore.store.selection import conditions, layer_ranges
from aqstore.store.summary import facts, summarise

REPEATED = ("where", "train", "test", "clean", "corrupted")  # flags with one value each time
AS_SAVED = (
    *("where", "train", "probe", "alphas", "c", "select", "folds", "seed", "per_head"),
    *("ignore_groups", "force", "by", "transfer", "permutations"),
)


def command(name: str, *arguments: str, **options: Any) -> str:
    """From a Python call's arguments."""
    return shlex.join(["aqstore", name, *arguments, *_flags(options)])


def _flags(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, bool):
            yield from [flag] * value
        elif value is not None:
            value = conditions(value) if isinstance(value, Mapping) else value
            parts = [*map(str, value if isinstance(value, list | tuple) else [value])]
            for part in parts if name in REPEATED else filter(None, [",".join(parts)]):
                yield from (flag, part)


def store_name(results: Results) -> str:
    return Path(str(results.store_path).partition("?")[0]).name


def without_folders(texts: Iterable[str], results: Results) -> list[str]:
    """An error about a missing store gives its whole path."""
    return [text.replace(str(results.store_path), store_name(results)) for text in texts]


def of_run(name: str, run: Run) -> Origin:
    results, store = run.results, store_name(run.results)
    known, commands = {"store": store}, [_probe(results, store, name)]
    if run.opened is not None:
        known |= facts(summarise(run.opened.manifest))
        commands[:0] = _extract(run.opened.manifest, store)
    known["digest"] = results.run["settings"]["store_digest"]
    known["probed"] = "\n".join(
        f"{used['target']}: {used['rows']:,} rows in {used['groups']:,} groups and "
        f"{used['folds']} {used['fold_kind']} folds"
        for used in results.run["targets"]
    )
    known["probed with"] = listing(" ".join(own) for own in results.run["libraries"].items())
    return Origin(name, known, commands)


def _extract(manifest: Manifest, out: str) -> Iterator[str]:
    """A store of arrays, or of several stores' rows, has no one command."""
    if not (recipe := manifest.recipe) or manifest.sources or manifest.appended:
        return
    model = (manifest.provenance.model or "").removesuffix(" (random weights)")
    yield command(
        "extract",
        model=model,
        revision=recipe.weights.partition("commit:")[2],
        random_weights=recipe.weights.startswith("random:"),
        dataset=manifest.provenance.dataset,
        chat=bool(recipe.chat),
        role=recipe.role,
        truncate=recipe.truncate,
        site=recipe.sites,
        pool=recipe.pools,
        layers=layer_ranges(recipe.layers),
        dtype=recipe.dtype,
        out=out,
    )


def _probe(results: Results, store: str, out: str) -> str:
    settings, scores = results.run["settings"], results.scores
    tasks, layers = set(settings["targets"].values()), {*map(tuple, settings["layers"].values())}
    # Naming a group says that it means the same in a test store, so only the user may.
    elsewhere = set(settings["test"].values()) - {settings["store_digest"]}
    return command(
        "probe",
        store,
        target=list(settings["targets"]),
        task=tasks.pop() if len(tasks) == 1 else None,
        group=settings["group"] if settings.get("group_spans_stores") or not elsewhere else None,
        site=list(scores["site"].unique()),
        pool=list(scores["pool"].unique()),
        layers=layer_ranges(layers.pop()) if len(layers) == 1 else None,
        test=list(settings["test"]),
        **{name: settings.get(name) for name in AS_SAVED},
        no_controls=not settings["controls"],
        out=out,
    )


def of_intervention(title: str, done: Intervention, run: str | None) -> Origin:
    return Origin(title, {}, [command(done.kind, *filter(None, [run]), **done.settings)])
