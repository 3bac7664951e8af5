"""A probe run's folder. docs/format.md lists its files."""

import json
import re
from contextlib import suppress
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
from aqstore.probing import calibration
from aqstore.store.manifest import Manifest
from aqstore.store.places import is_url
from aqstore.store.sent_runs import ADDRESS, SentRun

if TYPE_CHECKING:
    from sklearn.pipeline import Pipeline

RESULTS = Path("results")
FORMAT, FORMAT_VERSION = "aqstore-results", 2
RUN, SCORES, CONTROLS = "run.json", "scores.json", "controls.json"
FOLDS = "folds/{target}.parquet"
PREDICTIONS = "predictions/{target}/{site}_{pool}/{layer}.parquet"
PROBE = "probes/{target}/{site}_{pool}/{layer}.safetensors"
NUMBERS = re.compile(r".*(value|_low|_high)|std|chance|tfidf|bow|length|headline|p|p_corrected")


@dataclass(frozen=True)
class Results:
    """A finished probe run. `run` holds its settings and what was used for each target."""

    path: Path
    run: dict[str, Any]
    records: list[dict[str, Any]]
    findings: dict[str, Any]
    sent: SentRun | None = None  # where it lies in a store, whose manifest vouches for it

    def __repr__(self) -> str:
        return f"<Results {self.path.name}: {len(self.records):,} scores>"

    @cached_property
    def scores(self) -> pd.DataFrame:
        """One row for each target, site, pool, layer, test set and metric."""
        return _frame(self.records)

    @property
    def remarks(self) -> list[str]:
        """The controls' verdicts and warnings, in words."""
        return self.findings.get("remarks", [])

    @property
    def controls(self) -> pd.DataFrame:
        """The headline and the baselines, for each target, test set, `level` of `by` and metric."""
        return _frame(self.findings.get("controls", []))

    @property
    def breakdown(self) -> pd.DataFrame:
        """The scores for each `level` of the column given as `by`."""
        return _frame(
            [
                _cell_of(record) | {"test": record["test"], "level": level, "value": value}
                for record in self.records
                for level, value in record.get("by", {}).items()
            ]
        )

    @property
    def transfer(self) -> pd.DataFrame:
        """The scores for each `train` and `test` value of the column given as `transfer`."""
        return _frame(
            [
                _cell_of(record) | {"train": train, "test": test, "value": value}
                for record in self.records
                if record["test"] == self.records[0]["test"]
                for train, scores in record.get("transfer", {}).items()
                for test, value in scores.items()
            ]
        )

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
        head: int | None = None,
        calibrated: bool = False,
    ) -> pd.DataFrame:
        """`folds`, with each row's held-out `prediction` and, for each class c, its `p(c)`."""
        content = self._read(
            PREDICTIONS, target=target, site=site, pool=pool, layer=layer, head=head
        )
        found = self.folds(target).join(pd.read_parquet(BytesIO(content)))
        if calibrated and (classes := self.used(target)["classes"]):
            fitted = self._calibration(layer, target, pool, site, head)
            chances, sharpness = _chances(found, classes), fitted["sharpness"][found["fold"]]
            chances = calibration.calibrated(chances, fitted["shares"], sharpness)
            found[[f"p({c})" for c in classes]] = np.exp(chances)
        return found

    def probe(
        self,
        layer: int,
        target: str | None = None,
        pool: str | None = None,
        site: str | None = None,
        head: int | None = None,
    ) -> dict[str, np.ndarray]:
        """The probe of all training rows: `(x - mean) / scale @ coef.T + intercept`."""
        return load(self._read(PROBE, target=target, site=site, pool=pool, layer=layer, head=head))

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
        fitted = self._calibration(layer, target, pool, site, head)
        chances = np.exp(
            calibration.calibrated(predicted, fitted["shares"], fitted["sharpness"][-1:])
        )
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
        head: int | None = None,
    ) -> "Pipeline":
        """`probe` as a fitted scikit-learn pipeline, which predicts the target's own labels."""
        from aqstore.exchange.pipelines import as_pipeline  # scikit-learn is slow to import

        probe, used = self.probe(layer, target, pool, site, head), self.used(target)
        return as_pipeline(probe, used["classes"], used["rows"])

    def _calibration(self, layer: int, target: str | None, *cell: Any) -> dict[str, np.ndarray]:
        if "sharpness" in (probe := self.probe(layer, target, *cell)):
            return probe
        # Version 1 stored none.
        rows, classes = self.predictions(layer, target, *cell), self.used(target)["classes"]
        rows = rows[rows["test"].isna()]
        truth = pd.Index(classes).get_indexer(pd.Index(rows["truth"]))
        return calibration.calibrate(truth, _chances(rows, classes), rows["fold"].to_numpy())

    def _read(self, pattern: str, **wanted: Any) -> bytes:
        """Each of `wanted` is as given, or for None, the only one that the run has."""
        records = self.records
        for axis, value in wanted.items():
            wanted[axis] = _choice(axis, value, [*dict.fromkeys(r.get(axis) for r in records)])
            records = [record for record in records if record.get(axis) == wanted[axis]]
        number = [entry["target"] for entry in self.run["targets"]].index(wanted.pop("target"))
        name = file_name(pattern, number, **wanted)
        try:
            return self.sent.read(name) if self.sent else (self.path / name).read_bytes()
        except FileNotFoundError:
            raise AqstoreError(
                f"{self.path.name}/{name} is missing: its fit did not converge, or it was deleted."
            ) from None


def file_name(
    pattern: str,
    target: int,
    site: str = "",
    pool: str = "",
    layer: int = 0,
    head: int | None = None,
) -> str:
    place = layer if head is None else f"{layer}/{head}"
    return pattern.format(target=target, site=site, pool=pool, layer=place)


def _frame(records: list[dict[str, Any]]) -> pd.DataFrame:
    """A number that is null throughout is still a number."""
    frame = pd.DataFrame(records)
    return frame.astype(dict.fromkeys(filter(NUMBERS.fullmatch, frame.columns), float))


def _cell_of(record: dict[str, Any]) -> dict[str, Any]:
    return {axis: record[axis] for axis in ("target", "site", "pool", "layer", "head", "metric")}


def _chances(predictions: pd.DataFrame, classes: list[Any]) -> np.ndarray:
    return np.log(predictions[[f"p({c})" for c in classes]].to_numpy().clip(1e-300))


def _choice(axis: str, value: Any, choices: list[Any]) -> Any:
    if value not in choices and (value is not None or len(choices) > 1):
        raise AqstoreError(f"Give `{axis}` one of {listing(choices)}.")
    return choices[choices.index(value) if value is not None else 0]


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
    if run.get("version") not in range(1, FORMAT_VERSION + 1):
        raise AqstoreError(f"{folder} has format version {run.get('version')}. Upgrade aqstore.")

    def read(name: str) -> Any:
        with suppress(FileNotFoundError):
            return json.loads(sent.read(name) if sent else (folder / name).read_bytes())
        return None

    if (records := read(SCORES)) is None:
        raise AqstoreError(f"{folder} is unfinished. Run the same `aqstore probe` again.")
    return Results(folder, run, records, read(CONTROLS) or {}, sent)  # version 1 has no controls
