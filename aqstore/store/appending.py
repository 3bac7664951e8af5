"""Add rows to a finished store. They are first extracted into a store of their own."""

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from os import PathLike
from pathlib import Path

import pyarrow as pa

from aqstore.console import log, progress
from aqstore.errors import AqstoreError, listing
from aqstore.store import layout
from aqstore.store.files import digest_of
from aqstore.store.journal import PENDING, STAGING
from aqstore.store.manifest import Manifest
from aqstore.store.pieces import Origin, copy_segment
from aqstore.store.recipe import STREAM, Part, Recipe, labelled
from aqstore.store.renumbering import Numbered, renumbering
from aqstore.store.revising import commit_revision, revising
from aqstore.store.schemas import conform, joint_schema
from aqstore.store.segment_writer import RECORDS, read_records
from aqstore.store.templates import TEMPLATE_ID, WORD, WORD_ID


def staging(folder: Path) -> Path:
    """Where the new rows are extracted: inside the store, and no part of it."""
    return folder / STAGING


def unfinished_append(folder: Path) -> AqstoreError:
    return AqstoreError(
        f"An append of other rows to {folder} was left unfinished. Repeat it, or give it up by "
        f"deleting the folder {staging(folder)}, which holds none of the store's own rows."
    )


def require_appendable(
    folder: object,
    stored: Manifest,
    recipe: Recipe,
    columns: Iterable[str],
    text_column: str | None,
) -> None:
    """Refuse rows that would not mean what the stored ones do."""
    if not stored.finished:
        raise AqstoreError(f"{folder} is unfinished. Resume its `aqstore extract`, then append.")
    if stored.recipe is None:
        raise AqstoreError(
            f"{folder} was made from arrays, so nothing shows that this model would give the same "
            "values. Choose another --out."
        )
    faults = list(stored.recipe.method_differences(recipe))
    if text_column != stored.text_column:
        faults.append(f"the text column (stored {stored.text_column}, asked {text_column})")
    columns = list(columns)
    if extra := [name for name in columns if name not in stored.columns]:
        faults.append(f"columns that the store lacks ({listing(extra)})")
    # A merge's recipe has only the columns that all its sources had.
    given = {*columns, *labelled(stored.labels)}
    absent = [name for name in stored.recipe.columns or stored.columns if name not in given]
    if absent and recipe.prompts != STREAM:  # in a stream they may yet show up
        faults.append(f"columns that they lack ({listing(absent)})")
    if faults:
        raise AqstoreError(
            f"The new rows differ from those of {folder} in {'; '.join(faults)}. "
            "Make them match, or choose another --out."
        )


def generated_ids(
    stored: Manifest, columns: Sequence[str], templates: Sequence[str]
) -> tuple[str, ...]:
    """The ids that new rows take from the store: a lexicon's, absent ones, and a merge's."""
    ids = (WORD_ID, TEMPLATE_ID) if WORD in columns else ()
    if others := [name for name in stored.renumbered if name in columns and name not in ids]:
        raise AqstoreError(
            f"A merge changed the store's {listing(others)}, so that of the new rows would mean "
            "something else. Extract them into a store of their own, and merge that."
        )
    if templates:
        return ids
    lacking = WORD_ID in stored.columns and WORD_ID not in columns
    changed = set(stored.renumbered).intersection(columns)
    return tuple(name for name in ids if name in changed or (name == WORD_ID and lacking))


def append(folder: Path, staged: str | PathLike[str], templates: Sequence[str] = ()) -> None:
    """Under the lock: put the finished store `staged` after `folder`'s rows, and remove staging.

    Give the `templates` if the rows came from a lexicon, so that its ids are renumbered. An
    interruption leaves the old store or the new one.
    """
    with revising(folder):
        old, new = Origin.at(folder), Origin.at(Path(staged))
        part, text = _part(old, new), old.manifest.text_column
        if ids := generated_ids(old.manifest, new.manifest.columns, templates):
            both = Numbered(old.rows, text, "old"), Numbered(new.rows, text, "new", templates)
            new = replace(new, edit=renumbering(both, ids)[1])
        schema = joint_schema(lambda: chain(old.rows(), new.rows()))
        _require_unchanged(old, new, schema)
        _stage(folder, old, new, part, schema)
    if blank := [
        name for name in old.manifest.columns if name not in (*new.manifest.columns, *ids)
    ]:
        log.info("The new rows have no %s. `aqstore label` fills that in.", listing(blank))


def _part(old: Origin, new: Origin) -> Part:
    """The manifest's entry for the new rows, if they may be appended."""
    staged, recipe = new.manifest, new.manifest.recipe
    if not staged.finished or recipe is None:
        raise AqstoreError(f"{new.place} is not a finished extraction, so it cannot be appended.")
    if recipe.prompts == STREAM:
        digest = digest_of([segment.prompts for segment in staged.segments])
        recipe = recipe.model_copy(update={"prompts": digest})
    require_appendable(old.place, old.manifest, recipe, staged.columns, staged.text_column)
    dataset = staged.provenance.dataset
    return Part(dataset=dataset, rows=len(new), prompts=recipe.prompts, columns=recipe.columns)


def _require_unchanged(old: Origin, new: Origin, schema: pa.Schema) -> None:
    before = joint_schema(old.rows)
    changed = [column.name for column in before if column.type != schema.field(column.name).type]
    for table in old.rows() if changed else ():
        was, will = conform(table, before), conform(table, schema)
        for name in changed:
            if was[name].to_pylist() != will[name].to_pylist():
                raise AqstoreError(
                    f"Column '{name}' holds {was[name].type} in {old.place}, and the new rows "
                    f"would turn it into {will[name].type}. Give them values of the same kind, "
                    f"after moving or deleting {new.place}, where they are kept."
                )


def _stage(folder: Path, old: Origin, new: Origin, part: Part, schema: pa.Schema) -> None:
    """Write every file that changes into the pending folder, and last the manifest."""
    stored, pending = old.manifest, folder / PENDING
    kept = len(old) // stored.segment_rows
    copied = (*stored.segments[kept:], *new.manifest.segments)
    layout.require_space(folder, sum(s.size for c in copied for s in c.files.values()))
    changes = {
        "finished": False,
        "rows": len(old) + len(new),
        "targets": new.manifest.targets or stored.targets,
        "group": new.manifest.group or stored.group,
        "recipe": stored.recipe and stored.recipe.truncating_as(new.manifest.recipe),
        "appended": (*stored.appended, part),
    }
    manifest = stored.model_copy(update=changes)
    with progress("Appending", manifest.segment_count - kept, "segments") as bar:
        for number in range(kept, manifest.segment_count):
            start, stop = manifest.span(number).start, manifest.span(number).stop
            pieces = [*old.pieces(start, stop), *new.pieces(start - len(old), stop - len(old))]
            # The tail keeps its digest, by which the first extraction knows its own rows.
            prompts = stored.segments[number].prompts if start < len(old) else None
            copy_segment(pieces, schema, pending, manifest, number, prompts)
            bar.update()
    written = read_records(pending).values()
    shutil.rmtree(pending / RECORDS)
    segments = (*stored.segments[:kept], *written)
    commit_revision(folder, manifest.model_copy(update={"segments": segments}))
