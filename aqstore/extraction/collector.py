"""Gather the vectors that batches deliver, and write each layer as soon as it is whole."""

import os
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import torch

from aqstore.errors import AqstoreError, NotFiniteError
from aqstore.extraction.reading import SegmentInput
from aqstore.models.placement import Placement
from aqstore.models.runner import Deliver, Key
from aqstore.models.transfers import Download
from aqstore.store.manifest import Array, Manifest
from aqstore.store.segment_writer import SegmentWriter

MOST_WRITERS = 16

Fetch = Callable[[], torch.Tensor]


@dataclass
class _Layer:
    """One layer of one array, over a wave's segments."""

    array: Array
    number: int
    sizes: list[int]  # vectors in each segment
    pieces: list[tuple[np.ndarray, Fetch]] = field(default_factory=list)
    held: int = 0  # bytes in memory

    def __post_init__(self) -> None:
        self.lacking = np.ones(sum(self.sizes), bool)

    def by_segment(self) -> list[np.ndarray]:
        """In NumPy, since torch would start a team of threads for each writer."""
        values = np.zeros((len(self.lacking), self.array.width), "<f4")
        while self.pieces:
            places, fetch = self.pieces.pop()
            if (piece := fetch()).dtype == torch.bfloat16:  # the upper half of a float32
                values.view("<i2")[places, 1::2] = piece.view(torch.int16).numpy()
            else:
                values[places] = piece.numpy()
        return np.split(values, np.cumsum(self.sizes)[:-1])


class _Spill:
    """A nameless file for values that have no room in memory. It lasts while any are unread."""

    def __init__(self, folder: Path) -> None:
        self._file, self._lock = tempfile.TemporaryFile(dir=folder), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def put(self, values: torch.Tensor) -> Fetch:
        with self._lock:
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(values.view(torch.uint8).numpy().data)
        return partial(self._get, offset, values.shape, values.dtype)

    def _get(self, offset: int, shape: torch.Size, dtype: torch.dtype) -> torch.Tensor:
        values = torch.empty(shape, dtype=dtype)
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(values.view(torch.uint8).numpy().data)
        return values


class Collector:
    """Holds up to `room` bytes of values in memory, and any more on disk."""

    def __init__(
        self, folder: Path, manifest: Manifest, room: int, threads: ThreadPoolExecutor
    ) -> None:
        self.folder, self.manifest, self.room, self.threads = folder, manifest, room, threads
        self._writes: deque[tuple[Future, int]] = deque()
        self._held = 0

    def receiver(self, segments: Sequence[SegmentInput]) -> Deliver:
        """Takes the vectors of these segments' rows, numbered end to end."""
        writers = [
            (s, SegmentWriter(self.folder, self.manifest, s.number, s.tables, s.digest, s.kept))
            for s in segments
        ]
        rows = [len(part.tokens.ids) for part in segments]
        tokens = [len(part.tokens.content) for part in segments]
        layers = {
            (array.site, array.pool, layer): _Layer(array, layer, tokens if array.ragged else rows)
            for array in self.manifest.arrays
            for layer in array.layers
        }
        spill = _Spill(self.folder)

        def deliver(key: Key, places: np.ndarray, values: torch.Tensor) -> None:
            if (layer := layers.get(key)) is None:
                return  # delivered again after memory ran out, and written already
            if values.shape[1] != layer.array.width:
                raise AqstoreError(
                    f"The site {key[0]} is {layer.array.width} wide at first and "
                    f"{values.shape[1]} at layer {key[2]}. Give --layers of one width."
                )
            fetch: Fetch = Download.of(values)
            if self._make_room(values.nbytes):
                self._held, layer.held = self._held + values.nbytes, layer.held + values.nbytes
            else:
                fetch = spill.put(fetch())
            layer.pieces.append((places, fetch))
            layer.lacking[places] = False
            if not layer.lacking.any():
                self._make_room(whole := 4 * layer.array.width * len(layer.lacking))
                self._held += whole
                write = self.threads.submit(self._write, layers.pop(key), writers)
                self._writes.append((write, layer.held + whole))

        return deliver

    def _make_room(self, size: int) -> bool:
        while self._writes and (self._writes[0][0].done() or self._held + size > self.room):
            self._await_oldest()
        return self._held + size <= self.room

    def _await_oldest(self) -> None:
        write, held = self._writes.popleft()
        self._held -= held
        write.result()

    def _write(self, layer: _Layer, writers: list[tuple[SegmentInput, SegmentWriter]]) -> None:
        for (segment, writer), values in zip(writers, layer.by_segment(), strict=True):
            try:
                writer.add(layer.array, layer.number, values)
            except NotFiniteError as error:
                raise Suspect(segment, error) from error

    def drain(self) -> None:
        while self._writes:
            self._await_oldest()


class Suspect(Exception):
    """A segment with values that are not finite. Not all of the rows named need be to blame."""

    def __init__(self, segment: SegmentInput, error: NotFiniteError) -> None:
        self.segment, self.error = segment, error


@contextmanager
def collecting(folder: Path, manifest: Manifest, placement: Placement) -> Iterator[Collector]:
    """Even after an error, the layers that are whole are written before this ends."""
    cores = torch.get_num_threads() // (1 if placement.device.type == "cuda" else 2)
    with ThreadPoolExecutor(min(MOST_WRITERS, max(1, cores))) as threads:
        collector = Collector(folder, manifest, placement.waiting, threads)
        yield collector
        collector.drain()
