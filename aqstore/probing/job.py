"""`probe`: from a store to a results folder."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from os import PathLike
from pathlib import Path

from aqstore.console import log, progress
from aqstore.memory import read_memory
from aqstore.probing import settings as read
from aqstore.probing.account import account
from aqstore.probing.cells import Cell, Outcome
from aqstore.probing.designs import PAIR, Design, design
from aqstore.probing.footprints import Learner
from aqstore.probing.heap import release_freed_memory
from aqstore.probing.records import target_records
from aqstore.probing.results import RESULTS, Results
from aqstore.probing.ridge import default_penalties
from aqstore.probing.splits import Test, split_rows
from aqstore.probing.sweep import Run, Scheduler, plan_sweep, planner
from aqstore.probing.targets import TASKS
from aqstore.probing.units import choose_units
from aqstore.probing.writer import ResultsWriter, writing
from aqstore.store.files import digest, digest_of
from aqstore.store.opening import newest_store
from aqstore.store.places import local_path
from aqstore.store.reader import Store, open_store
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
    scheduler: "Scheduler | None" = None,
    device: str | None = None,
    out: str | PathLike[str] | None = None,
) -> Results:
    """Fit and score a linear probe on every layer, and write the results folder.

    `store` is a path, a URL, a store or a selection; by default, the newest under ./stores. The
    other arguments are the flags of `aqstore probe`; `scheduler` may be a Dask Client too.
    """
    penalties, folds = read.read_penalties(alphas), read.read_folds(folds)
    task, budget = task and one_of("--task", task, TASKS), read_memory(memory)
    nested = one_of("--select", select, read.SELECTIONS) == "nested"
    if store is None:
        store = newest_store()
        log.info("Probing the newest store, %s.", store)
    opened = open_store(store)
    opened = choose_units(opened, pool, target or read.default_targets(opened))
    arrays = {array: choose_layers(layers, array.layers) for array in opened.arrays(site, pool)}
    tests = [test] if isinstance(test, str | PathLike | Mapping) else test or []
    named_group = bool(group or opened.manifest.group)
    targets, group = read.choose_targets(opened, target), read.choose_group(opened, group)
    split = split_rows(opened, where, train, tests, targets, [group or PAIR, PAIR])
    for other in split.tests.values():
        for array, chosen in arrays.items():
            read.require_comparable(opened, other, array, chosen)

    designs = []
    for name in targets:
        designs.append(design(split, name, task, group, named_group, folds))
        release_freed_memory(len(opened))
    for entry in designs:
        for line in account(entry.describe(), nested):
            log.info(line)
    if penalties and all(entry.target.classes for entry in designs):
        log.info("--alphas is for regression, and has no effect here.")

    cells = [
        Cell(array, layer, bundle, Learner(alphas=grid, nested=nested))
        for bundle in _bundles(designs)
        for rows in [len(bundle[0].train.store)]
        for array, chosen in arrays.items()
        for grid in [tuple(penalties or default_penalties(rows, array.width))]
        for layer in chosen
    ]

    settings = {
        "store_digest": opened.manifest.digest,
        "targets": {entry.target.name: entry.target.task for entry in designs},
        "group": group,
        "group_spans_stores": named_group
        and any(other.path != opened.path for other in split.tests.values()),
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
    default = RESULTS / f"{Path(opened.name).stem}-{digest_of(settings)[:8]}"
    folder = local_path(out) if out else default
    stores = [split.train, *split.tests.values()]

    with planner(scheduler, device and str(device), budget, _held(stores, designs), stores) as plan:
        # All cells are planned for, so that resuming repeats an unbroken run's arithmetic.
        runs = plan_sweep(cells, plan)
        with writing(folder, opened.path, settings, designs) as writer:
            _sweep(runs, writer)
            found = [record for cell in cells for record in writer.records(cell)]
            by_target = (target_records(entry, found, select, controls) for entry in designs)
            results = writer.finish(list(chain.from_iterable(by_target)))
    log.info("Results: %s", folder)
    return results


def _sweep(runs: list[tuple[Run, list[Cell]]], writer: ResultsWriter) -> None:
    left = [(run, [cell for cell in cells if not writer.recover(cell)]) for run, cells in runs]
    total = sum(len(cells) for _, cells in runs)
    if done := total - sum(len(cells) for _, cells in left):
        log.info(f"Resuming: {done:,} of {total:,} layers are finished already.")

    def finish(cell: Cell, outcomes: list[Outcome | None]) -> None:
        writer.add(cell, outcomes)
        bar.update()

    with progress("Probing", total, "layers", done) as bar:
        for run, cells in left:
            run(cells, finish)


def _held(stores: list[Store], designs: list[Design]) -> int:
    """The bytes of what is known of each row, which stays in memory throughout."""
    tables = {store.path: store.whole.rows.memory_usage(deep=True).sum() for store in stores}
    scored = sum(len(rows.store) for entry in designs for rows in (entry.train, *entry.tests))
    return int(sum(tables.values())) + 48 * scored


def _bundles(designs: list[Design]) -> Iterable[list[Design]]:
    """Designs with the same training rows and folds."""
    bundles: dict[tuple[bytes, bytes], list[Design]] = {}
    for entry in designs:
        key = entry.train.store.positions.tobytes(), entry.folds.of_row.tobytes()
        bundles.setdefault(key, []).append(entry)
    return bundles.values()
