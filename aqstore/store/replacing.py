"""Make a store beside the one that it replaces, and put it in place whole or not at all."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from aqstore.errors import AqstoreError
from aqstore.store.files import (
    MANIFEST,
    RESULTS,
    ROWS,
    commit,
    digest_of,
    remove,
    sync_folders,
    table_file,
)
from aqstore.store.journal import (
    INCOMING,
    LOCK,
    OBSOLETE,
    PENDING,
    STAGING,
    complete,
    owning,
    settle,
)
from aqstore.store.layout import explaining_full_disk
from aqstore.store.limits import MANIFEST_BYTES
from aqstore.store.manifest import Manifest
from aqstore.store.segment_writer import RECORDS
from aqstore.store.strays import files_under, store_folders, strays

OUR_MANIFEST = re.compile(rb'"format":\s*"aqstore"')  # not parsed, as it may be damaged
LEFTOVERS = {LOCK, INCOMING, PENDING, f"{MANIFEST}.partial"}  # of a start that was interrupted


def holds_store(folder: Path) -> bool:
    """False where a new store may be made. Anything else that lies there is refused."""
    settle(folder)
    if (folder / MANIFEST).is_file():
        with (folder / MANIFEST).open("rb") as file:
            ours = OUR_MANIFEST.search(file.read(MANIFEST_BYTES))
        if ours or (folder / table_file(ROWS, 0)).is_file():  # if the manifest is ruined
            return True
    elif not folder.is_file() and {path.name for path in folder.glob("*")} <= LEFTOVERS:
        return False
    raise not_ours(folder)


def not_ours(place: object) -> AqstoreError:
    return AqstoreError(
        f"{place} exists and is not a store. aqstore replaces only what it made: choose another."
    )


def already_there(place: object) -> AqstoreError:
    return AqstoreError(
        f"{place} already exists, and holds another store. Give --overwrite to replace it, or "
        "choose another place."
    )


@contextmanager
def replacing(folder: Path, overwrite: bool, job: object = None) -> Iterator[Path]:
    """Own `folder`, and yield a staging folder in which to leave a finished store's manifest.

    Files that are not staged beside the manifest must be in `folder` already. If the work is
    interrupted, the same `job` finds what was staged. Without a `job`, it is discarded.
    """
    with claiming(folder, overwrite), incoming(folder, job) as staged:
        yield staged


@contextmanager
def claiming(folder: Path, overwrite: bool = True) -> Iterator[None]:
    """Own a store, or the place for one. Work that fails before it writes leaves no folder."""
    made = not folder.exists()
    if holds_store(folder) and not overwrite:  # refuse before putting a lock in it
        raise already_there(folder)
    with explaining_full_disk(folder), owning(folder):
        if holds_store(folder) and not overwrite:
            raise already_there(folder)
        try:
            yield
        except BaseException:
            if made and {path.name for path in folder.iterdir()} == {LOCK}:
                shutil.rmtree(folder, ignore_errors=True)
            raise
    os.utime(folder)  # so that it is the newest store


def require_no_other_work(folder: Path, job: object) -> None:
    """Even mending a store discards what was staged in it, which may have taken hours."""
    staged = {*folder.glob(f"{INCOMING}/*/{RECORDS}"), *folder.glob(f"{STAGING}/{MANIFEST}")}
    if (folder / MANIFEST).exists() and staged - {incoming_folder(folder, job) / RECORDS}:
        raise AqstoreError(
            f"An append or a replacement of {folder} is unfinished. Repeat that command, or give "
            "--overwrite to discard its work."
        )


def incoming_folder(folder: Path, job: object) -> Path:
    return folder / INCOMING / digest_of(job)


@contextmanager
def incoming(folder: Path, job: object = None) -> Iterator[Path]:
    """`replacing`, for one who has claimed the folder already."""
    staged = incoming_folder(folder, job)
    for other in (folder / INCOMING).glob("*"):
        if other.is_file():  # a server's, copied in the middle of a push
            other.unlink()
        elif other != staged or job is None:
            shutil.rmtree(other)
    try:
        staged.mkdir(parents=True, exist_ok=True)
        yield staged
        if (staged / MANIFEST).exists():
            _commit(folder, staged)
        shutil.rmtree(folder / INCOMING)
    except BaseException:
        if job is None or not any(staged.glob("[!.]*")):
            shutil.rmtree(folder / INCOMING, ignore_errors=True)
        raise


def _commit(folder: Path, staged: Path) -> None:
    new = Manifest.load(staged)
    if not new.finished:
        raise ValueError("the staged store is not finished")
    names = files_under(staged)
    sync_folders(staged, names)
    remove(staged, set(names) - {MANIFEST, *new.seals})
    commit(staged, OBSOLETE, json.dumps(_obsolete(folder, new)))
    staged.replace(folder / PENDING)  # which commits it, as its manifest is the journal
    sync_folders(folder, [PENDING])
    complete(folder)


def _obsolete(folder: Path, new: Manifest) -> list[str]:
    if not (folder / MANIFEST).exists():
        return []
    folders = {RECORDS, STAGING, RESULTS, *store_folders(new)}
    with suppress(AqstoreError):  # a damaged store can be replaced too
        folders |= store_folders(Manifest.load(folder))
    return strays(folder, folders, new)
