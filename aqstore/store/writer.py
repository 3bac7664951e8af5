"""Write a store one segment at a time, so that any interruption can be resumed."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
from filelock import FileLock, Timeout
from pydantic import ValidationError

from aqstore.console import byte_size, log
from aqstore.errors import AqstoreError, row_numbers
from aqstore.store.files import commit, sync_folders, write_sealed
from aqstore.store.manifest import MANIFEST, Manifest, Recipe, Segment
from aqstore.store.shards import write_shard
from aqstore.store.tables import ROWS, read_table, table_file, write_table
from aqstore.store.verification import file_faults, segment_faults
from aqstore.store.zarr_view import zarr_files

LOCK = ".lock"
RECORDS = "_records"


def existing_manifest(folder: Path) -> Manifest | None:
    """The manifest of the store at `folder`, or None where a new store may be made."""
    if (folder / MANIFEST).exists():
        return Manifest.load(folder)
    leftovers = {LOCK, f"{MANIFEST}.partial"}
    if folder.is_file() or any(path.name not in leftovers for path in folder.glob("*")):
        raise AqstoreError(f"{folder} exists and is not a store. Choose another --out.")
    return None


def require_recipe(folder: Path, stored: Manifest, recipe: Recipe | None) -> None:
    if stored.recipe is None or recipe is None:
        raise AqstoreError(f"{folder} already holds another store. Choose another --out.")
    if differences := list(stored.recipe.differences(recipe)):
        raise AqstoreError(
            f"{folder} was made with a different recipe: {'; '.join(differences)}. "
            "Choose another --out, or delete that store."
        )


def write_segment(
    folder: Path,
    manifest: Manifest,
    number: int,
    tables: Mapping[str, pa.Table],
    activations: Mapping[str, np.ndarray],
) -> None:
    """Write one segment from (layer, row, feature) values by array name.

    Segments share no file, so any number of processes may each write their own, with no lock.
    """
    files = {}
    for array in manifest.arrays:
        for layer, values in zip(array.layers, activations[array.name], strict=True):
            if not (finite := np.isfinite(values)).all():
                rows = np.flatnonzero(~finite.all(axis=1)) + manifest.span(number).start
                raise AqstoreError(
                    f"Activations are not finite at layer {layer} of {array.name}, in "
                    f"{row_numbers(rows)}. If they overflowed float16, start anew in float32."
                )
            name = array.shard(layer, number)
            files[name] = write_shard(
                folder / name, values, array.chunk_rows, manifest.segment_rows
            )
    for kind, table in tables.items():
        name = table_file(kind, number)
        files[name] = write_table(folder / name, table)
    sync_folders(folder, files)
    _save_record(folder, number, Segment(rows=len(tables[ROWS]), files=files))


def _save_record(folder: Path, number: int, segment: Segment) -> None:
    commit(folder, f"{RECORDS}/{number}.json", segment.model_dump_json())


def _record(folder: Path, manifest: Manifest, number: int) -> Segment | None:
    if manifest.finished:
        return manifest.segments[number]
    try:
        return Segment.model_validate_json((folder / RECORDS / f"{number}.json").read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


@contextmanager
def writing(folder: Path, plan: Manifest) -> Iterator[tuple[Manifest, list[int]]]:
    """Own the store at `folder`: start or resume it, and finish it on the way out.

    Yields the manifest in force and the segments that must be written, by this process or others.
    """
    existing_manifest(folder)  # refuse a stranger's folder before putting a lock in it
    with _lock(folder):
        if stored := existing_manifest(folder):
            require_recipe(folder, stored, plan.recipe)
        manifest = stored or plan
        whole = _whole_segments(folder, manifest) if stored else {}
        missing = [number for number in range(manifest.segment_count) if number not in whole]
        if missing:
            _require_space(folder, manifest, missing)
        if manifest.finished and (missing or any(file_faults(folder, manifest.files))):
            log.info("Repairing %s: some of its files are damaged.", folder)
            for number, segment in whole.items():
                _save_record(folder, number, segment)
            manifest = manifest.model_copy(update={"finished": False, "segments": (), "files": {}})
        manifest = manifest.model_copy(update={"targets": plan.targets, "group": plan.group})
        if manifest != stored:
            manifest.save(folder)
        try:
            yield manifest, missing
        except AqstoreError:
            # With nothing stored, leave no recipe that would refuse the mended command.
            if not stored and not (folder / RECORDS).exists():
                _clear(folder, manifest)
            raise
        if not manifest.finished:
            _finish(folder, manifest)
        shutil.rmtree(folder / RECORDS, ignore_errors=True)
    os.utime(folder)  # the store last asked for is the newest, even if it was already whole


@contextmanager
def _lock(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout:
        raise AqstoreError(
            f"Another process is writing {folder}. Wait for it, or choose another --out."
        ) from None
    with held:
        yield


def _clear(folder: Path, manifest: Manifest) -> None:
    for array in manifest.arrays:
        shutil.rmtree(folder / array.name, ignore_errors=True)
    (folder / MANIFEST).unlink()


def _whole_segments(folder: Path, manifest: Manifest) -> dict[int, Segment]:
    return {
        number: segment
        for number in range(manifest.segment_count)
        if (segment := _record(folder, manifest, number))
        and not any(segment_faults(folder, manifest, number, segment))
    }


def _require_space(folder: Path, manifest: Manifest, missing: list[int]) -> None:
    row_bytes = sum(array.row_bytes for array in manifest.arrays)
    needed = row_bytes * sum(span.stop - span.start for span in map(manifest.span, missing))
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise AqstoreError(
            f"{folder} needs up to {byte_size(needed)} and its disk has {byte_size(free)} free. "
            "Free some space, choose another --out, or keep fewer --layers or pools."
        )
    log.info("Size on disk: up to %s to write, %s free.", byte_size(needed), byte_size(free))


def _finish(folder: Path, manifest: Manifest) -> None:
    segments = []
    for number in range(manifest.segment_count):
        if (segment := _record(folder, manifest, number)) is None:
            raise AqstoreError(f"{folder} lacks segment {number}. Run the same command again.")
        segments.append(segment)
    contents = zarr_files(manifest, read_table(folder, segments, ROWS))
    files = {name: write_sealed(folder / name, content) for name, content in contents.items()}
    sync_folders(folder, files)
    done = {"finished": True, "segments": tuple(segments), "files": files}
    manifest.model_copy(update=done).save(folder)
