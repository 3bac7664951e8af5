"""Writes a results folder: the settings first, each cell as it ends, and the scores last."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout
from safetensors.numpy import save_file

from aqstore.errors import AqstoreError
from aqstore.probing import results
from aqstore.probing.cells import Cell, Outcome
from aqstore.probing.designs import Design
from aqstore.probing.heap import release_freed_memory
from aqstore.probing.records import cell_records
from aqstore.store.files import commit, digest, digest_of
from aqstore.store.layout import library_versions

PROGRESS = "_progress"  # there only until the run is finished
NOTE = PROGRESS + "/{target}/{site}_{pool}/{layer}.json"
GROUP_VALUES = 2**20  # in a Parquet row group


@contextmanager
def writing(
    folder: Path, store: Path | str, settings: dict[str, Any], designs: list[Design]
) -> Iterator["ResultsWriter"]:
    """Take a folder that is empty, or holds a run with these settings, finished or not."""
    if isinstance(store, Path):
        if folder.resolve().is_relative_to(store.resolve()):
            raise AqstoreError(f"{folder} is inside the store. Choose another --out.")
        store = Path(os.path.relpath(store.resolve(), folder.resolve())).as_posix()
    others = {path.name for path in folder.glob("*")} - {PROGRESS, f"{results.RUN}.partial"}
    if (folder.is_file() or others) and (results.read_run(folder) or {}).get(
        "settings"
    ) != settings:
        raise AqstoreError(
            f"{folder} already holds something other than this run. Choose another --out."
        )
    run = {
        "format": results.FORMAT,
        "version": results.FORMAT_VERSION,
        "libraries": library_versions("numpy", "scipy", "dask"),
        "store": store,
        "settings": settings,
        "targets": [design.describe() for design in designs],
    }
    (folder / PROGRESS).mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / PROGRESS / ".lock").acquire(blocking=False)
    except Timeout:
        raise AqstoreError(f"Another `aqstore probe` is writing {folder}. Wait for it.") from None
    with lock:
        yield ResultsWriter(folder.absolute(), run, designs)
    shutil.rmtree(folder / PROGRESS, ignore_errors=True)


class ResultsWriter:
    """A target's layer counts as finished once its note is written, with its files' digests.

    Nothing is synced until the scores: a file that a power cut spoils fails its digest.
    """

    def __init__(self, folder: Path, run: dict[str, Any], designs: list[Design]) -> None:
        self.folder, self.run = folder, run
        self.numbers = {design.target.name: number for number, design in enumerate(designs)}
        self.stamp = digest_of([run["settings"], run["targets"], run["libraries"]["aqstore"]])
        self.found: dict[str, list[dict[str, Any]]] = {}
        commit(folder, results.RUN, json.dumps(run, indent=1))
        for number, design in enumerate(designs):
            with self._replacing(results.FOLDS.format(target=number)) as path:
                pq.write_table(_folds_table(design), path, row_group_size=GROUP_VALUES // 8)
            release_freed_memory(len(design.groups))

    def recover(self, cell: Cell) -> bool:
        """Whether an earlier run finished this cell. If so, its records are taken."""
        for design in cell.designs:
            name = self._name(NOTE, cell, design)
            try:
                note = json.loads((self.folder / name).read_bytes())
                if note["seal"] != self._seal(cell, design, note["records"]):
                    return False
            except (OSError, ValueError, LookupError, TypeError):
                return False
            self.found[name] = note["records"]
        return True

    def add(self, cell: Cell, outcomes: list[Outcome | None]) -> None:
        for design, outcome in zip(cell.designs, outcomes, strict=True):
            name = self._name(NOTE, cell, design)
            predictions, probe = self._files(cell, design)
            self.found[name] = records = list(cell_records(cell, design, outcome))
            if not outcome:  # it is tried again on resuming, when there may be more memory
                for stale in (predictions, probe):
                    (self.folder / stale).unlink(missing_ok=True)
                continue
            with self._replacing(predictions) as path:
                _write_predictions(path, design, outcome)
            with self._replacing(probe) as path:
                save_file(outcome.probe, path)
            note = {"records": records, "seal": self._seal(cell, design, records)}
            with self._replacing(name) as path:
                path.write_text(json.dumps(note))

    def records(self, cell: Cell) -> list[dict[str, Any]]:
        notes = (self._name(NOTE, cell, design) for design in cell.designs)
        return [record for name in notes for record in self.found[name]]

    def finish(self, records: list[dict[str, Any]]) -> results.Results:
        commit(self.folder, results.SCORES, json.dumps(records, allow_nan=False))
        return results.Results(self.folder, self.run, records)

    def _name(self, pattern: str, cell: Cell, design: Design) -> str:
        number, array = self.numbers[design.target.name], cell.array
        return pattern.format(target=number, site=array.site, pool=array.pool, layer=cell.layer)

    def _files(self, cell: Cell, design: Design) -> list[str]:
        return [self._name(name, cell, design) for name in (results.PREDICTIONS, results.PROBE)]

    def _seal(self, cell: Cell, design: Design, records: object) -> str:
        files = {}
        for name in self._files(cell, design):
            with (self.folder / name).open("rb") as file:
                files[name] = [digest(block) for block in iter(lambda: file.read(2**22), b"")]
        return digest_of([self.stamp, files, records])

    @contextmanager
    def _replacing(self, name: str) -> Iterator[Path]:
        """So that a run which repeats a finished one, and is killed, leaves no file cut short."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.folder / PROGRESS / digest(name.encode())
        yield draft
        draft.replace(path)


def _write_predictions(path: Path, design: Design, outcome: Outcome) -> None:
    classes = design.target.classes

    def table(predicted: np.ndarray) -> pa.Table:
        if not classes:
            return pa.table({"prediction": predicted})
        chances = {f"p({c})": np.exp(predicted[:, n]) for n, c in enumerate(classes)}
        return pa.table({"prediction": pa.array(classes).take(predicted.argmax(axis=1))} | chances)

    step = GROUP_VALUES // max(1, len(classes))
    schema = table(outcome.predictions[0][:1]).schema
    with pq.ParquetWriter(path, schema, use_dictionary=["prediction"]) as file:
        for predicted in outcome.predictions:
            for start in range(0, len(predicted), step):
                file.write_table(table(predicted[start : start + step]))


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
