"""`--out`: records as JSON, and tables as Parquet, in which text stays text."""

import json
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet as pq

from aqstore.errors import AqstoreError
from aqstore.probing.run_files import read_run
from aqstore.store.files import commit
from aqstore.store.manifest import MANIFEST
from aqstore.store.places import local_path
from aqstore.store.tables import as_table


def out_folder(out: str | PathLike[str], kind: str) -> Path:
    """A folder that is new or empty, or holds an earlier output of this kind."""
    folder = local_path(out)
    for parent in (folder.resolve(), *folder.resolve().parents):
        if read_run(parent) or ((parent / MANIFEST).is_file() and (parent / "zarr.json").is_file()):
            raise AqstoreError(f"{folder} is inside a store or a probe run. Choose another --out.")
    others = {path.name for path in folder.glob("*")} - {f"{kind}.json.partial"}  # left by a kill
    if (folder.is_file() or others) and _earlier(folder, kind) is None:
        raise AqstoreError(f"{folder} already holds something else. Choose another --out.")
    return folder


def _earlier(folder: Path, kind: str) -> Iterable[str] | None:
    """The tables of the output that is there."""
    try:
        saved = json.loads((folder / f"{kind}.json").read_bytes())
        return saved["tables"] if saved["format"] == f"aqstore-{kind}" else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


def save(folder: Path, kind: str, tables: Mapping[str, pd.DataFrame], **content: Any) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    earlier = _earlier(folder, kind) or ()
    for path in folder.glob("*.parquet"):
        if path.stem in earlier:
            path.unlink()
    saved = {"format": f"aqstore-{kind}", "version": 1, "tables": list(tables), **content}
    commit(folder, f"{kind}.json", json.dumps(saved, indent=1, allow_nan=False))
    for name, table in tables.items():
        pq.write_table(as_table(table), folder / f"{name}.parquet")
