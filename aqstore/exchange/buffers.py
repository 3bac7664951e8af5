"""Reading scattered chunks of a layer into one buffer while another is in use."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import cycle

import numpy as np

from aqstore.exchange.dealing import Runs
from aqstore.store.manifest import Array
from aqstore.store.reader import TILE_BYTES, Store

MOST_THREADS = 8


def chunk_runs(store: Store, array: Array) -> Runs:
    """The selection's rows, counted from 0, in a run for each chunk that they lie in."""
    sizes = store.manifest.segment_lines(array)
    ends = np.cumsum(sizes)
    chunks = [
        np.arange(end - size, end, array.chunk_rows) for size, end in zip(sizes, ends, strict=True)
    ]
    edges = np.union1d(np.searchsorted(store.positions, np.concatenate(chunks)), [len(store)])
    return Runs(edges[:-1], np.diff(edges))


def buffers(
    store: Store, array: Array, layer: int, fills: Sequence[Runs], threads: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each fill's rows and their values, which last until the next fill is asked for."""
    shape = max(fill.lengths.sum() for fill in fills), array.width
    spaces = cycle([np.empty(shape, np.float32) for _ in fills[:2]])
    pool, step = ThreadPoolExecutor(min(threads, MOST_THREADS)), TILE_BYTES // (4 * array.width) + 1

    def start(fill: Runs) -> tuple[np.ndarray, np.ndarray, list[Future]]:
        rows = fill.rows()
        values = next(spaces)[: len(rows)]
        tiles = store.at(store.positions[rows]).tiles(array, layer, step)
        reads = [pool.submit(t.read, values[n * step :][:step]) for n, t in enumerate(tiles)]
        return rows, values, reads

    try:
        coming = start(fills[0])
        for following in [*fills[1:], None]:
            rows, values, reads = coming
            if following is not None:
                coming = start(following)
            for read in reads:
                read.result()
            yield rows, values
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
