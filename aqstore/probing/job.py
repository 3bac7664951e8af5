"""`probe`: from a store to a results folder."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from aqstore.console import log
from aqstore.probing import settings as read
from aqstore.probing.account import account
from aqstore.probing.cells import Cell, solve
from aqstore.probing.designs import Design, design
from aqstore.probing.features import Resources
from aqstore.probing.records import cell_records, target_records
from aqstore.probing.results import RESULTS, Results, ResultsWriter
from aqstore.probing.splits import Test, split_rows
from aqstore.probing.sweep import Sweep
from aqstore.probing.targets import TASKS
from aqstore.store.files import digest, digest_of
from aqstore.store.reader import newest_store, open_store
from aqstore.store.selection import Layers, Names, Where, choose_layers, conditions, one_of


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
    task, budget = task and one_of("--task", task, TASKS), read.read_memory(memory)
    nested = one_of("--select", select, read.SELECTIONS) == "nested"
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
        for line in account(entry.describe(), nested):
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
            found += cell_records(cell, outcome)
        return found

    found = [record for cell in sweep.run(run) for record in cell]
    results = writer.finish(
        [record for entry in designs for record in target_records(entry, found, select, controls)]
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
