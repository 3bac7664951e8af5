"""A probe run's groups in two halves: one to fit and rank on, and one to judge on."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from aqstore.analysis.asymmetry import Words
from aqstore.analysis.samples import Sample
from aqstore.analysis.statistics import Undefined
from aqstore.console import log, quiet
from aqstore.errors import AqstoreError, listing
from aqstore.interventions.estimates import sampled
from aqstore.interventions.stored_probe import StoredProbe, Tensors
from aqstore.probing.controls.bootstrap import FEWEST_GROUPS
from aqstore.probing.folds import assign_folds
from aqstore.probing.job import probe as run_probe
from aqstore.probing.targets import Target
from aqstore.store.importing import from_arrays

REPEATED = ("alphas", "select", "probe", "c", "seed")  # of the run's settings
FEWEST_OF_A_CLASS = 2  # groups, in a half


@dataclass(frozen=True)
class Halves:
    """Rows are indexed by their position in the store."""

    probe: StoredProbe
    training: pd.DataFrame
    held_out: pd.DataFrame

    @classmethod
    def of(cls, probe: StoredProbe, limit: int) -> "Halves":
        sample, settings = probe.sample, probe.results.run["settings"]
        if settings.get("ignore_groups"):
            raise AqstoreError("This run ignored groups, so none can be held out. Probe anew.")
        rows = sample.every.iloc[sampled(sample.every["group"].to_numpy(), limit)]
        if len(rows) < len(sample.every):
            log.warning(
                f"Using {len(rows):,} of {len(sample.every):,} rows. For more, raise --limit."
            )
        rows = rows.assign(code=sample.encoded(rows["truth"]))
        _require_enough(rows, sample, halves=2)
        target = Target(sample.target, rows["code"].to_numpy(), tuple(sample.classes))
        groups = pd.factorize(rows["group"], sort=True)[0]
        held_out = assign_folds(groups, target, 2, by=()).of_row == 1
        _require_enough(rows[~held_out], sample, halves=1)
        return cls(probe, rows[~held_out], rows[held_out])

    @property
    def table(self) -> pd.DataFrame:
        rows = pd.concat(
            [self.training.assign(held_out=False), self.held_out.assign(held_out=True)]
        )
        return rows[["group", "held_out"]].sort_index().reset_index()

    def words(self, rows: pd.DataFrame, predictions: np.ndarray) -> Words:
        """Some rows' predictions by word, if the store grades its words in five tiers."""
        if self.probe.sample.classes:
            raise Undefined("it needs a regressed target, such as `score`")
        by_word = rows.assign(prediction=predictions, tier=self.tiers(rows)).groupby("unit")
        means = by_word[["prediction", "code", "tier"]].mean()
        return Words.of(means["prediction"], means["code"], means["tier"])

    def tiers(self, rows: pd.DataFrame) -> np.ndarray:
        """Numbered from 0."""
        lowest = self.probe.sample.tiers.min()
        return (self.probe.sample.numbered(rows["tier"]).astype(float) - lowest).to_numpy()

    def stored(self, site: str, pool: str, layer: int) -> np.ndarray:
        """The training rows' activations."""
        rows = self.probe.store.at(self.training.index.to_numpy())
        return rows.activations(layer, pool, site).compute()

    def fitted(self, values: np.ndarray) -> Tensors:
        """A probe like the run's, of the training rows' `values`."""
        settings = self.probe.results.run["settings"]
        options = {name: settings[name] for name in REPEATED if name in settings}
        name, task = self.probe.sample.target, self.probe.sample.used["task"]
        rows = self.training[["code", "group"]].set_axis([name, f"{name} group"], axis=1)
        with tempfile.TemporaryDirectory() as scratch, quiet():
            values = values[None, :, self.probe.features]
            store = from_arrays(values, rows.reset_index(drop=True), Path(scratch, "store"))
            options |= {"target": [name], "group": rows.columns[1], "task": task}
            results = run_probe(store, controls=False, out=Path(scratch, "results"), **options)
            if (record := results.records[0])["cv_value"] is None and record["reason"]:
                raise AqstoreError(
                    f"No probe can be fitted to half the groups: {record['reason']}."
                )
            return results.probe(0)


def _require_enough(rows: pd.DataFrame, sample: Sample, halves: int) -> None:
    """Of the rows that make so many `halves`. A probe is cross-validated within the first."""
    remedy = "Probe more rows, or raise --limit."
    among = "to hold half of them out" if halves > 1 else "in the half of the rows that trains"
    if (count := rows["group"].nunique()) < halves * FEWEST_GROUPS:
        raise AqstoreError(
            f"Ablation needs {halves * FEWEST_GROUPS} groups, {among}, and has {count}. {remedy}"
        )
    counts, fewest = rows.groupby("code")["group"].nunique(), halves * FEWEST_OF_A_CLASS
    if rare := [own for code, own in enumerate(sample.classes) if counts.get(code, 0) < fewest]:
        raise AqstoreError(
            f"Ablation needs each class of {sample.target} in {fewest} groups, {among}. It has "
            f"fewer of {listing(rare)}. {remedy}"
        )
