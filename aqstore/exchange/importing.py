"""`import`: from other tools' files, and from exports, to a store."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from aqstore.console import byte_size, log
from aqstore.errors import AqstoreError, listing
from aqstore.exchange import tensors as formats
from aqstore.exchange import vectors
from aqstore.exchange.contents import Part, of_export, of_foreign, read_note
from aqstore.exchange.labels import beside, read_labels
from aqstore.exchange.layouts import Layout, choose_axes, find_activations
from aqstore.exchange.tensors import Tensor, reading
from aqstore.prompts.columns import named_text_column
from aqstore.prompts.files import WILDCARD, matching
from aqstore.store.importing import Computed, store_computed
from aqstore.store.layout import require_space
from aqstore.store.limits import is_bomb
from aqstore.store.opening import STORES
from aqstore.store.places import writable_folder
from aqstore.store.reader import Store
from aqstore.store.selection import Layers, Names

Files = str | PathLike[str] | Sequence[str | PathLike[str]]
READERS = {
    ".npy": formats.read_npy,
    ".npz": formats.read_npz,
    ".safetensors": formats.read_safetensors,
    ".parquet": vectors.read_parquet,
}


def from_files(
    files: Files,
    labels: Any = None,
    out: str | PathLike[str] | None = None,
    *,
    arrays: str | None = None,
    axes: Names | None = None,
    layers: Layers | None = None,
    pool: str | None = None,
    site: str | None = None,
    text_column: str | None = None,
    target: Names | None = None,
    group: str | None = None,
    overwrite: bool = False,
) -> Store:
    """Make a store from a file of activations, or a file for each layer, and their labels.

    `labels` is a file, a DataFrame or a list, with a row for each row of activations, in order.
    `layers`, `pool` and `site` say what the activations are; from an export, which knows that,
    they choose some. The other arguments are the flags of `aqstore import`.
    """
    paths = _paths(files)
    source, folder = listing(paths, 2), writable_folder(out or STORES / f"{paths[0].stem}.zarr")
    tensors = [tensor for path in paths for tensor in _tensors(path, lone=len(paths) == 1)]
    note = read_note(paths[0]) if len(paths) == 1 else None
    if note and (arrays or axes):
        raise AqstoreError(f"{source} is an export. Choose with --layers, --pool and --site.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".partial-") as temporary:
        scratch = Path(temporary)
        name = labels if isinstance(labels, str | PathLike) else "`labels`"
        table = None if labels is None else read_labels(labels, text_column, target, scratch)
        if note:
            parts, rows = of_export(paths[0], note, tensors, layers, pool, site)
            if table is not None:
                choose_axes(parts[0].layout.tensors[0], parts[0].layout.axes, len(table), str(name))
            text_column, group = text_column or note.text_column, group or note.group
            target = target or [column for column in note.targets if column in rows]
        else:
            found = find_activations(tensors, arrays, source)
            counted = None if table is None else (str(name), len(table))
            layout, rows = of_foreign(found, tensors, counted, axes, layers, scratch)
            parts = [Part(site or "resid", pool or "unknown", layout, layout.layers)]
        rows = rows if table is None else beside(rows, table, source)
        if rows.empty:
            raise AqstoreError(f"{source} has only vectors. Give --labels, with a row for each.")
        store = store_computed(
            [_computed(part, scratch) for part in parts],
            rows,
            folder,
            text_column=text_column or named_text_column(rows.columns, None),
            target=target,
            group=group,
            provenance=note.provenance if note else None,
            overwrite=overwrite,
        )
    log.info(f"Imported {len(store):,} rows, with {listing(store.manifest.columns)}: {folder}")
    return store


def _paths(files: Files) -> list[Path]:
    paths: list[Path] = []
    for given in [files] if isinstance(files, str | PathLike) else files:
        if not isinstance(given, str | PathLike):
            raise AqstoreError("`from_files` takes paths. For an array, use `aqstore.from_arrays`.")
        path = Path(given).expanduser()
        pattern = not path.exists() and WILDCARD.search(str(path))
        if not (found := matching(path)[1] if pattern else [path]) or not found[0].is_file():
            raise AqstoreError(
                f"{given}: no such file. Give one, or a pattern such as 'acts/*.npy'."
            )
        paths += found
    if not paths:
        raise AqstoreError("There is no file to import. Give one.")
    return paths


def _tensors(path: Path, lone: bool) -> list[Tensor]:
    if not (read := READERS.get(path.suffix.lower())):
        raise AqstoreError(
            f"{path} is not one of {listing(READERS)}. Pickles, such as .pt files, can run code "
            "and are never loaded: save yours with `safetensors.torch.save_file` or `numpy.save`."
        )
    with reading(path):
        tensors = read(path)
    claimed = sum(tensor.nbytes for tensor in tensors if tensor.unpack)
    if is_bomb(claimed, path.stat().st_size):
        raise AqstoreError(
            f"{path} claims {byte_size(claimed)}, over a hundred times its size, and was not read "
            "further. If it really holds that, save it uncompressed, as `numpy.savez` does."
        )
    if lone or read is formats.read_npy:
        return tensors
    return [replace(tensor, name=f"{path.stem}/{tensor.name}") for tensor in tensors]


def _computed(part: Part, scratch: Path) -> Computed:
    @cache
    def ready() -> Layout:  # only once all else is known to be in order, as it reads the whole file
        tensors = part.layout.tensors
        if packed := sum(tensor.nbytes for tensor in tensors if tensor.unpack):
            require_space(scratch, packed)
        return replace(part.layout, tensors=tuple(tensor.ready(scratch) for tensor in tensors))

    def read(rows: slice) -> Iterator[np.ndarray]:
        return ready().read(rows, part.layers)

    return Computed(part.site, part.pool, part.layers, part.layout.width, read, part.heads)
