"""H2 and Seeds, which probe a run's own rows again with its own settings."""

import tempfile
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

import aqstore
from aqstore.analysis.findings import Findings
from aqstore.analysis.samples import MOST_ROWS, Sample
from aqstore.analysis.statistics import SIGNIFICANT, Undefined
from aqstore.analysis.sweeps import Record, Sweep
from aqstore.console import quiet
from aqstore.errors import AqstoreError
from aqstore.probing.folds import LEAVE_ONE_OUT
from aqstore.probing.settings import MOST_PERMUTATIONS, MOST_SEED, read_count
from aqstore.probing.splits import SPLIT

PERMUTATIONS, SEEDS = 200, 5
REPEATED = ("group", "alphas", "select", "folds", "probe", "c", "seed", "ignore_groups", "per_head")


def read_permutations(given: int) -> int:
    return read_count("--permutations", given, MOST_PERMUTATIONS)


def read_seeds(given: int) -> int:
    if (count := read_count("--seeds", given, MOST_SEED)) == 1:
        raise AqstoreError("One seed has no spread. Give --seeds 0, or 2 or more.")
    return count


@dataclass
class Reprobing:
    """A count of None is the default, which leaves large runs alone."""

    permutations: int | None
    seeds: int | None
    permuted: dict[str, list[Record] | Undefined] = field(default_factory=dict)  # by target

    def add_to(self, found: Findings) -> None:
        self._permutation_test(found)
        self._seed_spread(found)

    def _permutation_test(self, found: Findings) -> None:
        sweep = found.sweep
        with found.item("H2", "p_corrected", sampled=False) as record:
            settings, cells = sweep.run.results.run["settings"], sweep.cells
            if not (count := settings.get("permutations")):
                if settings.get("probe") == "mlp":
                    raise Undefined("it refits linear probes, and so says nothing of an MLP")
                count = _count(self.permutations, PERMUTATIONS, "--permutations", sweep.sample)
                cells = sweep.cells_among(self._permuted(sweep.sample, count))
            tests = {cell: own for cell, own in cells.items() if own.get("p") is not None}
            if (own := tests.get((sweep.layer, sweep.head))) is None:
                raise Undefined(f"the permutation test of layer {sweep.layer} has no result")
            about = {"permutations": count, "test": own["test"]}
            record(own["p_corrected"], **about)
            record(own["p"], "p", **about)
            passed = sum(test["p_corrected"] < SIGNIFICANT for test in tests.values())
            record(passed, "significant", layer=None, head=None, n=len(tests), **about)
            if sweep.sample.every.groupby("group")["truth"].nunique().max() > 1:
                found.remarks.append(
                    f"Where {sweep.sample.target} varies in a group, H2 permutes it within the "
                    "group, and so tests only whether the probe tells that group's rows apart."
                )
            if sweep.head is None:
                table = pd.DataFrame(tests.values()).set_index("layer")[["p", "p_corrected"]]
                found.table("layers", table.add_prefix("score_"))

    def _permuted(self, sample: Sample, count: int) -> list[Record]:
        """All the run's cells at once, as the correction is for choosing among them all."""
        if sample.target not in self.permuted:
            results = sample.run.results
            layers = {tuple(own) for own in results.run["settings"]["layers"].values()}
            arrays = {
                axis: [record[axis] for record in results.records] for axis in ("site", "pool")
            }
            chosen = layers.pop() if len(layers) == 1 else None  # they differ only if all are taken
            try:
                found = _again(sample, layers=chosen, permutations=count, **arrays)
                self.permuted[sample.target] = found
            except Undefined as reason:
                self.permuted[sample.target] = reason
        if isinstance(records := self.permuted[sample.target], Undefined):
            raise records
        return records

    def _seed_spread(self, found: Findings) -> None:
        sweep = found.sweep
        with found.item("Seeds", "sd", metric=sweep.metric, sampled=False) as record:
            if sweep.run.results.run["settings"]["folds"] == LEAVE_ONE_OUT:
                raise Undefined("leaving one out has only one assignment of folds")
            tasks = sweep.run.results.run["settings"]["targets"].values()
            if self.seeds is None and sweep.sample.classes and "regress" in tasks:
                raise Undefined("beside a regressed target, a classified one needs --seeds N")
            seeds = range(_count(self.seeds, SEEDS, "--seeds", sweep.sample))
            scores = np.array([_score(sweep, seed) for seed in seeds], float)
            found.table("seeds", pd.DataFrame({"seed": seeds, "score": scores}))
            record(scores.std(ddof=1), n=len(scores))
            record(scores.mean(), "mean", lowest=scores.min(), highest=scores.max())


def _count(given: int | None, default: int, flag: str, sample: Sample) -> int:
    if given == 0:
        raise Undefined(f"it was left out with {flag} 0")
    if given is None and len(sample.every) > MOST_ROWS:
        raise Undefined(f"it would probe {len(sample.every):,} rows again, so it needs {flag} N")
    return given or default


def _score(sweep: Sweep, seed: int) -> float | None:
    records = _again(sweep.sample, site=sweep.site, pool=sweep.pool, layers=sweep.layer, seed=seed)
    return sweep.cells_among(records)[sweep.layer, sweep.head]["cv_value"]


def _again(sample: Sample, **changes: Any) -> list[Record]:
    """The records of a probe of the training rows, which are known by their positions."""
    rows = sample.run.store.at(sample.every.index.to_numpy())
    settings = sample.run.results.run["settings"]
    options = {name: settings[name] for name in REPEATED if name in settings}
    if SPLIT in sample.every:  # whichever parts these rows are in, they train
        parts = sample.every[SPLIT].drop_duplicates()
        options["train"] = {SPLIT: [None if pd.isna(part) else part for part in parts]}
    options |= {"target": [sample.target], "task": sample.used["task"], "controls": False}
    with tempfile.TemporaryDirectory() as scratch, quiet():
        try:
            results = aqstore.probe(rows, out=scratch, **options | changes)
        except AqstoreError as error:
            raise Undefined(f"probing again failed ({error})") from error
        folds = results.folds().set_index("row")
    same = ["group", "truth"] if "seed" in changes else ["group", "truth", "fold"]
    if not folds[same].equals(sample.every[same]):
        raise Undefined("probing again did not give the run's own rows and folds")
    return results.records
