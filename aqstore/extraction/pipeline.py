"""Segments through the model, with tokenising, copying and writing overlapped with compute."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from aqstore.extraction.segments import SegmentInput
from aqstore.models.runner import Pooled, Runner
from aqstore.store.manifest import Manifest
from aqstore.store.segment_writer import write_segment

BUFFER_BYTES = 2**30  # a segment larger than this waits on disk

T = TypeVar("T")


def run_segments(
    runner: Runner,
    segments: Iterable[SegmentInput],
    folder: Path,
    manifest: Manifest,
    advance: Callable[[int], object],
) -> None:
    """Compute and write segments, holding at most two. `advance` is told of finished rows."""

    def gather(buffers: dict[str, np.ndarray], rows: np.ndarray, pooled: Pooled) -> None:
        for array in manifest.arrays:
            buffers[array.name][:, rows] = pooled[array.site, array.pool].cpu().float().numpy()
        advance(len(rows))

    planned = ((segment, runner.plan(segment.tokens)) for segment in segments)
    with _background() as write:
        for segment, batches in _ahead(planned):
            buffers = _buffers(folder, manifest, len(segment.tokens.ids))
            with _background() as copy:
                for batch in batches:
                    copy(gather, buffers, batch.rows, runner.run(segment.tokens, batch))
            write(write_segment, folder, manifest, segment.number, segment.tables, buffers)


def _buffers(folder: Path, manifest: Manifest, rows: int) -> dict[str, np.ndarray]:
    spill = rows * sum(array.row_bytes for array in manifest.arrays) > BUFFER_BYTES
    buffers: dict[str, np.ndarray] = {}
    for array in manifest.arrays:
        shape = len(array.layers), rows, array.width
        if spill:
            with tempfile.TemporaryFile(dir=folder) as file:  # the map keeps it alive
                buffers[array.name] = np.memmap(file, np.float32, "w+", shape=shape)
        else:
            buffers[array.name] = np.empty(shape, np.float32)
    return buffers


@contextmanager
def _background() -> Iterator[Callable[..., None]]:
    """Run calls in order on another thread. Each waits for the last, and raises its error."""
    running: list[Future] = []

    def wait() -> None:
        if running:
            running.pop().result()

    def call(function: Callable, *args: Any) -> None:
        wait()
        running.append(thread.submit(function, *args))

    with ThreadPoolExecutor(1) as thread:
        yield call
        wait()


def _ahead(items: Iterator[T]) -> Iterator[T]:
    """Make the next item on another thread while this one is in use."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item
