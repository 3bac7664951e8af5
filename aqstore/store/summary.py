"""What a store holds, from its manifest alone."""

from os import PathLike
from typing import Any

from aqstore.store.manifest import Manifest


def info(store: str | PathLike[str]) -> dict[str, Any]:
    """Describe a store, finished or not. No other file is read, so none is checked."""
    manifest = Manifest.load(store)
    return manifest.model_dump(mode="json", exclude={"segments", "files"}) | {
        "results": list(manifest.results),
        "segments": manifest.segment_count or None,
        "tokens": sum(segment.tokens or 0 for segment in manifest.segments) or None,
        "bytes": sum(seal.size for seal in manifest.seals.values()),
        "digest": manifest.digest,
    }
