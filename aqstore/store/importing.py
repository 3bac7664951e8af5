"""Make a store from activations that were computed elsewhere."""

import re
import tempfile
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from aqstore.console import log
from aqstore.errors import AqstoreError
from aqstore.store import layout
from aqstore.store.manifest import NAME, TOKEN_POOL, Manifest, Provenance
from aqstore.store.reader import Store, open_store
from aqstore.store.segment_writer import write_segment
from aqstore.store.selection import Names, column_name, names
from aqstore.store.tables import ROWS, as_table
from aqstore.store.writer import writing

SEGMENT_BYTES = 128 * 2**20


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
) -> Store:
    """Store a NumPy or Dask array (layer, row, feature) as float32, a segment at a time.

    `layers` numbers the first axis, from 0 by default. `text_column` (by default `text`, if there
    is one) lets probing keep identical texts together.
    """
    folder = Path(out).expanduser()
    if folder.is_file() or any(folder.glob("*")):
        raise AqstoreError(f"{folder} already exists. Choose another `out`.")
    array = array if hasattr(array, "chunks") else np.asarray(array)  # what is lazy stays lazy
    layers = range(len(array)) if layers is None else layers
    _require_fit(array, rows, layers)
    for name in (site, pool):
        if not re.fullmatch(NAME, name):
            raise AqstoreError(f"'{name}' cannot name a site or pool. Use letters and digits.")
    if pool == TOKEN_POOL:
        raise AqstoreError(f"The pool '{pool}' is for extracted tokens. Choose another `pool`.")
    rows = rows.reset_index([name for name in rows.index.names if name and name not in rows])
    if text_column is None and "text" in rows:
        text_column = "text"
    if not np.can_cast(array.dtype, np.float32):
        log.info("Rounding %s to float32, which is what stores hold.", array.dtype)

    table = as_table(rows if len(rows.columns) else pd.DataFrame({"row": range(len(rows))}))
    depth, count, width = array.shape
    segment_rows = layout.segment_rows(count, min(SEGMENT_BYTES / (4 * depth * width), 2**16))
    stored = layout.new_array(site, pool, layers, width, segment_rows)
    plan = Manifest(
        rows=count,
        segment_rows=segment_rows,
        arrays=(stored,),
        columns=table.column_names,
        text_column=text_column and column_name(rows, text_column),
        targets=tuple(column_name(rows, name) for name in names(target)),
        group=group and column_name(rows, group),
        recipe=None,
        provenance=Provenance(libraries=layout.library_versions()),
    )
    # Nothing identifies the array, so a half-written store could not be resumed: leave none.
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".partial-") as scratch:
        with writing(Path(scratch) / folder.name, plan) as draft:
            for number in draft.missing:
                span = plan.span(number)
                values = np.asarray(array[:, span], np.float32)
                write_segment(
                    draft.folder, plan, number, {ROWS: table[span]}, {stored.name: values}
                )
        draft.folder.replace(folder)
    return open_store(folder)


def _require_fit(array: Any, rows: pd.DataFrame, layers: Sequence[int]) -> None:
    if array.ndim != 3 or array.shape[1] != len(rows) or 0 in array.shape:
        raise AqstoreError(
            f"The array has shape {tuple(array.shape)}. With {len(rows):,} rows it must be "
            f"(layer, {len(rows)}, feature), and not empty."
        )
    if len(layers) != len(array) or list(layers) != sorted(set(layers)) or layers[0] < 0:
        raise AqstoreError(f"`layers` must be {len(array)} ascending numbers, none below 0.")
