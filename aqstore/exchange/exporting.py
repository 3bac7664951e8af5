"""`export`: from a store to a file that other tools read."""

import tempfile
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from aqstore.console import log, progress
from aqstore.errors import AqstoreError, listing
from aqstore.exchange import writers
from aqstore.exchange.choosing import Chosen, choose
from aqstore.exchange.notes import Note, prompts_file, rows_file
from aqstore.exchange.rows import RowTables
from aqstore.store.files import durable, sync_folders
from aqstore.store.layout import require_space
from aqstore.store.manifest import TOKEN_POOL
from aqstore.store.places import local_path
from aqstore.store.reader import Store
from aqstore.store.selection import Layers, Names, Where
from aqstore.store.tokens import TokenStore

WRITERS = {
    ".safetensors": writers.write_safetensors,
    ".npy": writers.write_npy,
    ".npz": writers.write_npz,
}
SUFFIXES = (*WRITERS, ".parquet")


def export(
    store: str | PathLike[str],
    out: str | PathLike[str],
    *,
    layers: Layers | None = None,
    pool: Names | None = None,
    site: Names | None = None,
    where: Where | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a store, or a selection from one, in the format that the suffix of `out` names.

    A Parquet file has the rows' columns in it. Any other has them beside it, in OUT.rows.parquet.
    """
    path = local_path(out)
    if path.suffix.lower() not in SUFFIXES:
        raise AqstoreError(f"{path} names no format. End --out with one of {listing(SUFFIXES)}.")
    rows, chosen = choose(store, layers, pool, site, where)
    if path.suffix.lower() == ".npy" and len(chosen) > 1:
        raise AqstoreError(
            f"A .npy file holds one array, and these are {listing(a.name for a in chosen)}. "
            "Choose one with --pool and --site, or export to .npz."
        )
    if isinstance(rows.path, Path) and rows.path.resolve() in path.resolve().parents:
        raise AqstoreError(f"{path} is inside the store. Choose another --out.")
    files = list(dict.fromkeys([path, rows_file(path), prompts_file(path)]))
    _require_free(files, overwrite)
    if rows.manifest.ragged and not pool and not isinstance(rows, TokenStore):
        log.info(f"The tokens have rows of their own. To export them, give --pool {TOKEN_POOL}.")

    path.parent.mkdir(parents=True, exist_ok=True)
    size = len(rows) * writers.row_bytes(chosen)
    require_space(path.parent, size)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as scratch:
        with progress("Exporting", size, "B") as bar:
            _write(Path(scratch, path.name), writers.Values(rows, chosen, bar.update))
        _require_free(files, overwrite)  # a long export gives a file time to appear
        written = _put_in_place(Path(scratch), files)
    log.info(f"Exported {len(rows):,} rows: {listing(written)}")
    return path


def _require_free(files: Sequence[Path], overwrite: bool) -> None:
    for file in files:
        if file.is_dir():
            raise AqstoreError(f"{file} is a folder, and is never replaced. Choose another --out.")
        if file.exists() and not overwrite:
            raise AqstoreError(f"{file} already exists. Choose another --out, or give --overwrite.")


def _write(path: Path, values: writers.Values) -> None:
    store, write = values.store, WRITERS.get(path.suffix.lower())
    if isinstance(store, TokenStore):
        held = np.isin(store.prompts.positions, store.rows[store.own["row"]])
        prompts = RowTables(store.prompts.filter(held))
        with durable(prompts_file(path)) as file:
            writers.write_parquet(file, prompts.schema, prompts)
    tables = RowTables(store)
    schema = _note(store, values.chosen, tables.position_column).onto(tables.schema)
    with durable(rows_file(path)) as file:
        writers.write_parquet(file, schema, tables, None if write else values)
    if write:
        with durable(path) as file:
            write(file, values)


def _note(store: Store, chosen: Chosen, position_column: str) -> Note:
    manifest = store.manifest
    return Note(
        arrays=tuple(array.model_copy(update={"layers": own}) for array, own in chosen.items()),
        position_column=position_column,
        text_column=manifest.text_column,
        targets=manifest.targets,
        group=manifest.group,
        provenance=manifest.provenance,
        store_digest=manifest.digest,
    )


def _put_in_place(scratch: Path, files: Sequence[Path]) -> list[Path]:
    """The activations go first and come last, so they never lie beside another export's rows."""
    written = [file for file in files if (scratch / file.name).exists()]
    for file in files:
        if written != [file]:  # a lone file is replaced in one step
            file.unlink(missing_ok=True)
    for file in reversed(written):
        (scratch / file.name).replace(file)
    sync_folders(files[0].parent, [files[0].name])
    return written
