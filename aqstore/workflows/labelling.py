"""`label`: add or replace columns of a store, with no model and no shard rewritten."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from aqstore.console import log
from aqstore.errors import AqstoreError, listing
from aqstore.probing.settings import USUAL_GROUPS
from aqstore.prompts.chat import is_conversation
from aqstore.prompts.columns import SPAN_NAMES
from aqstore.store.appending import staging, unfinished_append
from aqstore.store.files import MANIFEST, ROWS, table_file
from aqstore.store.manifest import CHAT_TEXT
from aqstore.store.opening import finished_manifest
from aqstore.store.pieces import Origin
from aqstore.store.places import Folder, writable_folder
from aqstore.store.reader import Store, open_store
from aqstore.store.recipe import Labels
from aqstore.store.replacing import claiming
from aqstore.store.revising import commit_revision, revising
from aqstore.store.schemas import conform, is_text, joint_schema, with_columns
from aqstore.store.selection import Names
from aqstore.store.tables import write_table
from aqstore.store.templates import TEMPLATE_ID, WORD, plain_cells
from aqstore.workflows.inputs import open_prompts
from aqstore.workflows.keys import IDENTIFIER
from aqstore.workflows.label_files import LabelFile


class NewColumns(Protocol):
    """Values for some rows of a store, as in a `LabelFile`."""

    origin: Origin
    values: pa.Table
    key: tuple[str, ...]
    name: str | None  # for the store's record
    label: str  # for messages

    def matches(self) -> Iterator[tuple[pa.Table, np.ndarray]]: ...


def label(store: str | PathLike[str], file: Any, *, key: Names | None = None) -> Store:
    """Set the columns of `file` in the rows that have its keys. Other rows keep what they have.

    `file` is a table in any form that prompts may have, such as a path or a DataFrame. Unless
    given, the `key` is the prompts, or the word, or the one id that the store and the file share.
    """
    with labelling(store) as origin:
        set_columns(LabelFile(origin, file, key), named_key=bool(key))
    return open_store(writable_folder(store))


@contextmanager
def labelling(store: str | PathLike[str]) -> Iterator[Origin]:
    """Own a store whose columns are to change."""
    folder = writable_folder(store)
    if len(opened := open_prompts(store)) != opened.manifest.rows:
        raise AqstoreError("A selection cannot be labelled. Give its `whole` store, and a key.")
    with claiming(folder):
        if (staging(folder) / MANIFEST).exists():  # any change to the store would discard it
            raise unfinished_append(folder)
        yield Origin(place := Folder(folder), finished_manifest(place))


def set_columns(labels: NewColumns, named_key: bool = False) -> None:
    """Within `labelling`."""
    covered = sum(int((lines >= 0).sum()) for _, lines in labels.matches())
    if changes := _changes(labels):
        _require_changeable(labels, changes, named_key)
        _write(Path(labels.origin.place.path), labels, [*changes])
    _report(labels, changes, covered)


def _changes(labels: NewColumns) -> dict[str, Counter[str]]:
    """For each column that is new or would change: the values filled, replaced and cleared."""
    counts = {name: Counter[str]() for name in labels.values.column_names}
    for table, lines in labels.matches():
        stored, given = table.filter(lines >= 0), labels.values.take(lines[lines >= 0])
        for name, count in counts.items():
            old = stored[name].to_pylist() if name in stored.column_names else [None] * len(stored)
            for was, will in zip(old, given[name].to_pylist(), strict=True):
                if was != will and repr(was) != repr(will):  # NaN, in a list, is unequal to itself
                    how = "filled" if was is None else "cleared" if will is None else "replaced"
                    count[how] += 1
    stored_columns = labels.origin.manifest.columns
    return {name: count for name, count in counts.items() if count or name not in stored_columns}


def _require_changeable(labels: NewColumns, changes: dict[str, Counter], named_key: bool) -> None:
    if fixed := [name for name in _deciding_columns(labels.origin) if name in changes]:
        raise AqstoreError(
            f"{labels.label} would change {listing(fixed)}, which says what the model was given, "
            "while the activations stayed. Check --key, leave that out, or extract again."
        )
    manifest = labels.origin.manifest
    groups = {manifest.group, *USUAL_GROUPS, *manifest.renumbered}
    ids = [
        n for n in changes if changes[n]["replaced"] and (IDENTIFIER.fullmatch(n) or n in groups)
    ]
    if ids and not named_key:
        raise AqstoreError(
            f"Joined by {','.join(labels.key)}, {labels.label} has other values of {listing(ids)} "
            "than the store. Leave that out, or give --key to replace them."
        )


def _deciding_columns(origin: Origin) -> Iterator[str]:
    """Those from which the values follow: the prompts, and the marks of the `word` pool."""
    manifest, recipe = origin.manifest, origin.manifest.recipe
    yield from filter(None, [manifest.text_column])
    if recipe and recipe.chat and manifest.text_column == CHAT_TEXT:
        first = next(origin.rows())[:1]
        yield from (
            name for name in first.column_names if is_conversation(*plain_cells(first, name))
        )
    elif recipe:
        yield from [CHAT_TEXT] * bool(recipe.chat)
        if "word" in recipe.pools and not recipe.role:
            yield from SPAN_NAMES
            yield from {TEMPLATE_ID}.intersection(manifest.columns)
            yield from [WORD] * {*SPAN_NAMES}.isdisjoint(manifest.columns)


def _joint_columns(labels: NewColumns, names: Sequence[str]) -> pa.Schema:
    """Types for the file's values, and for those of the rows that it does not cover."""
    given = labels.values.select(names)

    def kept() -> Iterator[pa.Table]:
        for table, lines in labels.matches():
            present = [name for name in names if name in table.column_names]
            yield table.select(present).filter(lines < 0)

    schema = joint_schema(lambda: (table for tables in ([given], kept()) for table in tables))
    for table in kept():
        for name, cells in zip(table.column_names, table.columns, strict=True):
            kinds = [each.type for each in (cells, given[name]) if each.null_count < len(each)]
            if is_text(schema.field(name).type) and len(kinds) > 1 and not all(map(is_text, kinds)):
                raise AqstoreError(
                    f"Column '{name}' holds {cells.type} in the store and {given[name].type} in "
                    f"{labels.label}, which does not cover every row. Give values of the same "
                    "kind, cover every row, or rename the column."
                )
    return schema


def _write(folder: Path, labels: NewColumns, names: Sequence[str]) -> None:
    manifest, schema = labels.origin.manifest, _joint_columns(labels, names)
    given, segments = conform(labels.values, schema), []
    with revising(folder) as pending:
        for number, (table, lines) in enumerate(labels.matches()):
            covered = lines >= 0
            parts = conform(table.filter(~covered), schema), given.take(lines[covered])
            order = np.argsort(np.argsort(covered, kind="stable"))
            name, segment = table_file(ROWS, number), manifest.segments[number]
            seal = write_table(
                pending / name, with_columns(table, pa.concat_tables(parts).take(order))
            )
            segments.append(segment.model_copy(update={"files": segment.files | {name: seal}}))
        entry = Labels(file=labels.name, key=labels.key, columns=tuple(names))
        changes = {"labels": (*manifest.labels, entry), "segments": tuple(segments)}
        commit_revision(folder, manifest.model_copy(update=changes))


def _report(labels: NewColumns, changes: dict[str, Counter], covered: int) -> None:
    manifest, rows = labels.origin.manifest, len(labels.origin)
    log.info(
        f"Joined by {','.join(labels.key)}, {labels.label} covers {covered:,} of {rows:,} rows."
    )
    for name, count in changes.items():
        if name in manifest.columns:
            said = ", ".join(f"{count[how]:,} {how}" for how in sorted(+count, reverse=True))
            log.info(f"Column '{name}': {said}." + " Other rows keep theirs." * (covered < rows))
        else:
            kind = "text" if is_text(kind := labels.values[name].type) else kind
            log.info(
                f"Column '{name}' is new, and holds {kind}."
                + " Other rows have none." * (covered < rows)
            )
    stale = "Probe results from before are now stale."
    log.info(stale if changes else "The store has these values already, and is unchanged.")
