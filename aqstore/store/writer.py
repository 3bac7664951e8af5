"""Own a store while its segments are written, so that any interruption can be resumed."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from aqstore.console import log
from aqstore.errors import AqstoreError, DamagedStoreError, listing
from aqstore.store import layout
from aqstore.store.files import MANIFEST, remove, sync_folders, write_sealed
from aqstore.store.manifest import Manifest, Segment
from aqstore.store.places import Folder
from aqstore.store.recipe import Recipe
from aqstore.store.repairing import keep_records, require_recomputable, whole_segments
from aqstore.store.replacing import claiming, holds_store
from aqstore.store.segment_writer import ANEW, RECORDS, other_length, read_records
from aqstore.store.strays import store_folders, strays
from aqstore.store.tables import Tables
from aqstore.store.verification import plain_files, sound
from aqstore.store.zarr_view import ZarrView


def existing_manifest(folder: Path) -> Manifest | None:
    """The manifest of the store at `folder`, or None where a new store may be made."""
    try:
        return Manifest.load(folder) if holds_store(folder) else None
    except DamagedStoreError as error:
        error.remedy = f"Nothing can be repaired without it. {ANEW}"
        raise


def require_recipe(folder: Path, stored: Manifest, recipe: Recipe | None) -> None:
    if stored.recipe is None or recipe is None:
        raise AqstoreError(f"{folder} already holds another store. {ANEW}")
    if differences := "; ".join(stored.recipe.differences(recipe)):
        if sources := listing(source.address for source in stored.sources):
            differences += f". Its rows were copied from {sources}, and --append adds to them"
        raise AqstoreError(f"{folder} was made with a different recipe: {differences}. {ANEW}")


@dataclass
class Draft:
    """The rows that a recipe makes, and which of their segments are written and checked.

    Rows that were appended later are no part of it. A stream's `manifest.rows` is None until the
    store has been finished once; from then on its length is fixed.
    """

    folder: Path
    manifest: Manifest
    whole: dict[int, Segment]

    @property
    def missing(self) -> list[int]:
        """The segments to write, by this process or others. A stream cannot tell."""
        return [number for number in range(self.manifest.segment_count) if number not in self.whole]

    def close_stream(self, rows: int) -> None:
        """Say how long the stream was. Segments beyond its end are dropped."""
        if not rows:
            raise AqstoreError("The stream has no rows. Check --dataset and --limit.")
        if self.manifest.rows not in (None, rows):
            raise other_length(self.folder, self.manifest)
        self.manifest = self.manifest.model_copy(update={"rows": rows})


@contextmanager
def writing(folder: Path, plan: Manifest, tokens_per_row: float = 0.0) -> Iterator[Draft]:
    """Own the store at `folder`: start, resume or repair it, and finish it on the way out."""
    with claiming(folder), drafting(folder, plan, tokens_per_row) as draft:
        yield draft


@contextmanager
def drafting(
    folder: Path, plan: Manifest, tokens_per_row: float = 0.0, shared: bool = False
) -> Iterator[Draft]:
    """`writing`, under the lock. `shared` says that other processes write segments too."""
    folder.mkdir(exist_ok=True)
    # A copy of other stores' rows is known by its sources, even if it has no recipe.
    if (stored := existing_manifest(folder)) and not (plan.sources and stored == plan):
        require_recipe(folder, stored, plan.recipe)
    manifest = (stored or plan).model_copy(update={"targets": plan.targets, "group": plan.group})
    whole = whole_segments(folder, manifest) if stored else {}
    lacking = [n for n in range(manifest.segment_count) if n not in whole]
    if stored and lacking:
        require_recomputable(folder, manifest, lacking)
    if rows := sum(span.stop - span.start for span in map(manifest.span, lacking)):
        layout.require_space(folder, layout.most_bytes(manifest, tokens_per_row, rows))
    if manifest.finished and (lacking or not sound(Folder(folder), plain_files(manifest.files))):
        log.info("Repairing %s: some of its files are damaged.", folder)
        # The labels' seals must outlast an interrupted repair.
        kept = manifest.segments if manifest.labels else ()
        manifest = manifest.model_copy(update={"finished": False, "segments": kept, "files": {}})
    if not manifest.finished:
        keep_records(folder, whole)
        recipe = manifest.recipe and manifest.recipe.truncating_as(plan.recipe)
        manifest = manifest.model_copy(update={"recipe": recipe})
    if manifest != stored:
        manifest.save(folder)
    draft = _draft(folder, manifest, whole)
    try:
        yield draft
    except AqstoreError:
        # With nothing stored, leave no recipe that would refuse the mended command.
        if not stored and not shared and not (folder / RECORDS).exists():
            _prune(folder, manifest)
            (folder / MANIFEST).unlink()
        raise
    if not manifest.finished:
        _finish(folder, manifest if manifest.rows else draft.manifest)
    shutil.rmtree(folder / RECORDS, ignore_errors=True)


def _draft(folder: Path, manifest: Manifest, whole: dict[int, Segment]) -> Draft:
    if manifest.appended:
        manifest = manifest.model_copy(update={"rows": manifest.first_rows})
        spans = {n: manifest.span(n) for n in range(manifest.segment_count) if n in whole}
        whole = {
            n: whole[n].model_copy(update={"rows": s.stop - s.start}) for n, s in spans.items()
        }
    return Draft(folder, manifest, whole)


def _finish(folder: Path, manifest: Manifest) -> None:
    if manifest.rows is None:
        raise ValueError("the stream was not closed")
    records, segments = read_records(folder), []
    for number in range(manifest.segment_count):
        span = manifest.span(number)
        if number not in records or records[number].rows != span.stop - span.start:
            raise AqstoreError(f"{folder} lacks segment {number}. Run the same command again.")
        segments.append(records[number])
    manifest = manifest.model_copy(update={"segments": tuple(segments)})
    view = ZarrView(manifest, Tables.at(folder, segments))
    files = {name: write_sealed(folder / name, content) for name, content in view.files()}
    sync_folders(folder, files)
    manifest = manifest.finished_with(view.columns, files)
    _prune(folder, manifest)
    manifest.save(folder)


def _prune(folder: Path, manifest: Manifest) -> None:
    """Remove what earlier runs left in the store's own folders, where Zarr would read it."""
    remove(folder, strays(folder, store_folders(manifest), manifest))
