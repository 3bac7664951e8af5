"""The writer's lock, and changes to a finished store that happen whole or not at all.

Replacements wait in a folder that mirrors the store. The new manifest among them is the journal:
once it is there the change counts, and whoever comes next renames them into place.
"""

import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from aqstore.errors import AqstoreError
from aqstore.store.files import MANIFEST, damaged, remove, sync_folders

LOCK = ".lock"
PENDING = ".pending"  # replacements for the store's files
STAGING = ".staging"  # the store of rows that are to be appended
INCOMING = ".incoming"  # a copy or a new store, until it is whole
OBSOLETE = ".obsolete"  # among the replacements: a list of the files that the change removes


@contextmanager
def owning(folder: Path) -> Iterator[None]:
    """Be the only writer of a store, with no earlier change left half made."""
    folder.mkdir(parents=True, exist_ok=True)
    _require_no_links(folder)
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
        _require_no_links(folder)
        try:
            with FileLock(folder / LOCK).acquire(blocking=False):
                complete(folder)
        except Timeout:
            time.sleep(0.05)
        except OSError as error:
            raise AqstoreError(
                f"A change to {folder} was interrupted, and cannot be completed: {error}. "
                "Run `aqstore info` on the store as a user who may write to it."
            ) from error


def complete(folder: Path) -> None:
    """Under the lock: make the pending change if it is committed, or else drop it."""
    pending = folder / PENDING
    if (journal := pending / MANIFEST).exists():
        _remove_obsolete(folder)
        names = [path.name for path in pending.iterdir() if path != journal]
        sync_folders(folder, [moved for name in names for moved in _move(name, pending, folder)])
        shutil.rmtree(folder / STAGING, ignore_errors=True)
        journal.replace(folder / MANIFEST)
        sync_folders(folder, [MANIFEST])
    shutil.rmtree(pending, ignore_errors=True)


def _move(name: str, source: Path, target: Path) -> Iterator[str]:
    """Rename files into place, and a folder at once where there is none. Yields what it renamed."""
    if (source / name).is_dir() and (target / name).is_dir():
        for inner in list((source / name).iterdir()):
            yield from _move(f"{name}/{inner.name}", source, target)
    else:
        (source / name).replace(target / name)
        yield name


def _remove_obsolete(folder: Path) -> None:
    """First, as a new file may need the name of a folder that goes."""
    if not (listed := folder / PENDING / OBSOLETE).exists():
        return
    try:
        names = [Path(name) for name in json.loads(listed.read_bytes())]
    except (ValueError, TypeError):
        raise damaged(listed, "is not a list of files") from None
    if any(name.anchor or ".." in name.parts for name in names):
        raise damaged(listed, "names files outside the store")
    remove(folder, names)
    listed.unlink()


def _require_no_links(folder: Path) -> None:
    """Through a link, a store that came from someone else could have files elsewhere replaced."""
    if (folder / LOCK).is_symlink():
        raise _linked(folder / LOCK)
    for parent, folders, _ in os.walk(folder):
        for path in (Path(parent, name) for name in folders):
            if path.is_symlink():
                raise _linked(path)


def _linked(path: Path) -> AqstoreError:
    return AqstoreError(
        f"{path} is a link, and aqstore writes nothing through links inside a store. "
        "Put a copy in its place."
    )
