"""A probe run's folder. docs/format.md lists its files."""

import json
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from safetensors.numpy import load

from aqstore.errors import AqstoreError, listing
from aqstore.probing.calibration import calibrate, calibrated
from aqstore.store.manifest import Manifest
from aqstore.store.places import is_url
from aqstore.store.sent_runs import ADDRESS, SentRun

if TYPE_CHECKING:
    from sklearn.pipeline import Pipeline

RESULTS = Path("results")
FORMAT, FORMAT_VERSION = "aqstore-results", 1
RUN, SCORES = "run.json", "scores.json"
FOLDS = "folds/{target}.parquet"
PREDICTIONS = "predictions/{target}/{site}_{pool}/{layer}.parquet"
PROBE = "probes/{target}/{site}_{pool}/{layer}.safetensors"


@dataclass(frozen=True)
class Results:
    """A finished probe run. `run` holds its settings and what was used for each target."""

    path: Path
    run: dict[str, Any]
    records: list[dict[str, Any]]
    sent: SentRun | None = None  # where it lies in a store, whose manifest vouches for it

    def __repr__(self) -> str:
        return f"<Results {self.path.name}: {len(self.records):,} scores>"

    @cached_property
    def scores(self) -> pd.DataFrame:
        """One row for each target, site, pool, layer, test set and metric."""
        return pd.DataFrame(self.records).astype({"value": float, "std": float, "cv_value": float})

    @property
    def store_path(self) -> Path | str:
        """Or its URL."""
        if self.sent:
            return self.sent.place.path
        store = self.run["store"]
        return store if is_url(store) else (self.path / store).resolve()

    @property
    def stale(self) -> bool:
        """Whether the store at `store_path` has changed since this run."""
        store = self.sent.place if self.sent else self.store_path
        return Manifest.load(store).digest != self.run["settings"]["store_digest"]

    def folds(self, target: str | None = None) -> pd.DataFrame:
        """Each scored row: its `test` set if any, `row` in its store, `group`, `fold`, `truth`."""
        return pd.read_parquet(BytesIO(self._read(FOLDS, target=target)))

    def predictions(
        self,
        layer: int,
        target: str | None = None,
        pool: str | None = None,
        site: str | None = None,
    ) -> pd.DataFrame:
        """`folds`, with each row's held-out `prediction` and, for each class c, its `p(c)`."""
        content = self._read(PREDICTIONS, target=target, site=site, pool=pool, layer=layer)
        return self.folds(target).join(pd.read_parquet(BytesIO(content)))

    def probe(
        self,
        layer: int,
        target: str | None = None,
        pool: str | None = None,
        site: str | None = None,
    ) -> dict[str, np.ndarray]:
        """The probe of all training rows: `(x - mean) / scale @ coef.T + intercept`."""
        return load(self._read(PROBE, target=target, site=site, pool=pool, layer=layer))

    def predict(
        self,
        values: np.ndarray,
        layer: int,
        target: str | None = None,
        pool: str | None = None,
        site: str | None = None,
    ) -> pd.DataFrame:
        """The probe's `prediction` for new activations (row, feature). For classes, also each
        calibrated `p(c)`, and as `confidence` that of the predicted class."""
        from aqstore.probing.probes import apply  # brings the solvers

        probe, classes = self.probe(layer, target, pool, site), self.used(target)["classes"]
        predicted = apply(probe, np.asarray(values), bool(classes))
        if not classes:
            return pd.DataFrame({"prediction": predicted})
        if "sharpness" not in probe:  # version 1 stored none
            held_out = self.predictions(layer, target, pool, site).query("test.isna()")
            chances = held_out[[f"p({c})" for c in classes]].to_numpy()
            truth = pd.Index(classes).get_indexer(pd.Index(held_out["truth"]))
            probe |= calibrate(truth, np.log(chances.clip(1e-300)), held_out["fold"].to_numpy())
        chances = np.exp(calibrated(predicted, probe["shares"], probe["sharpness"][-1:]))
        chosen = predicted.argmax(axis=1)
        return pd.DataFrame(
            {
                "prediction": pd.Series(classes).take(chosen).to_numpy(),
                "confidence": chances[np.arange(len(chosen)), chosen],
            }
            | {f"p({c})": chances[:, number] for number, c in enumerate(classes)}
        )

    def used(self, target: str | None = None) -> dict[str, Any]:
        """A target's task, classes, group and counts of rows."""
        by_name = {entry["target"]: entry for entry in self.run["targets"]}
        return by_name[_choice("target", target, list(by_name))]

    def pipeline(
        self,
        layer: int,
        target: str | None = None,
        pool: str | None = None,
        site: str | None = None,
    ) -> "Pipeline":
        """`probe` as a fitted scikit-learn pipeline, which predicts the target's own labels."""
        from aqstore.exchange.pipelines import as_pipeline  # scikit-learn is slow to import

        probe, used = self.probe(layer, target, pool, site), self.used(target)
        return as_pipeline(probe, used["classes"], used["rows"])

    def _read(self, pattern: str, **wanted: Any) -> bytes:
        """Each of `wanted` is as given, or for None, the only one that the run has."""
        scores = self.scores
        for axis, value in wanted.items():
            wanted[axis] = _choice(axis, value, scores[axis].unique().tolist())
            scores = scores[scores[axis] == wanted[axis]]
        number = [entry["target"] for entry in self.run["targets"]].index(wanted["target"])
        name = pattern.format_map(wanted | {"target": number})
        try:
            return self.sent.read(name) if self.sent else (self.path / name).read_bytes()
        except FileNotFoundError:
            raise AqstoreError(
                f"{self.path.name}/{name} is missing: its fit did not converge, or it was deleted."
            ) from None


def _choice(axis: str, value: Any, choices: list[Any]) -> Any:
    if value not in choices and (value is not None or len(choices) > 1):
        raise AqstoreError(f"Give `{axis}` one of {listing(choices)}.")
    return choices[0] if value is None else value


def read_run(folder: Path, sent: SentRun | None = None) -> dict[str, Any] | None:
    try:
        run = json.loads(sent.read(RUN) if sent else (folder / RUN).read_bytes())
    except (OSError, ValueError):
        return None
    return run if isinstance(run, dict) and run.get("format") == FORMAT else None


def names_results(address: str) -> bool:
    """Whether this is the address of a probe run, and not of a store."""
    return bool(ADDRESS.fullmatch(address) or read_run(Path(address).expanduser()))


def open_results(results: str | PathLike[str]) -> Results:
    """Open the folder that `aqstore probe` wrote, or STORE/_results/NAME wherever the store is."""
    sent = SentRun.at(results)
    folder = sent.path if sent else Path(results).expanduser().absolute()
    if not (run := read_run(folder, sent)):
        raise AqstoreError(f"{folder} is not a results folder. `aqstore probe` makes one.")
    if run.get("version") != FORMAT_VERSION:
        raise AqstoreError(f"{folder} has format version {run.get('version')}. Upgrade aqstore.")
    try:
        records = json.loads(sent.read(SCORES) if sent else (folder / SCORES).read_bytes())
    except FileNotFoundError:
        raise AqstoreError(f"{folder} is unfinished. Run the same `aqstore probe` again.") from None
    return Results(folder, run, records, sent)
