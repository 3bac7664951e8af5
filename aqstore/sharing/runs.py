"""Probe runs that travel with their store."""

import json
import re
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from aqstore.errors import AqstoreError
from aqstore.probing.results import Results, open_results
from aqstore.probing.run_files import CONTROLS, FOLDS, PREDICTIONS, PROBE, RUN, SCORES
from aqstore.sharing.cargo import Cargo
from aqstore.store.files import RESULTS, Seal, write_sealed
from aqstore.store.manifest import NAME
from aqstore.store.places import Folder

Run = str | PathLike[str] | Results
FIELDS = {"target": r"\d+", "layer": r"\d+(/\d+)?", "site": NAME, "pool": NAME}
WRITTEN = re.compile("|".join([SCORES, CONTROLS, FOLDS, PREDICTIONS, PROBE]).format_map(FIELDS))


def with_runs(cargo: Cargo, runs: Iterable[Run], scratch: Path) -> Cargo:
    """The cargo with copies of these runs, made in `scratch`."""
    sealed: dict[str, dict[str, Seal]] = {}
    for given in runs:
        run = open_results(given)
        if run.run["settings"]["store_digest"] != cargo.manifest.digest:
            raise AqstoreError(
                f"{run.path} was probed from another store, or from this one before it changed. "
                "Probe again, or leave out --results."
            )
        name = re.sub(r"[^A-Za-z0-9_.-]+", "-", run.path.resolve().name).lstrip("_.-") or "run"
        if name in sealed:
            raise AqstoreError(f"Two results folders would both be named {name}. Rename one.")
        sealed[name] = _copy(run, scratch / RESULTS / name)
    return cargo.with_runs(sealed, Folder(scratch))


def _copy(run: Results, folder: Path) -> dict[str, Seal]:
    """Only what the run wrote, and not its path to the store, which may hold a user's name."""
    settings = json.dumps(run.run | {"store": "../.."}, indent=1)
    seals = {RUN: write_sealed(folder / RUN, settings.encode())}
    for name in _names(run):
        content = run.sent.read(name) if run.sent else (run.path / name).read_bytes()
        seals[name] = write_sealed(folder / name, content)
    return seals


def _names(run: Results) -> list[str]:
    if run.sent:
        return [name for name in run.sent.seals if name != RUN]
    names = (path.relative_to(run.path).as_posix() for path in run.path.rglob("*"))
    return sorted(filter(WRITTEN.fullmatch, names))
