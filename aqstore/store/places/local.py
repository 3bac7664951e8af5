"""Stores on this machine: a folder, or a zip file that is read without unpacking it."""

import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from aqstore.errors import AqstoreError
from aqstore.store.files import MANIFEST, Seal, damaged
from aqstore.store.journal import INCOMING, LOCK, settle
from aqstore.store.limits import absurd, is_bomb
from aqstore.store.places.base import Place, Read, read_spans, wrong_size

LOCAL_HEADER = struct.Struct("<26xHH")  # which ends with the lengths of its name and extra field
ZIP_FAULTS = (BadZipFile, zlib.error, EOFError, struct.error, UnicodeError, NotImplementedError)


@dataclass(frozen=True)
class Folder(Place):
    folder: Path

    @property
    def path(self) -> Path:
        return self.folder

    def manifest(self) -> bytes:
        settle(self.folder)
        if (path := self.folder / MANIFEST).is_file():
            self.require_manifest_size(path.stat().st_size)
            return path.read_bytes()
        if (self.folder / INCOMING).exists() or (self.folder / LOCK).exists():
            raise AqstoreError(f"{self} is unfinished. Repeat the command that was making it.")
        cause = f"it has no {MANIFEST}" if self.folder.exists() else "there is no such folder"
        raise self.not_a_store(f"{cause}. `aqstore extract` makes one")

    @contextmanager
    def open(self, name: str, seal: Seal, whole: bool = False) -> Iterator[Read]:
        path, label = self.folder / name, self.label(name)
        if not path.is_file():
            raise damaged(label, "is missing")
        if (size := path.stat().st_size) != seal.size:
            raise wrong_size(label, size, seal)
        with path.open("rb") as file:
            yield partial(read_spans, file, label)


@dataclass(frozen=True)
class Archive(Place):
    """The store is at the top of the zip file, or in its one folder, as when a person zips it."""

    file: Path

    @property
    def path(self) -> Path:
        return self.file

    def manifest(self) -> bytes:
        if not self.file.is_file():
            raise self.not_a_store("there is no such file")
        with self._entry(MANIFEST) as (archive, entry):
            self.require_manifest_size(entry.file_size)
            if is_bomb(entry.file_size, entry.compress_size, small=2**20):
                raise absurd(self.label(MANIFEST), f"would unpack to {entry.file_size:,} bytes")
            with archive.open(entry) as file:
                return file.read(entry.file_size)

    @contextmanager
    def open(self, name: str, seal: Seal, whole: bool = False) -> Iterator[Read]:
        label = self.label(name)
        with self._entry(name) as (archive, entry):
            if entry.file_size != seal.size:
                raise wrong_size(label, entry.file_size, seal)
            if entry.compress_type != ZIP_STORED:
                with archive.open(entry) as file:
                    yield partial(read_spans, file, label)
                return
            # In place: `zipfile` would read its way to each chunk, and hold a lock meanwhile.
            with self.file.open("rb") as file:
                file.seek(entry.header_offset)
                skipped = sum(LOCAL_HEADER.unpack(file.read(LOCAL_HEADER.size)))
                yield partial(read_spans, file, label, at=file.tell() + skipped)

    @contextmanager
    def _entry(self, name: str) -> Iterator[tuple[ZipFile, ZipInfo]]:
        found = self.file.stat()
        try:
            archive, entries = _opened(self, (found.st_mtime_ns, found.st_size), os.getpid())
            if not (entry := entries.get(name)):
                raise damaged(self.label(name), "is missing")
            if entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED) or entry.flag_bits & 1:
                raise AqstoreError(f"{self} is encrypted, or packed in a rare way. Unpack it.")
            if is_bomb(entry.file_size, min(entry.compress_size, found.st_size)):
                raise absurd(self.label(name), f"would unpack to {entry.file_size:,} bytes")
            yield archive, entry
        except ZIP_FAULTS as error:
            raise damaged(self.label(name), f"cannot be read from the zip file: {error}") from error


@lru_cache(maxsize=4)
def _opened(place: Archive, version: object, process: int) -> tuple[ZipFile, dict[str, ZipInfo]]:
    """By process, as a forked one would share the file's position."""
    archive = ZipFile(place.file)
    # Windows PowerShell writes backslashes.
    entries = {entry.filename.replace("\\", "/"): entry for entry in archive.infolist()}
    names = [name for name in entries if name.rpartition("/")[2] == MANIFEST]
    names = [MANIFEST] if MANIFEST in names else [name for name in names if "/." not in name]
    if len(names) != 1:
        archive.close()
        raise place.not_a_store(f"it has {len(names) or 'no'} files named {MANIFEST}")
    root = names[0].removesuffix(MANIFEST)
    return archive, {n.removeprefix(root): e for n, e in entries.items() if n.startswith(root)}
