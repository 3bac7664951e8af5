"""One table from segments that differ in their columns and types, with no value lost."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

TEXT = pa.large_string()


@dataclass
class _Seen:
    """What the segments hold under one name."""

    # The types that hold values, each with what pandas noted of it.
    types: dict[pa.DataType, dict[str, Any] | None] = field(default_factory=dict)
    blank: tuple[pa.DataType, dict[str, Any] | None] = (pa.null(), None)
    values: int = 0


def joint_schema(tables: Callable[[], Iterable[pa.Table]]) -> pa.Schema:
    """The schema that holds all the tables, of which only one is in memory at a time.

    A field is nullable if a value is missing.
    """
    seen, rows = _survey(tables())
    types = {name: _promoted([*found.types] or [found.blank[0]]) for name, found in seen.items()}
    if mixed := [name for name, found in seen.items() if len(found.types) > 1]:
        for table in tables():
            for name in set(mixed) & set(table.column_names):
                try:
                    _cast(table[name], types[name])
                except pa.ArrowException:  # as when a float cannot hold a large integer
                    types[name] = TEXT
    fields = [pa.field(name, types[name], found.values < rows) for name, found in seen.items()]
    notes = [note for column in fields if (note := _pandas_note(column, seen[column.name]))]
    return pa.schema(fields, _metadata(notes))


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """A table in the terms of a joint schema."""
    absent = pa.chunked_array([pa.nulls(len(table))])
    columns = [
        _cast(table[column.name] if column.name in table.column_names else absent, column.type)
        for column in schema
    ]
    return pa.table(columns, schema=schema)


def join(tables: Sequence[pa.Table]) -> pa.Table:
    schema = joint_schema(lambda: tables)
    return pa.concat_tables(conform(table, schema) for table in tables)


def with_columns(table: pa.Table, columns: pa.Table) -> pa.Table:
    """A table with some columns replaced or added, and with what pandas noted of the new ones."""
    cells = {name: each[name] for each in (table, columns) for name in each.column_names}
    kept = (note for name, note in _notes(table).items() if name not in columns.column_names)
    return pa.table(cells, metadata=_metadata([*kept, *_notes(columns).values()]))


def is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def as_text(value: object) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, default=str, ensure_ascii=False)
    return str(value)


def _notes(table: pa.Table) -> dict[str, dict[str, Any]]:
    noted = (table.schema.pandas_metadata or {}).get("columns", [])
    return {note["field_name"]: note for note in noted}


def _metadata(notes: list[dict[str, Any]]) -> dict[str, str]:
    return {"pandas": json.dumps({"index_columns": [], "column_indexes": [], "columns": notes})}


def _survey(tables: Iterable[pa.Table]) -> tuple[dict[str, _Seen], int]:
    seen: dict[str, _Seen] = {}
    rows = 0
    for table in tables:
        rows += len(table)
        notes = _notes(table)
        for name, cells in zip(table.column_names, table.columns, strict=True):
            found = seen.setdefault(name, _Seen())
            found.values += len(cells) - cells.null_count
            if cells.null_count < len(cells):
                found.types.setdefault(cells.type, notes.get(name))
            else:  # its type is a guess, which must not outvote real values
                found.blank = cells.type, notes.get(name)
    return seen, rows


def _promoted(types: list[pa.DataType]) -> pa.DataType:
    if not all(map(pa.types.is_dictionary, types)):
        types = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in types]
    # Arrow would make bytes of text, and floats of decimals.
    for lossy in (pa.types.is_binary, pa.types.is_decimal):
        if len(set(map(lossy, types))) > 1:
            return TEXT
    try:
        schemas = [pa.schema({"cells": kind}) for kind in types]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return TEXT


def _cast(cells: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | pa.Array:
    if cells.type == kind:
        return cells
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), kind)
    if kind == TEXT:
        return pa.array(
            [cell if cell is None else as_text(cell) for cell in cells.to_pylist()], kind
        )
    return cells.cast(kind)


def _pandas_note(column: pa.Field, seen: _Seen) -> dict[str, Any] | None:
    """What tells pandas the column's dtype. A note made for another type would mislead it."""
    note = (seen.types or dict([seen.blank])).get(column.type)
    whole = pa.types.is_integer(column.type)
    if column.nullable and whole and not (note and note["numpy_type"].endswith("[pyarrow]")):
        # Left to itself, pandas would round integers with gaps to floats.
        dtype = str(column.type).replace("uint", "UInt").replace("int", "Int")
        names = {"name": column.name, "field_name": column.name}
        return names | {"pandas_type": str(column.type), "numpy_type": dtype, "metadata": None}
    return note
