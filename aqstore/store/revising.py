"""Change some files of a finished store, whole or not at all. The others stay where they are."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from aqstore.store.files import Seal, sync_folders, write_sealed
from aqstore.store.journal import OBSOLETE, PENDING, complete
from aqstore.store.manifest import Manifest
from aqstore.store.places import Folder
from aqstore.store.tables import Tables
from aqstore.store.zarr_view import ZarrView


@contextmanager
def revising(folder: Path) -> Iterator[Path]:
    """Under the lock: yield the folder for the files that change. `commit_revision` ends them."""
    complete(folder)
    try:
        yield folder / PENDING
    finally:
        complete(folder)


class _Revised(Folder):
    """The store as it will be."""

    def open(self, name: str, seal: Seal, whole: bool = False) -> Any:
        staged = (self.folder / PENDING / name).exists()
        return Folder(self.folder / PENDING if staged else self.folder).open(name, seal, whole)


def commit_revision(folder: Path, manifest: Manifest) -> None:
    """Stage the Zarr files that follow from the staged tables, and then the manifest.

    `manifest` is the new one, but still with the old `files`.
    """
    pending, files = folder / PENDING, {}
    view = ZarrView(manifest, Tables.at(_Revised(folder), manifest.segments))
    for name, content in view.files():
        files[name] = Seal.of(content)
        if files[name] != manifest.files.get(name):
            write_sealed(pending / name, content)
    if obsolete := sorted(manifest.files.keys() - files.keys()):  # a coordinate was renamed
        write_sealed(pending / OBSOLETE, json.dumps(obsolete).encode())
    sync_folders(folder, (str(path.relative_to(folder)) for path in pending.rglob("*")))
    manifest.finished_with(view.columns, files).save(pending)
