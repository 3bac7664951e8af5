"""What some files hold, in a store's terms: worked out, or for an export, as it says itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from aqstore.console import log
from aqstore.errors import AqstoreError, listing
from aqstore.exchange import notes
from aqstore.exchange.labels import as_columns, is_column, other_columns
from aqstore.exchange.layouts import (
    BY_LAYER,
    FLAT,
    Layout,
    arrange,
    choose_axes,
    refuse_tokens,
    require_sane,
)
from aqstore.exchange.tensors import Tensor, reading
from aqstore.store.manifest import TOKEN_POOL, Array
from aqstore.store.selection import Layers, Names, choose_layers, names, one_of

EACH_TOKEN = "token"  # the pool of imported tokens, which are rows like any others
LAYER_NUMBERS = "layers"  # an array of this name numbers the layers of another


@dataclass(frozen=True)
class Part:
    """What becomes one array of the store."""

    site: str
    pool: str
    layout: Layout
    layers: tuple[int, ...]
    heads: int | None = None


def read_note(path: Path) -> notes.Note | None:
    if not (rows := notes.rows_file(path)).is_file():
        return None
    with reading(rows):
        return notes.Note.of(pq.read_schema(rows), rows)


def of_export(
    path: Path,
    note: notes.Note,
    tensors: Sequence[Tensor],
    layers: Layers | None,
    pool: str | None,
    site: str | None,
) -> tuple[list[Part], pd.DataFrame]:
    with reading(rows := notes.rows_file(path)):
        count = pq.read_metadata(rows).num_rows
    arrays = list(note.arrays)
    for axis, wanted in (("site", names(site)), ("pool", names(pool))):
        held = names([getattr(array, axis) for array in arrays])
        kept = [one_of(f"--{axis}", name, held) for name in wanted] or held
        arrays = [array for array in arrays if getattr(array, axis) in kept]
    parts = [
        Part(
            array.site,
            EACH_TOKEN if array.pool == TOKEN_POOL else array.pool,
            _exported(path, array, tensors, count),
            choose_layers(layers, array.layers),
            array.heads,
        )
        for array in arrays
    ]
    keys = {notes.key(array, layer) for array in note.arrays for layer in array.layers}
    return parts, other_columns(rows, {note.position_column, *(keys if rows == path else ())})


def _exported(path: Path, array: Array, tensors: Sequence[Tensor], rows: int) -> Layout:
    shape: tuple[int, ...] = (rows, array.width)
    if path.suffix.lower() == ".npy":
        found, shape = list(tensors), (len(array.layers), *shape)
    else:
        by_name = {tensor.name: tensor for tensor in tensors}
        keys = [notes.key(array, layer) for layer in array.layers]
        found = [by_name[key] for key in keys if key in by_name]
    axes = FLAT if len(shape) == 2 else BY_LAYER
    fitting = found and all(tensor.shape == shape and tensor.is_float for tensor in found)
    if not fitting or require_sane(found[0], axes, len(found)) != len(array.layers):
        raise AqstoreError(
            f"{path} is not what was exported: {notes.rows_file(path).name} expects {array.name} "
            f"as {shape}. Export again, or move that file away and give --labels."
        )
    return Layout(tuple(found), axes, array.layers)


def of_foreign(
    found: Sequence[Tensor],
    tensors: Sequence[Tensor],
    labels: tuple[str, int] | None,
    axes: Names | None,
    layers: Layers | None,
    scratch: Path,
) -> tuple[Layout, pd.DataFrame]:
    """The activations `found` among `tensors`, and the columns that lie beside them.

    `labels` is the name and length of the label file, if there is one.
    """
    first, taken = found[0], {tensor.name for tensor in found}
    others = [tensor for tensor in tensors if tensor.name not in taken]
    if axes is None:
        refuse_tokens(found, others)
    columns = list(filter(is_column, others))
    numbers = [t for t in columns if t.name == LAYER_NUMBERS and t.dtype.kind in "iu"][:1]
    columns = [tensor for tensor in columns if tensor not in numbers]
    if first.path.suffix.lower() == ".parquet":
        own = other_columns(first.path, {tensor.name for tensor in tensors})
        name, count = labels or (str(first.path), first.shape[0])
        order = choose_axes(first, axes, count, name)
    else:
        name, count = labels or _counted(first, columns)
        order = choose_axes(first, axes, count, name)
        require_sane(first, order, len(found))
        columns = [tensor for tensor in columns if tensor.shape[0] == count]
        own = as_columns(columns, scratch)
    taken |= {tensor.name for tensor in (*columns, *numbers)}
    if left := [tensor for tensor in others if tensor.name not in taken]:
        log.info(f"Left out {listing(left)}.")
    if numbers and layers is None:
        layers = np.ravel(as_columns(numbers, scratch)).tolist()
    return arrange(found, order, layers), own


def _counted(activations: Tensor, columns: Sequence[Tensor]) -> tuple[str, int]:
    fitting = {t.shape[0]: t.name for t in columns if t.shape[0] in activations.shape[:-1]}
    if len(fitting) != 1:
        raise AqstoreError(
            f"Give --labels, a file with a row for each row of {activations} in {activations.path}."
        )
    ((count, name),) = fitting.items()
    return name, count
