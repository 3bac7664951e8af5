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


def is_bomb(unpacked: int, packed: int, small: int = 2**26) -> bool:
    """Zarr's metadata deflates a hundredfold and more, but is small."""
    return unpacked > small + 100 * packed


def is_crowded(text: bytes) -> bool:
    """Whether JSON has more values than a manifest of its size. Each takes memory to parse."""
    return sum(map(text.count, b",{[")) > 2**21 + len(text) // 16


def absurd(label: object, claim: str) -> AqstoreError:
    return AqstoreError(f"{label} {claim}, which no real store does. It was not read further.")
