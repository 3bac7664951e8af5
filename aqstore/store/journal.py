"""The writer's lock, and changes to a finished store that happen whole or not at all.

Replacements wait in a folder that mirrors the store. The new manifest among them is the journal:
once it is there the change counts, and whoever comes next renames them into place.
"""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from aqstore.errors import AqstoreError
from aqstore.store.files import MANIFEST, sync_folders

LOCK = ".lock"
PENDING = ".pending"  # replacements for the store's files
STAGING = ".staging"  # the store of rows that are to be appended


@contextmanager
def owning(folder: Path) -> Iterator[None]:
    """Be the only writer of a store, with no earlier change left half made."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout:
        raise AqstoreError(
            f"Another process is writing {folder}. Wait for it, or choose another --out."
        ) from None
    with held:
        complete(folder)
        yield


def settle(folder: Path) -> None:
    """Before a read, see a committed change through, or wait for the process that is at it."""
    while (folder / PENDING / MANIFEST).exists():
        try:
            with FileLock(folder / LOCK).acquire(blocking=False):
                complete(folder)
        except Timeout:
            time.sleep(0.05)
        except OSError as error:
            raise AqstoreError(
                f"An append to {folder} was interrupted, and cannot be completed: {error}. "
                "Run `aqstore info` on the store as a user who may write to it."
            ) from error


def drop_staging(folder: Path) -> None:
    """Under the lock: set staging aside for `complete` to remove, so it is never seen half gone."""
    if (folder / STAGING).exists():
        (folder / PENDING).mkdir(exist_ok=True)
        (folder / STAGING).replace(folder / PENDING / STAGING)


def complete(folder: Path) -> None:
    """Under the lock: make the pending change if it is committed, or else drop it."""
    pending = folder / PENDING
    if (journal := pending / MANIFEST).exists():
        paths = [path for path in pending.rglob("*") if path.is_file() and path != journal]
        names = [path.relative_to(pending).as_posix() for path in paths]
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (pending / name).replace(folder / name)
        sync_folders(folder, names)
        shutil.rmtree(folder / STAGING, ignore_errors=True)
        journal.replace(folder / MANIFEST)
        sync_folders(folder, [MANIFEST])
    shutil.rmtree(pending, ignore_errors=True)
