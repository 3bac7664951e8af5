"""The most that a store may claim. Each is far above real use, and is checked before memory is."""

from aqstore.errors import AqstoreError

MANIFEST_BYTES = 2**28  # about 2.5 million files
TABLE_BYTES = 2**32  # of one segment's columns, in memory
CHUNK_BYTES = 2**26
SHARD_CHUNKS = 2**20
LINES = 2**32  # rows, or tokens
LAYERS = 2**12
TRUSTED_LINES = 2**22  # beyond these, shards must bear the count out before anything is allocated
BEST_LZ4_RATIO = 300  # it cannot pass 255


def is_bomb(unpacked: int, packed: int) -> bool:
    """Zarr's metadata deflates a hundredfold and more, but is small."""
    return unpacked > 2**26 + 100 * packed


def absurd(label: object, claim: str) -> AqstoreError:
    return AqstoreError(f"{label} {claim}, which no real store does. It was not read further.")
