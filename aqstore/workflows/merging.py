"""`merge`: one store from the rows of several that were made in the same way."""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import accumulate, chain
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import xxhash

from aqstore.console import log, progress
from aqstore.errors import AqstoreError, listing
from aqstore.probing.settings import USUAL_TARGETS
from aqstore.store import layout
from aqstore.store.files import digest, digest_of
from aqstore.store.manifest import Manifest
from aqstore.store.pieces import copy_segment
from aqstore.store.places import Folder, writable_folder
from aqstore.store.reader import Store, open_store
from aqstore.store.recipe import MERGED, Provenance, Recipe
from aqstore.store.replacing import claiming, incoming
from aqstore.store.schemas import is_text, joint_schema
from aqstore.store.selection import column_name
from aqstore.store.sources import source_of
from aqstore.store.templates import TEMPLATE_ID, WORD, WORD_ID, plain_cells
from aqstore.store.writer import writing
from aqstore.workflows.grouping import regrouped
from aqstore.workflows.inputs import Input, open_inputs
from aqstore.workflows.text_columns import with_one_text_column


def merge(
    stores: Iterable[str | PathLike[str]],
    out: str | PathLike[str],
    *,
    group: str | None = None,
    overwrite: bool = False,
) -> Store:
    """Put the rows of stores of one model and recipe end to end, in a new store.

    Each is a folder, a zip file, a URL or a selection. `group` names a column whose values mean
    the same in all of them. The same call again resumes.
    """
    stores = [stores] if isinstance(stores, str | PathLike) else list(stores)
    if len(stores) < 2:
        raise AqstoreError("Give two or more stores to merge. `aqstore pull` copies one.")
    folder = writable_folder(out)
    with claiming(folder, overwrite):  # first, as it may be one of them
        inputs = with_one_text_column(open_inputs(stores))
        _require_current(inputs, folder)
        targets = tuple(dict.fromkeys(name for each in inputs for name in each.manifest.targets))
        columns = pd.DataFrame(columns=[*{name: 0 for e in inputs for name in e.manifest.columns}])
        asked = group and column_name(columns, group)
        edited, group, renumbered = regrouped(inputs, asked, targets)
        schema = joint_schema(lambda: chain.from_iterable(each.rows() for each in edited))
        _require_comparable(inputs, schema, {*(targets or USUAL_TARGETS), group})
        ids = {"targets": targets, "group": group, "renumbered": renumbered}
        plan = _plan(inputs, schema).model_copy(update=ids)
        _report(inputs, plan)
        with incoming(folder, [plan.digest, asked, group, targets, _taken(inputs)]) as staged:
            _copy(edited, schema, plan, staged)
    log.info(f"Store: {folder}, with {plan.rows:,} rows.")
    return open_store(folder)


def _require_current(inputs: Sequence[Input], folder: Path) -> None:
    for each in inputs:
        place = each.store.place
        replaced = isinstance(place, Folder) and place.folder.resolve() == folder.resolve()
        if replaced and Manifest.load(place).digest != each.manifest.digest:
            raise AqstoreError(
                f"{folder} has changed since it was opened, and that would be lost. Open it again."
            )


def _require_comparable(
    inputs: Sequence[Input], schema: pa.Schema, probed: set[str | None]
) -> None:
    """A column becomes text where its values are of different kinds."""
    for column in schema:
        if not is_text(column.type) or column.name in (WORD_ID, TEMPLATE_ID):
            continue
        holders = [each for each in inputs if each.has_values(column.name)]
        kinds = [each.schema.field(column.name).type for each in holders]
        if not all(map(is_text, kinds)):
            said = listing(f"{kind} in {e.name}" for e, kind in zip(holders, kinds, strict=True))
            if column.name in probed:  # where 1, 1.0 and True would be three classes
                raise AqstoreError(
                    f"Column '{column.name}' holds {said}, so its values would not compare. "
                    "Give it one kind of value with `aqstore label`."
                )
            log.warning(f"Column '{column.name}' holds {said}. It becomes text.")


def _plan(inputs: Sequence[Input], schema: pa.Schema) -> Manifest:
    first, rows = inputs[0], sum(len(each.store) for each in inputs)
    size = layout.segment_rows(rows, min(each.manifest.segment_rows for each in inputs))
    origins = [each.manifest.provenance for each in inputs]

    def all_of(field: str) -> str | None:
        return " + ".join(dict.fromkeys(filter(None, (getattr(o, field) for o in origins)))) or None

    return Manifest(
        rows=rows,
        segment_rows=size,
        arrays=tuple(
            layout.new_array(array.site, array.pool, array.layers, array.width, size, array.heads)
            for array in first.arrays.values()
        ),
        columns=schema.names,
        text_column=first.text_column,
        recipe=_recipe(inputs, schema),
        provenance=Provenance(
            model=next((origin.model for origin in origins if origin.model), None),
            tokenizer=origins[0].tokenizer,
            libraries=origins[0].libraries | layout.library_versions(),
            **{field: all_of(field) for field in ("dataset", "device", "batching")},
        ),
        sources=tuple(source_of(each.store) for each in inputs),
        labels=tuple(dict.fromkeys(entry for each in inputs for entry in each.manifest.labels)),
    )


def _taken(inputs: Sequence[Input]) -> str:
    """Identifies the rows."""
    return digest_of([(e.manifest.digest, digest(e.store.positions.tobytes())) for e in inputs])


def _recipe(inputs: Sequence[Input], schema: pa.Schema) -> Recipe | None:
    """It names the columns that every source has, which rows that are appended must have too."""
    if not (recipes := [each.recipe for each in inputs if each.recipe]):
        return None
    taken = _taken(inputs)
    common = [name for name in schema.names if all(name in each.given_columns for each in inputs)]
    fields = {"prompts": MERGED + taken, "columns": dict.fromkeys(common, taken)}
    return reduce(Recipe.truncating_as, recipes).model_copy(update=fields)


def _report(inputs: Sequence[Input], plan: Manifest) -> None:
    if plan.recipe is None:
        log.warning("The stores were made from arrays: nothing shows that one model made them all.")
    for each in inputs:
        own = {*each.schema.names, *[WORD_ID] * (WORD in each.schema.names)}
        if lacking := [name for name in plan.columns if name not in own]:
            log.info("The rows of %s have no %s.", each.name, listing(lacking))
    seen, repeats = np.empty(0, np.uint64), 0
    for each in inputs if plan.text_column else ():
        texts = (text for table in each.rows() for text in plain_cells(table, plan.text_column))
        hashes = (xxhash.xxh3_64_intdigest(str(t).encode()) for t in texts if t is not None)
        new = np.fromiter(hashes, np.uint64)
        seen, repeats = np.union1d(seen, new), repeats + int(np.isin(new, seen).sum())
    if repeats:
        log.warning(
            f"{repeats:,} rows repeat a prompt of an earlier store. They are kept, and probing "
            "puts equal prompts in one fold."
        )


def _copy(inputs: Sequence[Input], schema: pa.Schema, plan: Manifest, staged: Path) -> None:
    firsts = list(accumulate((len(each.store) for each in inputs), initial=0))
    tokens = sum(
        len(each.store) / (each.manifest.rows or 1) * (segment.tokens or 0)
        for each in inputs
        for segment in each.manifest.segments
    )
    with writing(staged, plan, tokens / firsts[-1]) as draft:
        done = sum(segment.rows for segment in draft.whole.values())
        with progress("Merging", plan.rows, "rows", done) as bar:
            for number in draft.missing:
                span = plan.span(number)
                pieces = [
                    piece
                    for each, first in zip(inputs, firsts, strict=False)
                    for piece in each.pieces(span.start - first, span.stop - first)
                ]
                copy_segment(pieces, schema, staged, plan, number, None)
                bar.update(span.stop - span.start)
