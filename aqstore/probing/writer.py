"""Writes a results folder: the settings first, each cell as it ends, and the scores last."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from safetensors.numpy import save_file

from aqstore.errors import AqstoreError
from aqstore.probing import run_files
from aqstore.probing.cells import Cell, Outcome
from aqstore.probing.designs import Design
from aqstore.probing.heap import release_freed_memory
from aqstore.probing.notes import Note
from aqstore.probing.results import Results
from aqstore.probing.row_sets import RowSet
from aqstore.probing.tables import read_predictions, write_folds, write_predictions
from aqstore.store.files import commit, digest, digest_of
from aqstore.store.layout import library_versions

PROGRESS = "_progress"  # there only until the run is finished
NOTE = PROGRESS + "/{target}/{site}_{pool}/{layer}.json"


@contextmanager
def writing(
    folder: Path, store: Path | str, settings: dict[str, Any], designs: list[Design]
) -> Iterator["ResultsWriter"]:
    """Take a folder that is empty, or holds a run with these settings, finished or not.

    The targets' own designs come before any asides.
    """
    if isinstance(store, Path):
        if folder.resolve().is_relative_to(store.resolve()):
            raise AqstoreError(f"{folder} is inside the store. Choose another --out.")
        store = Path(os.path.relpath(store.resolve(), folder.resolve())).as_posix()
    others = {path.name for path in folder.glob("*")} - {PROGRESS, f"{run_files.RUN}.partial"}
    earlier = run_files.read_run(folder) or {}
    if (folder.is_file() or others) and earlier.get("settings") != settings:
        raise AqstoreError(
            f"{folder} already holds something other than this run. Choose another --out."
        )
    run = {
        "format": run_files.FORMAT,
        "version": run_files.FORMAT_VERSION,
        "libraries": library_versions("numpy", "scipy", "dask"),
        "store": store,
        "settings": settings,
        "targets": [design.describe() for design in designs if not design.aside],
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
        self.numbers = {
            (design.target.name, design.aside): number for number, design in enumerate(designs)
        }
        self.stamp = digest_of([run["settings"], run["targets"], run["libraries"]["aqstore"]])
        self.found: dict[str, Note] = {}
        commit(folder, run_files.RUN, json.dumps(run, indent=1))
        for number, design in enumerate(designs[: len(run["targets"])]):
            with self._replacing(run_files.FOLDS.format(target=number)) as path:
                write_folds(path, design)
            release_freed_memory(len(design.train.truth))

    def recover(self, cell: Cell) -> bool:
        """Whether an earlier run finished this cell. If so, its notes are taken."""
        for design in cell.designs:
            name = self._name(NOTE, cell, design)
            try:
                seal, note = json.loads((self.folder / name).read_bytes())
                if seal != self._seal(cell, design, note):
                    return False
            except (OSError, ValueError, TypeError):
                return False
            self.found[name] = Note(**note)
        return True

    def add(self, cell: Cell, outcomes: list[Outcome | None]) -> None:
        for design, outcome in zip(cell.designs, outcomes, strict=True):
            name, files = self._name(NOTE, cell, design), self._files(cell, design)
            intervals = self.run["settings"]["controls"] and not design.aside
            self.found[name] = Note.of(cell, design, outcome, intervals)
            if not outcome:  # it is tried again on resuming, when there may be more memory
                for stale in files:
                    (self.folder / stale).unlink(missing_ok=True)
                continue
            if files:
                with self._replacing(files[0]) as path:
                    write_predictions(path, design, outcome)
                with self._replacing(files[1]) as path:
                    save_file(outcome.probe, path)
            note = asdict(self.found[name])
            with self._replacing(name) as path:
                path.write_text(json.dumps([self._seal(cell, design, note), note]))

    def notes(self, design: Design, cells: list[Cell]) -> list[Note]:
        mine = (cell for cell in cells if any(design is own for own in cell.designs))
        return [self.found[self._name(NOTE, cell, design)] for cell in mine]

    def predictions(self, design: Design, rows: RowSet, note: Note) -> np.ndarray:
        """A finished cell's, for one of the design's sets of rows."""
        name = run_files.file_name(run_files.PREDICTIONS, self._number(design), **note.cell)
        return read_predictions(self.folder / name, design, rows)

    def finish(self, records: list[dict[str, Any]], findings: dict[str, Any]) -> Results:
        commit(self.folder, run_files.CONTROLS, json.dumps(findings, allow_nan=False))
        commit(self.folder, run_files.SCORES, json.dumps(records, allow_nan=False))
        return Results(self.folder, self.run, records, findings)

    def _number(self, design: Design) -> int:
        return self.numbers[design.target.name, design.aside]

    def _name(self, pattern: str, cell: Cell, design: Design) -> str:
        site, pool = cell.array.site, cell.array.pool
        return run_files.file_name(pattern, self._number(design), site, pool, cell.layer, cell.head)

    def _files(self, cell: Cell, design: Design) -> list[str]:
        patterns = () if design.aside else (run_files.PREDICTIONS, run_files.PROBE)
        return [self._name(pattern, cell, design) for pattern in patterns]

    def _seal(self, cell: Cell, design: Design, note: object) -> str:
        files = {}
        for name in self._files(cell, design):
            with (self.folder / name).open("rb") as file:
                files[name] = [digest(block) for block in iter(lambda: file.read(2**20), b"")]
        return digest_of([self.stamp, files, note])

    @contextmanager
    def _replacing(self, name: str) -> Iterator[Path]:
        """So that a run which repeats a finished one, and is killed, leaves no file cut short."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.folder / PROGRESS / digest(name.encode())
        yield draft
        draft.replace(path)
