"""What a store records of those that its rows were copied from."""

from aqstore.store.files import digest_of
from aqstore.store.manifest import Manifest
from aqstore.store.reader import Store
from aqstore.store.recipe import Source


def source_of(store: Store, where: tuple[str, ...] = ()) -> Source:
    manifest = store.manifest
    return Source(
        address=store.place.public_name,
        digest=manifest.digest,
        lineage=lineage(manifest),
        dataset=manifest.provenance.dataset,
        rows=len(store),
        where=where,
    )


def lineage(manifest: Manifest) -> str:
    """Equal for a store and its subsets, labelled or not, in which equal ids mean the same."""
    if len(manifest.sources) == 1:
        first = manifest.sources[0].lineage
    else:
        seals = manifest.segments[0].files
        values = [seals[name].digest for name in manifest.shards(0)]
        first = digest_of([values, manifest.rows, manifest.recipe and manifest.recipe.prompts])
    # Rows that were appended took new ids, which another copy may have given to others.
    parts = [part.prompts for part in manifest.appended]
    return digest_of([first, parts]) if parts else first
