"""Copy a store into one zip file. Shards are compressed already, so entries are only stored."""

import shutil
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile, ZipFile, ZipInfo

from aqstore.console import log, progress
from aqstore.errors import AqstoreError, DamagedStoreError
from aqstore.sharing.cargo import Cargo, batches, size
from aqstore.store.files import MANIFEST, sync, sync_folders, write_sealed
from aqstore.store.journal import INCOMING, owning
from aqstore.store.layout import require_space
from aqstore.store.manifest import Manifest
from aqstore.store.places import Archive
from aqstore.store.verification import sound

COMMENT = b"An aqstore store: `aqstore info` describes it, and `aqstore pull` unpacks it."
BATCH_FILES, BATCH_BYTES = 4096, 2**29  # the most that an interruption costs


def copy_to_zip(cargo: Cargo, place: Archive, overwrite: bool) -> None:
    place = Archive(place.file.resolve())  # or a link would be replaced, and not its file
    if place.file.exists():
        held = held_manifest(place)
        cargo = cargo.bound_for(place, held, overwrite)
        if held == cargo.manifest and sound(place, cargo.files):
            log.info("%s has this store already, and it is whole.", place)
            return
    scratch = scratch_beside(place)
    with owning(scratch):
        draft = _Draft(scratch, cargo.identity)
        packed = draft.resume()
        wanted, total = [file for file in cargo.files if file.name not in packed], size(cargo.files)
        require_space(scratch, size(wanted))
        with progress("Packing", total, "B", total - size(wanted)) as bar:
            for batch in batches(wanted, BATCH_FILES, BATCH_BYTES):
                with cargo.on_disk(batch) as paths, ZipFile(draft.path, "a") as archive:
                    for file, path in zip(batch, paths, strict=True):
                        entry = _entry(file.name, file.seal.size)
                        with path.open("rb") as content, archive.open(entry, "w") as out:
                            shutil.copyfileobj(content, out, 2**20)
                        bar.update(file.seal.size)
                draft.checkpoint(archive.start_dir)
        with ZipFile(draft.path, "a") as archive:
            archive.writestr(_entry(MANIFEST), cargo.manifest.text())
            archive.comment = COMMENT
        draft.publish(place.file)
    shutil.rmtree(scratch, ignore_errors=True)


def held_manifest(place: Archive) -> Manifest | None:
    """A zip file that a person made or added to holds more than a store, and is never replaced."""
    with suppress(BadZipFile), ZipFile(place.file) as archive:
        if archive.comment == COMMENT:
            try:
                held = Manifest.load(place)
            except DamagedStoreError:
                return None
            if set(archive.namelist()) <= {MANIFEST, *held.seals}:
                return held
    raise AqstoreError(
        f"{place} is not just a store that aqstore packed, and aqstore replaces only what it made. "
        "Choose another name, or delete it if it is a broken copy."
    )


def scratch_beside(place: Archive, purpose: str = INCOMING) -> Path:
    """On the disk that the zip file is bound for, where a repeated command finds it."""
    return place.file.with_name(f".{place.name}{purpose}")


def _entry(name: str, size: int = 0) -> ZipInfo:
    """With no time and no owner, so that a store always gives the same bytes."""
    entry = ZipInfo(name)
    entry.file_size, entry.external_attr = size, 0o100644 << 16
    return entry


class _Draft:
    """A zip file's directory is at its end, where more entries overwrite it. So a copy is kept."""

    def __init__(self, scratch: Path, identity: str) -> None:
        self.path, self.saved = scratch / "draft", scratch / "directory"
        self.mark = identity.encode()

    def resume(self) -> set[str]:
        """Go back to the last checkpoint of this same copy, and give the names that it holds."""
        saved = self.saved.read_bytes() if self.saved.exists() and self.path.exists() else b""
        if not saved.startswith(self.mark):
            self.saved.unlink(missing_ok=True)
            self.path.unlink(missing_ok=True)
            return set()
        offset, _, directory = saved.removeprefix(self.mark).partition(b"\n")
        with self.path.open("r+b") as file:
            file.truncate(file.seek(int(offset)))
            file.write(directory)
        with ZipFile(self.path) as archive:
            return set(archive.namelist())

    def checkpoint(self, offset: int) -> None:
        sync(self.path)
        with self.path.open("rb") as file:
            file.seek(offset)
            write_sealed(self.saved, self.mark + f"{offset}\n".encode() + file.read())

    def publish(self, file: Path) -> None:
        sync(self.path)
        self.path.replace(file)
        sync_folders(file.parent, [file.name])
