"""One target of one run: what a section of the report is about."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from aqstore.analysis.findings import Analysis
from aqstore.analysis.samples import Run
from aqstore.analysis.sweeps import Record, Sweep
from aqstore.probing.controls.verdicts import RIVALS
from aqstore.probing.results import Results
from aqstore.reporting.space import Space

BASELINES = {"chance": "chance"} | RIVALS
# Fields that a run lacks if it has no controls, or is of format 1.
OPTIONAL = ["head", "ci_low", "ci_high"]


@dataclass(frozen=True)
class Subject:
    """Its `sweeps` are of each site and pool, and only the best of them is analysed."""

    sweeps: list[Sweep]
    analyse: Callable[[Sweep], Analysis]
    most_points: int  # in its 3-D view

    @property
    def run(self) -> Run:
        return self.sweeps[0].run

    @property
    def target(self) -> str:
        return self.sweeps[0].sample.target

    @property
    def results(self) -> Results:
        return self.run.results

    @cached_property
    def used(self) -> dict[str, Any]:
        return self.results.used(self.target)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """With each site and pool named as a `series`."""
        scores = self.results.scores[self.results.scores["target"] == self.target]
        scores = scores.reindex(columns=scores.columns.union(OPTIONAL))
        return scores.assign(series=array_names(scores), test=scores["test"].fillna(""))

    @property
    def metrics(self) -> list[str]:
        """Those worth a figure. The first ranks the layers."""
        plainest = self.scores["metric"].iloc[0]
        auroc = ["auroc"] if self.used["classes"] else []
        return [*dict.fromkeys([self.used.get("ranked_by") or plainest, plainest, *auroc])]

    @cached_property
    def best(self) -> Record:
        """The record of the cell that cross-validation likes best, of any site and pool."""
        ranked = self.scores[self.scores["metric"] == self.metrics[0]]
        first = ranked.sort_values("cv_value", ascending=False, kind="stable").index[0]
        return self.results.records[first]

    @property
    def array(self) -> str:
        """The best site and pool, in words."""
        return f"{self.best['site']}, {self.best['pool']} pool"

    @cached_property
    def sweep(self) -> Sweep:
        return next(own for own in self.sweeps if own.key.items() <= self.best.items())

    @cached_property
    def analysis(self) -> Analysis:
        return self.analyse(self.sweep)

    @cached_property
    def space(self) -> Space | None:
        return None if self.run.trouble else Space.of(self.sweep, self.most_points)

    @property
    def place(self) -> str:
        """Of the best cell, in words."""
        if self.best.get("head") is None:
            return f"layer {self.best['layer']} of {self.array}"
        return "head {head} of layer {layer}, {pool} pool".format_map(self.best)

    def at_best(self, table: pd.DataFrame, *keys: str) -> pd.DataFrame:
        """The rows that have the best cell's target, site and pool, and any further `keys`."""
        for key in ("target", "site", "pool", *keys):
            if len(table) and self.best.get(key) is not None:
                table = table[table[key] == self.best[key]]
        return table

    def table(self, name: str) -> pd.DataFrame:
        """One of the analysis's. It may be empty."""
        return self.analysis.tables.get(name, pd.DataFrame()).dropna(axis=1, how="all")

    def found(self, id: str, quantity: str) -> list[Record]:
        """The analysis's records that have a value."""
        own = (r for r in self.analysis.records if (r["id"], r["quantity"]) == (id, quantity))
        return [record for record in own if record["value"] is not None]


def array_names(table: pd.DataFrame) -> pd.Series:
    return table["site"] + ", " + table["pool"] + " pool"
