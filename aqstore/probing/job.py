"""`probe`: from a store to a results folder."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from aqstore.console import log
from aqstore.errors import listing
from aqstore.probing import settings as read
from aqstore.probing.cells import Cell, chance, records, solve
from aqstore.probing.designs import Design, design
from aqstore.probing.features import Resources
from aqstore.probing.metrics import METRICS
from aqstore.probing.results import RESULTS, Results, ResultsWriter
from aqstore.probing.splits import Test, split_rows
from aqstore.probing.sweep import Sweep
from aqstore.probing.targets import TASKS
from aqstore.store.files import digest, digest_of
from aqstore.store.reader import newest_store, open_store
from aqstore.store.selection import Layers, Names, Where, choose_layers, conditions


def probe(
    store: str | PathLike[str] | None = None,
    *,
    target: Names | None = None,
    group: str | None = None,
    where: Where | None = None,
    pool: Names | None = None,
    site: Names | None = None,
    layers: Layers | None = None,
    task: str | None = None,
    alphas: str | float | Iterable[float] | None = None,
    select: str = "nested",
    folds: int | str = 5,
    train: Where | None = None,
    test: Test | Sequence[Test] | None = None,
    controls: bool = True,
    memory: int | str = "4GB",
    out: str | PathLike[str] | None = None,
) -> Results:
    """Fit and score a linear probe on every layer, and write the results folder.

    `store` is a path, a store or a selection from one; by default, the newest under ./stores. The
    other arguments are the flags of `aqstore probe`.
    """
    penalties, folds = read.read_penalties(alphas), read.read_folds(folds)
    task, budget = task and read.one_of("--task", task, TASKS), read.read_memory(memory)
    nested = read.one_of("--select", select, read.SELECTIONS) == "nested"
    if store is None:
        store = newest_store()
        log.info("Probing the newest store, %s.", store)
    opened = open_store(store)
    arrays = {array: choose_layers(layers, array.layers) for array in opened.arrays(site, pool)}
    tests = [test] if isinstance(test, str | PathLike | Mapping) else test or []
    split = split_rows(opened, where, train, tests)
    for other in split.tests.values():
        for array, chosen in arrays.items():
            read.require_comparable(opened, other, array, chosen)

    named_group = bool(group or opened.manifest.group)
    group = read.choose_group(opened, group)
    designs = [
        design(split, name, task, group, named_group, folds)
        for name in read.choose_targets(opened, target)
    ]
    for entry in designs:
        for line in _account(entry.describe(), nested):
            log.info(line)
    if penalties and all(entry.target.classes for entry in designs):
        log.info("--alphas is for regression, and has no effect here.")

    cells = [
        Cell(array, layer, bundle)
        for bundle in _bundles(designs)
        for array, chosen in arrays.items()
        for layer in chosen
    ]
    sweep = Sweep.plan(cells, budget)

    settings = {
        "store_digest": opened.manifest.digest,
        "targets": {entry.target.name: entry.target.task for entry in designs},
        "group": group,
        "where": [str(condition) for condition in conditions(where)],
        "train": [str(condition) for condition in conditions(train)],
        "test": {name: other.manifest.digest for name, other in split.tests.items()},
        "rows_digest": digest_of(
            [digest(rows.positions.tobytes()) for rows in (split.train, *split.tests.values())]
        ),
        "layers": {array.name: list(chosen) for array, chosen in arrays.items()},
        "alphas": penalties,
        "select": select,
        "folds": folds,
        "controls": controls,
    }
    default = RESULTS / f"{opened.path.stem}-{digest_of(settings)[:8]}"
    folder = Path(out).expanduser() if out else default
    writer = ResultsWriter(folder, opened.path, settings, designs)

    def run(cell: Cell, resources: Resources) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = []
        for outcome in solve(cell, penalties, nested, resources):
            writer.add(cell, outcome)
            found += records(cell, outcome)
        return found

    found = [record for cell in sweep.run(run) for record in cell]
    results = writer.finish(
        [record for entry in designs for record in _completed(entry, found, select, controls)]
    )
    log.info("Results: %s", folder)
    return results


def _bundles(designs: list[Design]) -> Iterable[list[Design]]:
    """Designs with the same training rows and folds."""
    bundles: dict[tuple[bytes, bytes], list[Design]] = {}
    for entry in designs:
        key = entry.train.store.positions.tobytes(), entry.folds.of_row.tobytes()
        bundles.setdefault(key, []).append(entry)
    return bundles.values()


def _completed(
    entry: Design, found: list[dict[str, Any]], select: str, controls: bool
) -> Iterator[dict[str, Any]]:
    """A target's records, with what only the whole sweep can say of them."""
    mine = [record for record in found if record["target"] == entry.target.name]
    leading = METRICS[entry.target.task][0].name
    # By cross-validation on the training rows: test rows choose nothing, not even this.
    ranked = [r for r in mine if r["metric"] == leading and r["cv_value"] is not None]
    best = {
        (record["site"], record["pool"]): record["layer"]
        for record in sorted(ranked, key=lambda record: (record["cv_value"], -record["layer"]))
    }
    scored = entry.tests or [entry.train]
    floors = {rows.name: chance(entry, rows) for rows in scored} if controls else {}
    for record in mine:
        record["select"] = None if entry.target.classes else select
        record["best"] = best.get((record["site"], record["pool"])) == record["layer"]
        if controls:
            record["chance"] = floors[record["test"]][record["metric"]].value
        yield record


def _account(used: dict[str, Any], nested: bool) -> Iterator[str]:
    """What a target's scores rest on, in words."""
    task = used["task"]
    if used["positive_class"] is not None:
        task += f", positive class {used['positive_class']} (against {used['classes'][0]})"
    elif used["classes"]:
        task += f" into {listing(used['classes'])}"
    group = f"group {used['group']}" if used["group"] else "no group column"
    yield (
        f"Target {used['target']}: {task}; {group}; {used['rows']:,} rows in {used['groups']:,} "
        f"groups and {used['folds']} {used['fold_kind']} folds."
    )
    if used["missing_labels"]:
        yield f"  Left out {used['missing_labels']:,} rows with a missing label."
    if not nested and not used["classes"]:
        yield "  same-folds picks the penalty on the rows it scores: cross-validated R² reads high."
    for test in used["tests"]:
        notes = {
            "missing_labels": "left out with a missing label",
            "dropped_as_seen": "dropped as also found in training",
            "in_training_groups": "in training groups, predicted by probes that held those out",
        }
        counts = "".join(f"; {test[key]:,} {note}" for key, note in notes.items() if test[key])
        yield f"  Test set {test['name']}: {test['rows']:,} rows{counts}."
        if test["unmatched_groups"]:
            yield (
                f"  Its rows cannot be matched by {listing(test['unmatched_groups'])}, so if they "
                "share groups with training, its scores read high. Give both stores a `word` "
                "column, or name with --group a column that means the same in both."
            )
