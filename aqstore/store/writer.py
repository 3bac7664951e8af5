"""Own a store while its segments are written, so that any interruption can be resumed."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from aqstore.console import log
from aqstore.errors import AqstoreError
from aqstore.store import layout
from aqstore.store.files import sync_folders, write_sealed
from aqstore.store.journal import owning
from aqstore.store.manifest import FORMAT_VERSION, MANIFEST, Manifest, Recipe, Segment
from aqstore.store.places import Folder
from aqstore.store.replacing import holds_store, store_folders
from aqstore.store.segment_writer import (
    RECORDS,
    other_length,
    read_records,
    record_path,
    save_record,
)
from aqstore.store.tables import Tables
from aqstore.store.verification import Sealed, plain_files, segment_files
from aqstore.store.zarr_view import ZarrView


def existing_manifest(folder: Path) -> Manifest | None:
    """The manifest of the store at `folder`, or None where a new store may be made."""
    return Manifest.load(folder) if holds_store(folder) else None


def require_recipe(folder: Path, stored: Manifest, recipe: Recipe | None) -> None:
    if stored.recipe is None or recipe is None:
        raise AqstoreError(f"{folder} already holds another store. Choose another --out.")
    if differences := list(stored.recipe.differences(recipe)):
        raise AqstoreError(
            f"{folder} was made with a different recipe: {'; '.join(differences)}. "
            "Choose another --out, or delete that store."
        )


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
def writing(
    folder: Path, plan: Manifest, tokens_per_row: float = 0.0, shared: bool = False
) -> Iterator[Draft]:
    """Own the store at `folder`: start, resume or repair it, and finish it on the way out.

    `shared` says that other processes write segments too.
    """
    existing_manifest(folder)  # refuse a stranger's folder before putting a lock in it
    with owning(folder):
        if stored := existing_manifest(folder):
            require_recipe(folder, stored, plan.recipe)
        manifest = (stored or plan).model_copy(
            update={"targets": plan.targets, "group": plan.group}
        )
        whole = _whole_segments(folder, manifest) if stored else {}
        lacking = [manifest.span(n) for n in range(manifest.segment_count) if n not in whole]
        _require_recomputable(folder, manifest, lacking)
        if rows := sum(span.stop - span.start for span in lacking):
            layout.require_space(folder, layout.most_bytes(manifest, tokens_per_row, rows))
        if manifest.finished and (lacking or not _sound(folder, plain_files(manifest.files))):
            log.info("Repairing %s: some of its files are damaged.", folder)
            manifest = manifest.model_copy(update={"finished": False, "segments": (), "files": {}})
        if not manifest.finished:
            _keep_records(folder, whole)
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
    os.utime(folder)  # the store last asked for is the newest, even if it was already whole


def _whole_segments(folder: Path, manifest: Manifest) -> dict[int, Segment]:
    claimed = dict(enumerate(manifest.segments)) if manifest.finished else read_records(folder)
    return {
        number: segment
        for number, segment in claimed.items()
        if _sound(folder, segment_files(Folder(folder), manifest, number, segment))
    }


def _sound(folder: Path, files: list[Sealed]) -> bool:
    return not any(file.fault(Folder(folder)) for file in files)


def _require_recomputable(folder: Path, manifest: Manifest, lacking: list[slice]) -> None:
    if manifest.appended and lacking and lacking[-1].stop > manifest.first_rows:
        raise AqstoreError(
            f"{folder} is damaged in rows that were appended to it, which this command cannot "
            "compute. Nothing was changed; `aqstore verify` names the files. Restore them from a "
            "copy, or extract and append anew with another --out."
        )


def _keep_records(folder: Path, whole: dict[int, Segment]) -> None:
    """Leave records of these segments, and of no others."""
    recorded = read_records(folder)
    for number in recorded.keys() - whole.keys():
        record_path(folder, number).unlink()
    for number, segment in whole.items():
        if recorded.get(number) != segment:
            save_record(folder, number, segment)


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
    done = {"version": FORMAT_VERSION, "finished": True, "columns": view.columns, "files": files}
    manifest = manifest.model_copy(update=done)
    _prune(folder, manifest)
    manifest.save(folder)


def _prune(folder: Path, manifest: Manifest) -> None:
    """Remove what earlier runs left in the store's own folders, where Zarr would read it."""
    sealed = manifest.seals
    for top in store_folders(manifest):
        for parent, _, names in os.walk(folder / top, topdown=False):
            for path in (Path(parent, name) for name in names):
                if path.relative_to(folder).as_posix() not in sealed:
                    path.unlink()
            if not any(Path(parent).iterdir()):
                Path(parent).rmdir()
