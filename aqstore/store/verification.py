"""Hold every file of a store to its manifest."""

from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path

import numpy as np

from aqstore.console import progress
from aqstore.errors import DamagedStoreError
from aqstore.store.files import Seal, read_sealed
from aqstore.store.manifest import Manifest, Segment
from aqstore.store.reader import open_store
from aqstore.store.shards import Shard


def file_faults(folder: Path, files: Mapping[str, Seal]) -> Iterator[DamagedStoreError]:
    for name, seal in files.items():
        try:
            read_sealed(folder / name, seal)
        except DamagedStoreError as fault:
            yield fault


def segment_faults(
    folder: Path, manifest: Manifest, number: int, segment: Segment
) -> Iterator[DamagedStoreError]:
    unchecked = dict(segment.files)
    for array in manifest.arrays:
        chunks = np.arange(array.slots(segment.rows, segment.tokens))
        for layer in array.layers:
            name = array.shard(layer, number)
            shard = Shard.of(folder, manifest, array, name, segment)
            del unchecked[name]
            try:
                for _ in shard.chunks(chunks):
                    pass
            except DamagedStoreError as fault:
                yield fault
    yield from file_faults(folder, unchecked)


def verify(store: str | PathLike[str]) -> int:
    """Check every byte of a store and return how many files it has, or name every bad one."""
    opened = open_store(store)
    folder, manifest = opened.path, opened.manifest
    faults = list(file_faults(folder, manifest.files))
    with progress("Verifying", len(opened.whole), "rows") as bar:
        for number, segment in enumerate(manifest.segments):
            faults += segment_faults(folder, manifest, number, segment)
            bar.update(segment.rows)
    if faults:
        raise DamagedStoreError(*(line for fault in faults for line in fault.args))
    return len(manifest.seals)
