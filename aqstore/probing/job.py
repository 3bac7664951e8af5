"""`probe`: from a store to a results folder."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path

from aqstore.console import log, progress
from aqstore.errors import AqstoreError
from aqstore.memory import read_memory
from aqstore.probing import settings as read
from aqstore.probing.account import account, caveats
from aqstore.probing.cells import Cell, Outcome
from aqstore.probing.designs import Scheme
from aqstore.probing.findings import conclude
from aqstore.probing.footprints import Learner
from aqstore.probing.layout import designs_for, held, lay_out
from aqstore.probing.narrowing import own_name
from aqstore.probing.results import RESULTS, Results
from aqstore.probing.splits import Test, split_rows
from aqstore.probing.sweep import Run, Scheduler, plan_sweep, planner
from aqstore.probing.targets import TASKS
from aqstore.probing.units import choose_units
from aqstore.probing.writer import ResultsWriter, writing
from aqstore.store.files import digest, digest_of
from aqstore.store.opening import newest_store
from aqstore.store.places import local_path
from aqstore.store.reader import open_store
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
    per_head: bool = False,
    task: str | None = None,
    probe: str = "linear",
    alphas: str | float | Iterable[float] | None = None,
    c: str | float | Iterable[float] | None = None,
    select: str = "nested",
    folds: int | str = 5,
    seed: int | None = None,
    ignore_groups: bool = False,
    train: Where | None = None,
    test: Test | Sequence[Test] | None = None,
    force: bool = False,
    by: str | None = None,
    transfer: str | None = None,
    controls: bool = True,
    permutations: int = 0,
    memory: int | str = "4GB",
    scheduler: "Scheduler | None" = None,
    device: str | None = None,
    out: str | PathLike[str] | None = None,
) -> Results:
    """Fit and score a probe on every layer, and write the results folder.

    `store` is a path, a URL, a store or a selection; by default, the newest under ./stores. The
    other arguments are the flags of `aqstore probe`; `scheduler` may be a Dask Client too.
    """
    penalties, grid = read.read_grid("--alphas", alphas), read.read_grid("--c", c)
    folds, probe = read.read_folds(folds), one_of("--probe", probe, read.PROBES)
    seed = None if seed is None else read.read_count("--seed", seed, read.MOST_SEED)
    permutations = read.read_count("--permutations", permutations, read.MOST_PERMUTATIONS)
    task, budget = task and one_of("--task", task, TASKS), read_memory(memory)
    nested = one_of("--select", select, read.SELECTIONS) == "nested"
    if store is None:
        store = newest_store()
        log.info("Probing the newest store, %s.", store)
    opened = open_store(store)
    opened = choose_units(opened, pool, target or read.default_targets(opened))
    stored = read.choose_arrays(opened, site, pool, per_head)
    arrays = {array: choose_layers(layers, array.layers) for array in stored}
    tests = [test] if isinstance(test, str | PathLike | Mapping) else test or []
    named_group = bool(group or opened.manifest.group)
    targets, group = read.choose_targets(opened, target), read.choose_group(opened, group)
    by, transfer = by and own_name(opened, by), transfer and own_name(opened, transfer)
    split = split_rows(
        opened, where, train, tests, targets, [*filter(None, [group, read.PAIR, by, transfer])]
    )
    for other in split.tests.values():
        for array, chosen in arrays.items():
            read.require_comparable(opened, other, array, chosen, force)
    if permutations and probe == "mlp" and not split.tests:
        raise AqstoreError(
            "--permutations refits linear probes, and so says nothing of an MLP. Leave it out, "
            "or give a test set with --test."
        )

    scheme = Scheme(task, group, named_group, folds, seed, ignore_groups, by, permutations)
    designs = designs_for(split, targets, scheme, transfer, controls)
    learner = Learner(probe, tuple(penalties or ()), tuple(grid or [1.0]), nested, ranked=controls)
    for line in account(
        [entry.describe() for entry in designs if not entry.aside], scheme, learner, grid
    ):
        log.info(line)
    cells = list(lay_out(designs, arrays, per_head, learner, budget))

    settings: dict[str, object] = {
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
    asked: dict[str, object] = {
        "probe": probe != "linear" and probe,
        "c": grid,
        "by": by,
        "transfer": transfer,
    }
    asked |= {"per_head": per_head, "ignore_groups": ignore_groups, "force": force}
    settings |= {name: value for name, value in asked.items() if value}
    settings |= {"permutations": permutations} if permutations else {}
    settings |= {} if seed is None else {"seed": seed}
    default = RESULTS / f"{Path(opened.name).stem}-{digest_of(settings)[:8]}"
    folder = local_path(out) if out else default
    stores = [split.train, *split.tests.values()]

    with planner(scheduler, device and str(device), budget, held(stores, designs), stores) as plan:
        # All cells are planned for, so that resuming repeats an unbroken run's arithmetic.
        runs = plan_sweep(cells, plan)
        with writing(folder, opened.path, settings, designs) as writer:
            _sweep(runs, writer)
            results = conclude(writer, designs, cells, caveats(split, scheme))
    for remark in results.remarks:
        log.info(remark)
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
