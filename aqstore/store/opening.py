"""Find a store, and see that it can be read."""

from functools import partial
from pathlib import Path

import numpy as np

from aqstore.errors import AqstoreError
from aqstore.parallel import for_each
from aqstore.store.files import MANIFEST
from aqstore.store.limits import TRUSTED_LINES
from aqstore.store.manifest import Manifest
from aqstore.store.places import Place
from aqstore.store.shards import Shard

STORES = Path("stores")


def finished_manifest(place: Place) -> Manifest:
    manifest = Manifest.load(place)
    if not manifest.finished:
        raise AqstoreError(
            f"{place} is unfinished. Run the same `aqstore extract` again to resume."
        )
    if sum(part.tokens or part.rows for part in manifest.segments) > TRUSTED_LINES:
        for_each(partial(_require_shard, place, manifest), range(len(manifest.segments)), 8)
    return manifest


def _require_shard(place: Place, manifest: Manifest, number: int) -> None:
    """A segment's count of rows or tokens is believed once a file that holds them is found."""
    array = max(manifest.arrays, key=lambda array: array.ragged)
    name, segment = array.shard(array.layers[0], number), manifest.segments[number]
    list(Shard.of(place, manifest, array, name, segment).chunks(np.arange(0)))


def newest_store() -> Path:
    """The store under ./stores that was made last."""
    folders = [manifest.parent for manifest in STORES.glob(f"*/{MANIFEST}")]
    if not folders:
        raise AqstoreError(
            f"There is no store under ./{STORES}. Name one, or run `aqstore extract` first."
        )
    return max(folders, key=lambda folder: folder.stat().st_mtime_ns)
