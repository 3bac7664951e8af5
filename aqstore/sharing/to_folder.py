"""Copy a store into a folder, where it appears whole or not at all."""

from contextlib import suppress
from pathlib import Path

from aqstore.console import log, progress
from aqstore.errors import DamagedStoreError
from aqstore.parallel import for_each, in_parallel
from aqstore.sharing.cargo import THREADS, Cargo, size
from aqstore.store.files import sync
from aqstore.store.layout import require_space
from aqstore.store.manifest import Manifest
from aqstore.store.places import Folder
from aqstore.store.replacing import holds_store, replacing, require_no_other_work
from aqstore.store.strays import files_under
from aqstore.store.verification import Sealed


def copy_to_folder(cargo: Cargo, folder: Path, overwrite: bool) -> None:
    _bound(cargo, folder, overwrite)  # refuse before anything there is touched
    with replacing(folder, overwrite=True, job=cargo.identity) as staged:
        cargo = _bound(cargo, folder, overwrite)  # again, now that no one else can change it
        found = {place: set(files_under(place)) for place in (staged, folder)}

        def lacks(file: Sealed) -> bool:
            if file.name in found[staged]:
                return bool(file.fault(Folder(staged)))
            return file.name not in found[folder] or bool(file.fault(Folder(folder)))

        def copy(file: Sealed) -> int:
            cargo.copy(file, staged)
            return file.seal.size

        lacking = zip(cargo.files, in_parallel(lacks, cargo.files, THREADS), strict=True)
        wanted, total = [file for file, lacked in lacking if lacked], size(cargo.files)
        untouched = not (overwrite or wanted or found[staged])
        if untouched and held_manifest(folder) == cargo.manifest:
            log.info("%s has this store already, and it is whole.", folder)
            return
        require_space(folder, size(wanted))
        with progress("Copying", total, "B", total - size(wanted)) as bar:
            for copied in in_parallel(copy, wanted, THREADS):
                bar.update(copied)
        # Together, as syncing each small file when it is written takes several times as long.
        for_each(sync, (staged / name for name in files_under(staged)), THREADS)
        cargo.manifest.save(staged)


def _bound(cargo: Cargo, folder: Path, overwrite: bool) -> Cargo:
    if not holds_store(folder):
        return cargo
    bound = cargo.bound_for(Folder(folder), held_manifest(folder), overwrite)
    if not overwrite:
        require_no_other_work(folder, cargo.identity)
    return bound


def held_manifest(folder: Path) -> Manifest | None:
    """Of the store that is there, if there is one and its manifest is sound."""
    with suppress(DamagedStoreError):
        return Manifest.load(folder) if holds_store(folder) else None
    return None
