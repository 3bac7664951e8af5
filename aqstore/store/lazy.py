"""Tiles as a Dask array. Dask's arrays are slow to import, so this module is imported late."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import dask.array as da
import numpy as np
from dask import threaded
from dask.base import get_scheduler

from aqstore.store.files import digest
from aqstore.store.shards import Tile


class Layer(da.Array):
    """The tiles end to end. Whatever is derived from it is a plain Dask array."""

    tiles: dict[Any, Tile]  # by their keys in the graph

    @classmethod
    def of(cls, tiles: Sequence[Tile]) -> "Layer":
        # Dask caches by name, so the name holds the content and not only the place.
        content = [[(shard, digest(rows.tobytes())) for shard, rows in t.pieces] for t in tiles]
        name = "activations-" + digest(repr([tiles[0].width, content]).encode())
        keyed: dict[Any, Tile] = {(name, number, 0): tile for number, tile in enumerate(tiles)}
        graph = {key: (Tile.read, tile) for key, tile in keyed.items()}
        chunks = (tuple(map(len, tiles)), (tiles[0].width,))
        layer = cls(graph, name, chunks, meta=np.empty((0, 0), np.float32))
        layer.tiles = keyed
        return layer

    def compute(self, **options: Any) -> Any:
        """Straight into the result. Joining tiles takes as much time and memory again."""
        assigned_to = (self.name, 0, 0) not in self.tiles  # which renames an array
        if options or get_scheduler() or assigned_to:
            return super().compute(**options)
        out = np.empty(self.shape, np.float32)
        parts = zip(self.tiles.items(), np.split(out, [*accumulate(self.chunks[0])]), strict=False)
        reads = {key: (partial(tile.read, part),) for (key, tile), part in parts}
        threaded.get(reads, list(reads))
        return out
