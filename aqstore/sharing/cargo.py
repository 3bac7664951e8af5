"""What a copy carries: a manifest, and the files that it seals, each from wherever it lies."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from aqstore.errors import AqstoreError, listing
from aqstore.parallel import in_parallel
from aqstore.store.files import RESULTS, Seal, digest_of
from aqstore.store.manifest import Manifest
from aqstore.store.places import Folder, Place
from aqstore.store.replacing import already_there
from aqstore.store.verification import Sealed, sound, store_files

THREADS = 8


@dataclass(frozen=True)
class Cargo:
    manifest: Manifest
    source: Place
    run_homes: Mapping[str, Place] = field(default_factory=dict)  # of probe runs from elsewhere

    @cached_property
    def files(self) -> list[Sealed]:
        return store_files(self.source, self.manifest)

    @cached_property
    def identity(self) -> str:
        """By which an interrupted copy of just these files is known again."""
        return digest_of({file.name: file.seal.digest for file in self.files})

    def with_runs(self, runs: Mapping[str, dict[str, Seal]], home: Place) -> "Cargo":
        """With more probe runs, which lie in `home` as they would in a store."""
        if not runs:
            return self
        manifest = self.manifest.model_copy(update={"results": {**self.manifest.results, **runs}})
        homes = {**self.run_homes, **dict.fromkeys(runs, home)}
        return replace(self, manifest=manifest, run_homes=homes)

    def bound_for(self, place: Place, held: Manifest | None, overwrite: bool) -> "Cargo":
        """For a place that holds a store, whose manifest is None if it cannot be read.

        A copy of this same store is mended and keeps its probe runs. Any other needs `overwrite`.
        """
        ours = self.manifest.results
        if held is None or held.digest != self.manifest.digest:
            if not overwrite:
                raise already_there(place)
            return self
        same_defaults = (held.targets, held.group) == (self.manifest.targets, self.manifest.group)
        if not same_defaults and not overwrite:
            raise AqstoreError(
                f"{place} has this store with other default targets or another group, which decide "
                "what `aqstore probe` prints. Give --overwrite to replace them."
            )
        other = [name for name, files in held.results.items() if ours.get(name, files) != files]
        if other and not overwrite:
            raise AqstoreError(
                f"{place} already has another probe run named {listing(other)}. Rename your "
                "results folder, or give --overwrite."
            )
        theirs = {name: files for name, files in held.results.items() if name not in ours}
        for name, files in list(theirs.items()):
            run = (Sealed(f"{RESULTS}/{name}/{file}", seal) for file, seal in files.items())
            if not sound(place, run):
                if not overwrite:
                    raise AqstoreError(
                        f"The probe run {name} in {place} is damaged, and this copy cannot mend "
                        "it. Give --overwrite to drop it."
                    )
                del theirs[name]
        return self.with_runs(theirs, place)

    def home(self, file: Sealed) -> Place:
        top, run, *_ = *file.name.split("/"), ""
        return self.run_homes.get(run, self.source) if top == RESULTS else self.source

    def copy(self, file: Sealed, folder: Path) -> Path:
        """A copy of checked bytes, under its own name. It is not synced, and may be cut short."""
        (path := folder / file.name).parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        with path.open("xb") as out:
            out.writelines(file.blocks(self.home(file)))
        return path

    @contextmanager
    def on_disk(self, files: Sequence[Sealed]) -> Iterator[list[Path]]:
        """Paths of the files, checked. Those that are in no folder are copied to a scratch one."""
        with tempfile.TemporaryDirectory(prefix="aqstore-") as scratch:

            def path(file: Sealed) -> Path:
                if not isinstance(home := self.home(file), Folder):
                    return self.copy(file, Path(scratch))
                if fault := file.fault(home):
                    raise fault
                return home.folder / file.name

            yield list(in_parallel(path, files, THREADS))


def size(files: Iterable[Sealed]) -> int:
    return sum(file.seal.size for file in files)


def batches(files: Iterable[Sealed], most_files: int, most_bytes: int) -> Iterator[list[Sealed]]:
    batch: list[Sealed] = []
    held = 0
    for file in files:
        if batch and (len(batch) == most_files or held + file.seal.size > most_bytes):
            yield batch
            batch, held = [], 0
        batch.append(file)
        held += file.seal.size
    if batch:
        yield batch
