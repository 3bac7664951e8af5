"""Make a store from activations that were computed elsewhere."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from aqstore.console import log, progress
from aqstore.errors import AqstoreError
from aqstore.store import layout
from aqstore.store.files import ROWS
from aqstore.store.manifest import NAME, TOKEN_POOL, Manifest
from aqstore.store.places import writable_folder
from aqstore.store.reader import Store, open_store
from aqstore.store.recipe import Provenance
from aqstore.store.replacing import replacing
from aqstore.store.segment_writer import SegmentWriter
from aqstore.store.selection import Names, column_name, names
from aqstore.store.tables import as_table
from aqstore.store.writer import writing

SEGMENT_BYTES = 128 * 2**20


@dataclass(frozen=True)
class Computed:
    """One site and pool. `read` gives each layer's (row, feature) of some rows."""

    site: str
    pool: str
    layers: Sequence[int]
    width: int
    read: Callable[[slice], Iterable[np.ndarray]]
    heads: int | None = None


def from_arrays(
    array: Any,
    rows: pd.DataFrame,
    out: str | PathLike[str],
    *,
    pool: str = "unknown",
    site: str = "resid",
    layers: Sequence[int] | None = None,
    text_column: str | None = None,
    target: Names | None = None,
    group: str | None = None,
    overwrite: bool = False,
) -> Store:
    """Store a NumPy or Dask array (layer, row, feature) as float32, a segment at a time.

    `layers` numbers the first axis, from 0 by default. `text_column` (by default `text`, if there
    is one) lets probing keep identical texts together.
    """
    array = array if hasattr(array, "chunks") else np.asarray(array)  # what is lazy stays lazy
    layers = range(len(array)) if layers is None else layers
    _require_fit(array, rows, layers)
    rows = rows.reset_index([name for name in rows.index.names if name and name not in rows])
    return store_computed(
        [Computed(site, pool, layers, array.shape[2], lambda span: np.asarray(array[:, span]))],
        rows if len(rows.columns) else pd.DataFrame({"row": range(len(rows))}),
        writable_folder(out),
        text_column=text_column or ("text" if "text" in rows else None),
        target=target,
        group=group,
        overwrite=overwrite,
    )


def store_computed(
    parts: Sequence[Computed],
    rows: pd.DataFrame,
    folder: Path,
    *,
    text_column: str | None,
    target: Names | None,
    group: str | None,
    overwrite: bool,
    provenance: Provenance | None = None,
) -> Store:
    for part in parts:
        _require_names(part)
    table, row_bytes = as_table(rows), sum(4 * len(part.layers) * part.width for part in parts)
    size = layout.segment_rows(len(rows), min(SEGMENT_BYTES / row_bytes, 2**16))
    plan = Manifest(
        rows=len(rows),
        segment_rows=size,
        arrays=tuple(
            layout.new_array(p.site, p.pool, p.layers, p.width, size, p.heads) for p in parts
        ),
        columns=table.column_names,
        text_column=text_column and column_name(rows, text_column),
        targets=tuple(column_name(rows, name) for name in names(target)),
        group=group and column_name(rows, group),
        recipe=None,
        provenance=provenance or Provenance(libraries=layout.library_versions()),
    )
    rounded: set[np.dtype] = set()
    # Nothing identifies the values, so a half-written store could not be resumed: leave none.
    with (
        replacing(folder, overwrite) as staged,
        writing(staged, plan) as draft,
        progress("Storing", len(rows), "rows") as bar,
    ):
        for number in draft.missing:
            span = plan.span(number)
            writer = SegmentWriter(draft.folder, plan, number, {ROWS: table[span]})
            for array, part in zip(plan.arrays, parts, strict=True):
                for layer, values in zip(array.layers, part.read(span), strict=True):
                    if not np.can_cast(values.dtype, np.float32):
                        rounded.add(values.dtype)
                    with np.errstate(over="ignore"):  # the writer names the rows that overflow
                        writer.add(array, layer, np.asarray(values, np.float32))
            bar.update(writer.rows)
    for dtype in rounded:
        log.info("Rounded %s to float32, which is what stores hold.", dtype)
    return open_store(folder)


def _require_names(part: Computed) -> None:
    for name in (part.site, part.pool):
        if not re.fullmatch(NAME, name):
            raise AqstoreError(f"'{name}' cannot name a site or pool. Use letters and digits.")
    if part.pool == TOKEN_POOL:
        raise AqstoreError(f"The pool '{TOKEN_POOL}' is for extracted tokens. Choose another pool.")


def _require_fit(array: Any, rows: pd.DataFrame, layers: Sequence[int]) -> None:
    if array.ndim != 3 or array.shape[1] != len(rows) or 0 in array.shape:
        raise AqstoreError(
            f"The array has shape {tuple(array.shape)}. With {len(rows):,} rows it must be "
            f"(layer, {len(rows)}, feature), and not empty."
        )
    if len(layers) != len(array) or list(layers) != sorted(set(layers)) or layers[0] < 0:
        raise AqstoreError(f"`layers` must be {len(array)} ascending numbers, none below 0.")
