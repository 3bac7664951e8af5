"""Choosing rows and layers, with the same meaning in every command."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import (
    infer_dtype,
    is_bool_dtype,
    is_datetime64_dtype,
    is_list_like,
    is_numeric_dtype,
)

from aqstore.errors import AqstoreError, listing
from aqstore.store.manifest import Array

Where = str | Sequence[str] | Mapping[str, object]
Layers = int | str | Iterable[int]
Names = str | Iterable[str]
FAULTS = "faults"  # in a frame's attrs: why each column that it should have could not be made


def names(given: Names | None) -> tuple[str, ...]:
    """Names from `"a,b"` or `["a", "b"]`, each once."""
    if isinstance(given, str):
        given = map(str.strip, given.split(","))
    return () if given is None else tuple(dict.fromkeys(given))


def comma_parts(given: object) -> list[str]:
    """A number, `"1,2"` or a list of either, as the text of each part."""
    return ",".join(map(str, _as_list(given))).split(",")


def one_of(flag: str, given: str, choices: Sequence[str]) -> str:
    if given not in choices:
        raise AqstoreError(f"{flag} cannot be '{given}'. Choose from {listing(choices)}.")
    return given


def choose_layers(given: Layers | None, available: Sequence[int]) -> tuple[int, ...]:
    """Layers from `"0,4-8"` (inclusive) or numbers, in order; all of them for None."""
    if given is None:
        return tuple(available)
    chosen: set[int] = set()
    for part in comma_parts(given):
        match = re.fullmatch(r"\s*(\d+)(?:-(\d+))?\s*", part)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise AqstoreError(f"Cannot read '{part}' as layers. Write them like 0,4-8.")
        for layer in range(int(match[1]), int(match[2] or match[1]) + 1):
            if layer not in available:
                raise AqstoreError(
                    f"There is no layer {layer}. The layers are {layer_ranges(available)}."
                )
            chosen.add(layer)
    return tuple(sorted(chosen))


def layers_by_array(given: Layers | None, arrays: Sequence[Array]) -> dict[Array, tuple[int, ...]]:
    """The arrays that have any of these layers, each with those that it has."""
    chosen = choose_layers(given, sorted({layer for array in arrays for layer in array.layers}))
    kept = {array: tuple(layer for layer in array.layers if layer in chosen) for array in arrays}
    return {array: layers for array, layers in kept.items() if layers}


def layer_ranges(layers: Sequence[int]) -> str:
    """The inverse of `choose_layers`."""
    runs = np.split(np.array(layers), np.flatnonzero(np.diff(layers) != 1) + 1)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def head_features(array: Array, head: int) -> slice:
    if not array.heads:
        raise AqstoreError(f"The site '{array.site}' has no heads. Extract with --site heads.")
    if head not in range(array.heads):
        raise AqstoreError(f"There is no head {head}. The heads are 0-{array.heads - 1}.")
    size = array.width // array.heads
    return slice(head * size, (head + 1) * size)


def column_name(rows: pd.DataFrame, name: str) -> str:
    """The column's own name. Case matters only where two columns differ by nothing else."""
    faults = rows.attrs.get(FAULTS, {})
    known = [*map(str, rows), *faults]
    alike = [own for own in known if own.strip().lower() == str(name).strip().lower()]
    if name not in alike and len(alike) != 1:
        raise AqstoreError(f"There is no column '{name}'. The columns are {listing(known, 40)}.")
    if (name := name if name in alike else alike[0]) in faults:
        raise AqstoreError(faults[name])
    return name


def column(rows: pd.DataFrame, name: str) -> pd.Series:
    """A column in a form that can be compared: booleans, numbers, times, or else text."""
    cells = rows[column_name(rows, name)]
    if isinstance(cells.dtype, pd.CategoricalDtype) or cells.dtype == object:
        cells = cells.astype(object)
        kind = infer_dtype(cells)
        cells = cells.astype(float) if kind == "decimal" else cells.convert_dtypes()
    if is_numeric_dtype(cells) or is_datetime64_dtype(cells) or cells.dtype == "string":
        return cells
    return cells.map(str, na_action="ignore").astype("string")


def _as_list(value: Any) -> list[object]:
    return list(value) if is_list_like(value) else [value]


def matches(cells: pd.Series, wanted: object) -> np.ndarray:
    """Which cells hold the value, or one of the values. None matches a missing cell."""
    values = _as_list(wanted)
    present = cells.isin([_typed(value, cells) for value in values if value is not None])
    return (present | (cells.isna() & any(value is None for value in values))).to_numpy(bool)


def _typed(value: object, cells: pd.Series) -> object:
    """A value as the column would hold it: the command line gives only text."""
    if is_bool_dtype(cells):
        return {"true": True, "1": True, "false": False, "0": False}.get(str(value).lower(), value)
    if cells.dtype.kind == "M":
        return pd.to_datetime(pd.Series([value]), errors="coerce").item()
    if not is_numeric_dtype(cells):
        return str(value)
    number = pd.to_numeric(pd.Series([value]), errors="coerce")
    if number.isna().item():
        raise AqstoreError(f"Column '{cells.name}' holds numbers, and '{value}' is not one.")
    return (number.astype(cells.dtype) if cells.dtype.kind == "f" else number).item()


@dataclass(frozen=True)
class Condition:
    column: str
    values: list[object]
    equal: bool = True

    def __str__(self) -> str:
        return f"{self.column}{'=' if self.equal else '!='}{','.join(map(str, self.values))}"


def conditions(where: Where | None) -> list[Condition]:
    """From `"tier=0,4"`, `"tier!=2"`, a list of those, or a mapping of columns to values."""
    if isinstance(where, Mapping):
        return [Condition(name, _as_list(value)) for name, value in where.items()]
    parsed = []
    for text in [where] if isinstance(where, str) else where or ():
        if not (match := re.fullmatch(r"([^<>]+?)\s*(!?==?)\s*(.+)", text)):
            raise AqstoreError(
                f"Cannot read '{text}' as a condition. Write it like tier=0,4 or tier!=2."
            )
        values = next(csv.reader([match[3]], skipinitialspace=True))
        parsed.append(Condition(match[1], [*values], equal="!" not in match[2]))
    return parsed


def satisfying(rows: pd.DataFrame, wanted: Iterable[Condition]) -> np.ndarray:
    """Which rows meet every condition. A value that no row has is taken for a slip."""
    mask = np.ones(len(rows), bool)
    for condition in wanted:
        cells = column(rows, condition.column)
        found = matches(cells, condition.values)
        distinct = cells[found].drop_duplicates()
        for value in condition.values:
            if not matches(distinct, value).any():
                raise AqstoreError(
                    f"No row has {cells.name}={value}. "
                    f"Its values are {listing(cells.dropna().unique())}."
                )
        mask &= found == condition.equal
    return mask
