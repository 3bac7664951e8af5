"""Hold every file of a store to its manifest."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from os import PathLike

from aqstore.console import progress
from aqstore.errors import AqstoreError, DamagedStoreError
from aqstore.parallel import in_parallel
from aqstore.store.files import Seal
from aqstore.store.manifest import Manifest, Segment
from aqstore.store.places import Place
from aqstore.store.places.failures import RefusedError
from aqstore.store.reader import open_store
from aqstore.store.shards import Shard


@dataclass(frozen=True)
class Sealed:
    """A file of a store, with all that it takes to check it."""

    name: str
    seal: Seal
    shard: Shard | None = None

    def blocks(self, place: Place) -> Iterator[bytes]:
        """The whole file, in order. No block is given before it is checked."""
        if self.shard:
            yield from self.shard.at(place).blocks()
        else:
            yield place.read(self.name, self.seal, whole=True)

    def fault(self, place: Place) -> DamagedStoreError | None:
        try:
            for _ in self.blocks(place):
                pass
        except DamagedStoreError as fault:
            return fault
        return None


def sound(place: Place, files: Iterable[Sealed]) -> bool:
    return not any(file.fault(place) for file in files)


def plain_files(seals: Mapping[str, Seal]) -> list[Sealed]:
    return [Sealed(name, seal) for name, seal in seals.items()]


def segment_files(place: Place, manifest: Manifest, number: int, segment: Segment) -> list[Sealed]:
    shards = {
        shard.name: shard
        for array in manifest.arrays
        for layer in array.layers
        for shard in [Shard.of(place, manifest, array, array.shard(layer, number), segment)]
    }
    return [Sealed(name, seal, shards.get(name)) for name, seal in segment.files.items()]


def store_files(place: Place, manifest: Manifest) -> list[Sealed]:
    """All but the manifest. Zarr's metadata is last, so that no reader takes a part for a store."""
    files = plain_files(manifest.result_files)
    for number, segment in enumerate(manifest.segments):
        files += segment_files(place, manifest, number, segment)
    return files + plain_files(manifest.files)


def verify(store: str | PathLike[str]) -> int:
    """Check every byte of a store and return how many files it has, or name every bad one."""
    opened = open_store(store)
    place = opened.place
    faults: list[str] = []

    def check(file: Sealed) -> AqstoreError | None:
        try:
            return file.fault(place)
        except RefusedError as refusal:
            return refusal

    files = store_files(place, opened.manifest)
    with progress("Verifying", sum(file.seal.size for file in files), "B") as bar:
        found = in_parallel(check, files, max(4, place.threads))
        for file, fault in zip(files, found, strict=True):
            faults += fault.args if fault else ()
            bar.update(file.seal.size)
    if faults:
        error, manifest = DamagedStoreError(*faults), opened.manifest
        if manifest.recipe is None or manifest.appended or len(manifest.sources) > 1:
            error.remedy = (
                "Restore them from a copy, as `aqstore pull` does, or make the store anew."
            )
        raise error
    return len(files)
