"""One layer of one segment, as a Zarr v3 shard: chunks, their digests, then Zarr's index.

zarr-python reads these files but does not write them: it neither syncs a file nor tells a lost
chunk from an empty one. Zarr lets a shard hold bytes that its index skips, and the digests lie
there, so the manifest needs one digest per shard and a range read is still checked.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from operator import call
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from numcodecs import Blosc

from aqstore.parallel import for_each
from aqstore.store.claims import CHUNK_OVERHEAD, CRC_BYTES, DIGEST_BYTES, footer_bytes
from aqstore.store.files import Seal, damaged, digest, durable
from aqstore.store.manifest import Array, Manifest, Segment
from aqstore.store.places import Place, Span
from aqstore.store.places.base import Read

BLOSC = Blosc(cname="lz4", clevel=5, shuffle=Blosc.SHUFFLE)
BLOSC_SIZES = struct.Struct("<4xI4xI")  # in its header: of the values, and as packed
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

    place: Place
    name: str
    seal: Seal
    width: int
    chunk_rows: int
    slots: int
    filled: int  # the slots that hold a chunk

    @classmethod
    def of(
        cls, place: Place, manifest: Manifest, array: Array, name: str, segment: Segment
    ) -> "Shard":
        slots = array.slots(manifest.segment_rows, segment.tokens)
        filled = array.slots(segment.rows, segment.tokens)
        return cls(place, name, segment.files[name], array.width, array.chunk_rows, slots, filled)

    def at(self, place: Place) -> "Shard":
        return replace(self, place=place)

    def chunks(self, numbers: np.ndarray) -> Iterator[bytes]:
        """The stored bytes of some chunks, each checked."""
        with self.place.open(self.name, self.seal) as read:
            yield from read(self._footer(read, numbers)[1])

    def blocks(self) -> Iterator[bytes]:
        """The whole file: each chunk, and then the footer."""
        with self.place.open(self.name, self.seal, whole=True) as read:
            footer, spans = self._footer(read, np.arange(self.filled))
            yield from map(self._framed, read(spans))
            yield footer

    def _footer(self, read: Read, numbers: np.ndarray) -> tuple[bytes, list[Span]]:
        """The footer, and where it says that some chunks lie."""
        size = footer_bytes(self.slots)
        (footer,) = read([Span(self.seal.size - size, size, self.seal.digest)])
        digests = np.frombuffer(footer, f"V{DIGEST_BYTES}", self.slots)
        index = np.frombuffer(footer, "<u8", 2 * self.filled, digests.nbytes).reshape(-1, 2)
        starts, lengths = index.T
        ends, most = np.cumsum(lengths), 4 * self.width * self.chunk_rows + CHUNK_OVERHEAD
        fitting = (lengths >= CHUNK_OVERHEAD) & (lengths <= most) & (starts + lengths == ends)
        if not fitting.all() or ends[-1] != self.seal.size - size:
            raise damaged(self.place.label(self.name), "has an index that does not fit it")
        found = zip(index[numbers].tolist(), digests[numbers].tolist(), strict=True)
        return footer, [Span(start, length, expected.hex()) for (start, length), expected in found]

    def _framed(self, chunk: bytes) -> bytes:
        """Blosc believes a chunk's header, so a false one must not reach it."""
        sizes = 4 * self.width * self.chunk_rows, len(chunk) - CRC_BYTES
        if BLOSC_SIZES.unpack_from(chunk) != sizes:
            raise damaged(self.place.label(self.name), "has a chunk of the wrong size")
        return chunk

    def _decode(self, chunk: bytes, out: np.ndarray | None = None) -> Any:
        try:
            return BLOSC.decode(memoryview(self._framed(chunk))[:-CRC_BYTES], out)
        except RuntimeError as error:
            raise damaged(self.place.label(self.name), "has a chunk that is not Blosc's") from error

    def read(self, rows: np.ndarray, out: np.ndarray) -> None:
        """Fill `out` with rows of this shard, given in ascending order."""
        numbers, starts, counts = np.unique(
            rows // self.chunk_rows, return_index=True, return_counts=True
        )
        for content, start, count in zip(self.chunks(numbers), starts, counts, strict=True):
            part = slice(start, start + count)
            if count == self.chunk_rows:
                self._decode(content, out[part])
            else:
                chunk = np.frombuffer(self._decode(content), "<f4").reshape(-1, self.width)
                out[part] = chunk[rows[part] % self.chunk_rows]


@dataclass(frozen=True)
class Tile:
    """Some rows of one layer, read together: the unit that Dask works on."""

    width: int
    pieces: tuple[tuple[Shard, np.ndarray], ...]

    def __len__(self) -> int:
        return sum(len(rows) for _, rows in self.pieces)

    def read(self, out: np.ndarray | None = None) -> np.ndarray:
        out = np.empty((len(self), self.width), "<f4") if out is None else out
        parts = np.split(out, [*accumulate(len(rows) for _, rows in self.pieces)])
        reads = [partial(s.read, r, part) for (s, r), part in zip(self.pieces, parts, strict=False)]
        threads = max((shard.place.threads for shard, _ in self.pieces), default=1)
        for_each(call, reads, min(threads, len(reads)))
        return out
