"""One layer of one segment, as a Zarr v3 shard: chunks, their digests, then Zarr's index.

zarr-python reads these files but does not write them: it neither syncs a file nor tells a lost
chunk from an empty one. Zarr lets a shard hold bytes that its index skips, and the digests lie
there, so the manifest needs one digest per shard and a range read is still checked.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import google_crc32c
import numpy as np
from numcodecs import Blosc

from aqstore.store.files import Seal, digest, durable, open_sealed, read_checked
from aqstore.store.manifest import Array, Manifest, Segment

if TYPE_CHECKING:
    import dask.array as da

BLOSC = Blosc(cname="lz4", clevel=5, shuffle=Blosc.SHUFFLE)
DIGEST_BYTES, INDEX_BYTES, CRC_BYTES = 16, 16, 4
ABSENT = 2**64 - 1


def _with_crc(content: bytes) -> bytes:
    return content + google_crc32c.value(content).to_bytes(CRC_BYTES, "little")


def write_shard(path: Path, values: np.ndarray, chunk_rows: int, slots: int) -> Seal:
    """Write (row, feature) values, as at most `slots` chunks."""
    index = np.full((slots, 2), ABSENT, "<u8")
    digests = b""
    with durable(path) as file:
        for number, start in enumerate(range(0, len(values), chunk_rows)):
            chunk = np.ascontiguousarray(values[start : start + chunk_rows], "<f4")
            if short := chunk_rows - len(chunk):
                chunk = np.pad(chunk, [(0, short), (0, 0)], constant_values=np.nan)
            content = _with_crc(BLOSC.encode(chunk))
            index[number] = file.tell(), len(content)
            digests += bytes.fromhex(digest(content))
            file.write(content)
        footer = digests.ljust(DIGEST_BYTES * len(index), b"\0") + _with_crc(index.tobytes())
        file.write(footer)
        return Seal(size=file.tell(), digest=digest(footer))


@dataclass(frozen=True)
class Shard:
    """All that a checked read needs, small enough to send to another machine."""

    path: Path
    seal: Seal
    width: int
    chunk_rows: int
    chunk_count: int

    @classmethod
    def of(
        cls, folder: Path, manifest: Manifest, array: Array, name: str, segment: Segment
    ) -> "Shard":
        slots = array.slots(manifest.segment_rows, segment.tokens)
        return cls(folder / name, segment.files[name], array.width, array.chunk_rows, slots)

    def chunks(self, numbers: np.ndarray) -> Iterator[bytes]:
        """The stored bytes of some chunks, each checked."""
        with open_sealed(self.path, self.seal) as file:
            size = self.chunk_count * (DIGEST_BYTES + INDEX_BYTES) + CRC_BYTES
            footer = read_checked(file, self.seal.size - size, size, self.seal.digest)
            digests = np.frombuffer(footer, f"V{DIGEST_BYTES}", self.chunk_count)
            index = np.frombuffer(footer[digests.nbytes : -CRC_BYTES], "<u8").reshape(-1, 2)
            for (start, length), expected in zip(
                index[numbers].tolist(), digests[numbers].tolist(), strict=True
            ):
                yield read_checked(file, start, length, expected.hex())

    def read(self, rows: np.ndarray, out: np.ndarray) -> None:
        """Fill `out` with rows of this shard, given in ascending order."""
        numbers, starts, counts = np.unique(
            rows // self.chunk_rows, return_index=True, return_counts=True
        )
        for content, start, count in zip(self.chunks(numbers), starts, counts, strict=True):
            packed, place = memoryview(content)[:-CRC_BYTES], slice(start, start + count)
            if count == self.chunk_rows:
                BLOSC.decode(packed, out[place])
            else:
                chunk = np.frombuffer(BLOSC.decode(packed), "<f4").reshape(-1, self.width)
                out[place] = chunk[rows[place] % self.chunk_rows]


@dataclass(frozen=True)
class Tile:
    """Some rows of one layer, read together: the unit that Dask works on."""

    width: int
    pieces: tuple[tuple[Shard, np.ndarray], ...]

    def __len__(self) -> int:
        return sum(len(rows) for _, rows in self.pieces)

    def read(self, out: np.ndarray | None = None) -> np.ndarray:
        out = np.empty((len(self), self.width), "<f4") if out is None else out
        start = 0
        for shard, rows in self.pieces:
            shard.read(rows, out[start : start + len(rows)])
            start += len(rows)
        return out


def lazy_array(tiles: Sequence[Tile]) -> "da.Array":
    """The tiles end to end."""
    import dask.array as da  # slow to import, and `aqstore info` needs none of it

    # Dask caches by name, so the name holds the content and not only the place.
    content = [[(s.path, s.seal.digest, digest(r.tobytes())) for s, r in t.pieces] for t in tiles]
    name = "activations-" + digest(repr([tiles[0].width, content]).encode())
    graph: dict[Any, Any] = {(name, n, 0): (Tile.read, tile) for n, tile in enumerate(tiles)}
    chunks = (tuple(map(len, tiles)), (tiles[0].width,))
    return da.Array(graph, name, chunks, meta=np.empty((0, 0), np.float32))
