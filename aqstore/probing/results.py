"""A probe run's folder. docs/format.md lists its files."""

import json
import os
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors.numpy import load_file, save_file

from aqstore.errors import AqstoreError, listing
from aqstore.probing.cells import Cell, Outcome
from aqstore.probing.designs import Design
from aqstore.store.files import commit
from aqstore.store.layout import library_versions
from aqstore.store.manifest import Manifest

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

    def __repr__(self) -> str:
        return f"<Results {self.path.name}: {len(self.records):,} scores>"

    @cached_property
    def scores(self) -> pd.DataFrame:
        """One row for each target, site, pool, layer, test set and metric."""
        return pd.DataFrame(self.records).astype({"value": float, "std": float, "cv_value": float})

    @property
    def store_path(self) -> Path:
        return (self.path / self.run["store"]).resolve()

    @property
    def stale(self) -> bool:
        """Whether the store at `store_path` has changed since this run."""
        return Manifest.load(self.store_path).digest != self.run["settings"]["store_digest"]

    def folds(self, target: str | None = None) -> pd.DataFrame:
        """Each scored row: its `test` set if any, `row` in its store, `group`, `fold`, `truth`."""
        return pd.read_parquet(self._file(FOLDS, target=target))

    def predictions(
        self,
        layer: int,
        target: str | None = None,
        pool: str | None = None,
        site: str | None = None,
    ) -> pd.DataFrame:
        """`folds`, with each row's held-out `prediction` and, for each class c, its `p(c)`."""
        path = self._file(PREDICTIONS, target=target, site=site, pool=pool, layer=layer)
        return self.folds(target).join(pd.read_parquet(path))

    def probe(
        self,
        layer: int,
        target: str | None = None,
        pool: str | None = None,
        site: str | None = None,
    ) -> dict[str, np.ndarray]:
        """The probe of all training rows: `(x - mean) / scale @ coef.T + intercept`."""
        return load_file(self._file(PROBE, target=target, site=site, pool=pool, layer=layer))

    def _file(self, pattern: str, **wanted: Any) -> Path:
        """Each of `wanted` is as given, or for None, the only one that the run has."""
        scores = self.scores
        for axis, value in wanted.items():
            choices = scores[axis].unique().tolist()
            if value not in choices and (value is not None or len(choices) > 1):
                raise AqstoreError(f"Give `{axis}` one of {listing(choices)}.")
            wanted[axis] = choices[0] if value is None else value
            scores = scores[scores[axis] == wanted[axis]]
        number = [entry["target"] for entry in self.run["targets"]].index(wanted["target"])
        if not (path := self.path / pattern.format_map(wanted | {"target": number})).exists():
            raise AqstoreError(f"{path} is missing: its fit did not converge, or it was deleted.")
        return path


def _read_run(folder: Path) -> dict[str, Any] | None:
    try:
        run = json.loads((folder / RUN).read_bytes())
    except (OSError, ValueError):
        return None
    return run if isinstance(run, dict) and run.get("format") == FORMAT else None


def open_results(results: str | PathLike[str]) -> Results:
    """Open the folder that `aqstore probe` wrote."""
    folder = Path(results).expanduser().absolute()
    if not (run := _read_run(folder)):
        raise AqstoreError(f"{results} is not a results folder. `aqstore probe` makes one.")
    if run["version"] != FORMAT_VERSION:
        raise AqstoreError(f"{results} has format version {run['version']}. Upgrade aqstore.")
    if not (folder / SCORES).exists():
        raise AqstoreError(f"{results} is unfinished. Run the same `aqstore probe` again.")
    return Results(folder, run, json.loads((folder / SCORES).read_bytes()))


class ResultsWriter:
    """Writes the settings first, each cell as it ends, and the scores last."""

    def __init__(
        self, folder: Path, store: Path, settings: dict[str, Any], designs: list[Design]
    ) -> None:
        self.folder = folder.absolute()
        self.numbers = {design.target.name: number for number, design in enumerate(designs)}
        if folder.resolve().is_relative_to(store.resolve()):
            raise AqstoreError(f"{folder} is inside the store. Choose another --out.")
        occupied = folder.is_file() or any(folder.glob("*"))
        if occupied and (_read_run(folder) or {}).get("settings") != settings:
            raise AqstoreError(
                f"{folder} already holds something other than this run. Choose another --out."
            )
        self.run = {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            "libraries": library_versions("numpy", "scipy", "dask"),
            "store": Path(os.path.relpath(store.resolve(), folder.resolve())).as_posix(),
            "settings": settings,
            "targets": [design.describe() for design in designs],
        }
        commit(self.folder, RUN, json.dumps(self.run, indent=1))
        for number, design in enumerate(designs):
            pq.write_table(_folds_table(design), self._place(FOLDS, target=number))

    def _place(self, pattern: str, **fields: object) -> Path:
        path = self.folder / pattern.format_map(fields)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def add(self, cell: Cell, outcome: Outcome) -> None:
        if not outcome.converged:
            return
        target, predicted = outcome.design.target, np.concatenate(outcome.predictions)
        columns = {"prediction": predicted}
        if target.classes:
            columns = {"prediction": pa.array(target.classes).take(predicted.argmax(axis=1))}
            columns |= {f"p({c})": np.exp(predicted[:, n]) for n, c in enumerate(target.classes)}
        at = {"site": cell.array.site, "pool": cell.array.pool, "layer": cell.layer}
        at["target"] = self.numbers[target.name]
        table = pa.table(columns)
        pq.write_table(table, self._place(PREDICTIONS, **at), use_dictionary=["prediction"])
        save_file(outcome.probes[-1].tensors(), self._place(PROBE, **at))

    def finish(self, records: list[dict[str, Any]]) -> Results:
        commit(self.folder, SCORES, json.dumps(records, allow_nan=False))
        return Results(self.folder, self.run, records)


def _folds_table(design: Design) -> pa.Table:
    parts = []
    for rows in (design.train, *design.tests):
        count, classes = len(rows.store), design.target.classes
        columns = {
            "test": pa.repeat(pa.scalar(rows.name, pa.string()), count),
            "row": rows.store.positions,
            "group": pa.nulls(count, pa.int64()) if rows.name else design.groups.astype(np.int64),
            "fold": rows.fold_of_row.astype(np.int64),
            "truth": pa.array(classes).take(rows.truth) if classes else rows.truth,
        }
        parts.append(pa.table(columns))
    return pa.concat_tables(parts)
