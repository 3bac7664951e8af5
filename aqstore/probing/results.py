"""Read a finished probe run."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pyarrow import ArrowException
from safetensors import SafetensorError
from safetensors.numpy import load

from aqstore.errors import AqstoreError, listing
from aqstore.probing import frames
from aqstore.probing.calibration import Calibration, chance_columns
from aqstore.probing.run_files import (
    CONTROLS,
    FOLDS,
    FORMAT_VERSION,
    PREDICTIONS,
    PROBE,
    SCORES,
    file_name,
    read_run,
)
from aqstore.store.manifest import Manifest
from aqstore.store.places import is_url
from aqstore.store.sent_runs import SentRun

if TYPE_CHECKING:
    from sklearn.pipeline import Pipeline

RESULTS = Path("results")


@dataclass(frozen=True)
class Results:
    """A finished probe run. `run` holds its settings and what was used for each target."""

    path: Path
    run: dict[str, Any]
    records: list[dict[str, Any]]
    findings: dict[str, Any]
    sent: SentRun | None = None  # where it lies in a store, whose manifest vouches for it
    _calibrations: dict[tuple, Calibration] = field(default_factory=dict, compare=False)

    def __repr__(self) -> str:
        return f"<Results {self.path.name}: {len(self.records):,} scores>"

    @cached_property
    def scores(self) -> pd.DataFrame:
        """One row for each target, site, pool, layer, test set and metric."""
        return frames.frame(self.records)

    @property
    def remarks(self) -> list[str]:
        """The controls' verdicts and warnings, in words."""
        return self.findings.get("remarks", [])

    @property
    def controls(self) -> pd.DataFrame:
        """The headline and the baselines, for each target, test set, `level` of `by` and metric."""
        return frames.frame(self.findings.get("controls", []))

    @property
    def breakdown(self) -> pd.DataFrame:
        """The scores for each `level` of the column given as `by`."""
        return frames.breakdown(self.records)

    @property
    def transfer(self) -> pd.DataFrame:
        """The scores for each `train` and `test` value of the column given as `transfer`."""
        return frames.transfer(self.records)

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
        return self._read(FOLDS, _table, target=target)

    def predictions(
        self,
        layer: int,
        target: str | None = None,
        pool: str | None = None,
        site: str | None = None,
        head: int | None = None,
        calibrated: bool = False,
    ) -> pd.DataFrame:
        """`folds`, with each row's held-out `prediction` and, for each class c, its `p(c)`."""
        cell = {"target": target, "site": site, "pool": pool, "layer": layer, "head": head}
        found = self.folds(target).join(self._read(PREDICTIONS, _table, **cell))
        if calibrated and (classes := self.used(target)["classes"]):
            calibrate = self._calibration(layer, target, pool, site, head)
            names = chance_columns(classes)
            found[names] = calibrate(found[names].to_numpy(), found["fold"].to_numpy())
        return found

    def probe(
        self,
        layer: int,
        target: str | None = None,
        pool: str | None = None,
        site: str | None = None,
        head: int | None = None,
    ) -> dict[str, np.ndarray]:
        """The probe of all training rows. If linear: `(x - mean) / scale @ coef.T + intercept`."""
        return self._read(PROBE, load, target=target, site=site, pool=pool, layer=layer, head=head)

    def predict(
        self,
        values: np.ndarray,
        layer: int,
        target: str | None = None,
        pool: str | None = None,
        site: str | None = None,
        head: int | None = None,
    ) -> pd.DataFrame:
        """The probe's `prediction` for new activations (row, feature). For classes, also each
        calibrated `p(c)`, and as `confidence` that of the predicted class."""
        from aqstore.probing.probes import apply  # brings the solvers

        probe, classes = self.probe(layer, target, pool, site, head), self.used(target)["classes"]
        predicted = apply(probe, np.asarray(values), bool(classes))
        if not classes:
            return pd.DataFrame({"prediction": predicted})
        calibrate = self._calibration(layer, target, pool, site, head)
        chances = calibrate(np.exp(predicted), np.full(len(values), -1))
        chosen = predicted.argmax(axis=1)
        found = {
            "prediction": pd.Index(classes)[chosen],
            "confidence": chances[np.arange(len(chosen)), chosen],
        }
        return pd.DataFrame(found | dict(zip(chance_columns(classes), chances.T, strict=True)))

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
        head: int | None = None,
    ) -> "Pipeline":
        """`probe` as a fitted scikit-learn pipeline, which predicts the target's own labels."""
        from aqstore.exchange.pipelines import as_pipeline  # scikit-learn is slow to import

        probe, used = self.probe(layer, target, pool, site, head), self.used(target)
        return as_pipeline(probe, used["classes"], used["rows"])

    def _calibration(self, layer: int, target: str | None, *cell: Any) -> Calibration:
        if (key := (layer, target, *cell)) not in self._calibrations:
            held_out = self.predictions(layer, target, *cell)
            classes, kind = self.used(target)["classes"], self.run["settings"].get("probe")
            self._calibrations[key] = Calibration.of(held_out, classes, kind == "means")
        return self._calibrations[key]

    def _read[T](self, pattern: str, parse: Callable[[bytes], T], **wanted: Any) -> T:
        """Each of `wanted` is as given, or for None, the only one that the run has."""
        records = self.records
        for axis, value in wanted.items():
            wanted[axis] = _choice(axis, value, [*dict.fromkeys(r.get(axis) for r in records)])
            records = [record for record in records if record.get(axis) == wanted[axis]]
        number = [entry["target"] for entry in self.run["targets"]].index(wanted.pop("target"))
        name = file_name(pattern, number, **wanted)
        try:
            return parse(self.sent.read(name) if self.sent else (self.path / name).read_bytes())
        except FileNotFoundError:
            raise AqstoreError(
                f"{self.path.name}/{name} is missing: its fit did not converge, or it was deleted."
            ) from None
        except (ArrowException, OSError, SafetensorError) as error:
            raise _unreadable(self.path, name, error) from error


def _table(content: bytes) -> pd.DataFrame:
    return pd.read_parquet(BytesIO(content))


def _unreadable(folder: Path, name: str, error: Exception) -> AqstoreError:
    return AqstoreError(
        f"{folder.name}/{name} cannot be read ({error}). Run the same `aqstore probe` again."
    )


def _choice(axis: str, value: Any, choices: list[Any]) -> Any:
    if value not in choices and (value is not None or len(choices) > 1):
        raise AqstoreError(f"Give `{axis}` one of {listing(choices)}.")
    return choices[choices.index(value) if value is not None else 0]


def open_results(results: str | PathLike[str] | Results) -> Results:
    """Open the folder that `aqstore probe` wrote, or STORE/_results/NAME wherever the store is."""
    if isinstance(results, Results):
        return results
    sent = SentRun.at(results)
    folder = sent.path if sent else Path(results).expanduser().absolute()
    if not (run := read_run(folder, sent)):
        raise AqstoreError(f"{folder} is not a results folder. `aqstore probe` makes one.")
    if run.get("version") not in range(1, FORMAT_VERSION + 1):
        raise AqstoreError(f"{folder} has format version {run.get('version')}. Upgrade aqstore.")

    def read(name: str) -> Any:
        try:
            return json.loads(sent.read(name) if sent else (folder / name).read_bytes())
        except FileNotFoundError:
            return None
        except ValueError as error:
            raise _unreadable(folder, name, error) from error

    if (records := read(SCORES)) is None:
        raise AqstoreError(f"{folder} is unfinished. Run the same `aqstore probe` again.")
    return Results(folder, run, records, read(CONTROLS) or {}, sent)  # version 1 has no controls
