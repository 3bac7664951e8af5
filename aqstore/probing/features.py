"""One layer of a store as the solvers meet it: tile by tile, wherever the tiles are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from operator import iadd
from typing import Any

import numpy as np

from aqstore.probing.devices import CPU, Device, Tensor, open_device
from aqstore.probing.footprints import Method
from aqstore.probing.lanes import Lane, Part, Shelf, scan
from aqstore.probing.workers import Workers
from aqstore.store.manifest import Array
from aqstore.store.reader import Store
from aqstore.store.selection import head_features
from aqstore.store.shards import Tile

ORIGIN_ROWS = 15
HEADS_AT_ONCE = 2**20  # values


# Takes a function of a lane that gives a list of arrays, and a function that merges two such.
Scan = Callable[[Callable[[Lane], list[Any]], Callable[[Any, Any], Any]], list[Any]]
Spread = Callable[[Lane], Scan]  # hands a layer to other processes


@dataclass(frozen=True)
class _OfHead(Tile):
    """Reads all heads' features a few rows at a time, and keeps one head's."""

    features: slice

    def read(self, out: np.ndarray | None = None) -> np.ndarray:
        step = max(1, HEADS_AT_ONCE // self.width)
        runs = (
            (shard, rows[n : n + step])
            for shard, rows in self.pieces
            for n in range(0, len(rows), step)
        )
        return np.concatenate(
            [Tile(self.width, (run,)).read()[:, self.features].copy() for run in runs], out=out
        )


@dataclass(frozen=True)
class Source:
    """Some rows of a layer, as any process that sees the store can read them."""

    sample: Tile
    tiles: Sequence[Tile]
    fold_of_row: np.ndarray
    truths: Sequence[np.ndarray] = ()

    @staticmethod
    def cut(
        store: Store, array: Array, layer: int, head: int | None, tile_rows: int
    ) -> tuple[Tile, list[Tile]]:
        """A `sample` and the `tiles`."""
        spread = np.zeros(len(store), bool)
        spread[np.linspace(0, len(store) - 1, ORIGIN_ROWS).astype(int)] = True
        tiles = store.filter(spread).tiles(array, layer, ORIGIN_ROWS)
        tiles += store.tiles(array, layer, tile_rows)
        if head is not None:
            tiles = [_OfHead(tile.width, tile.pieces, head_features(array, head)) for tile in tiles]
        return tiles[0], tiles[1:]

    def parts(self) -> list[Part]:
        spans = (slice(*ends) for ends in pairwise(accumulate(map(len, self.tiles), initial=0)))
        return [
            Part(rows, tile, self.fold_of_row[rows], [truth[rows] for truth in self.truths])
            for rows, tile in zip(spans, self.tiles, strict=True)
        ]


@dataclass(frozen=True)
class Features:
    """Values are measured from `origin`, a typical row, so that sums of products do not cancel.

    The function of a pass may run in another process, so it must pickle, and pickle small.
    """

    rows: int
    origin: np.ndarray
    truths: Sequence[np.ndarray]
    scan: Scan
    device: Device  # of this process
    workers: Workers
    one_tile: bool

    @classmethod
    def of(
        cls, source: Source, method: Method, workers: Workers, spread: Spread | None
    ) -> "Features":
        origin = np.sort(source.sample.read(), axis=0)[len(source.sample) // 2]
        lane = Lane(source.parts(), origin, Shelf(method.kept), method.device)
        one_tile = len(lane.parts) == 1 and not spread
        if one_tile and method.kept:
            list(lane)  # or each thread would read it
        passes = spread(lane) if spread else partial(scan, lane, workers)
        device = open_device(CPU if spread else method.device)
        rows = len(source.fold_of_row)
        return cls(rows, origin, source.truths, passes, device, workers, one_tile)

    @property
    def width(self) -> int:
        return len(self.origin)

    def total(self, function: Callable[[Lane], list[Tensor]]) -> list[Tensor]:
        """One pass over the data: the lanes' tensors, added up."""
        return self.scan(function, _add)

    def joined[R](self, function: Callable[[Lane], list[R]]) -> list[R]:
        """One pass over the data: the lanes' lists, in the order of the rows."""
        return self.scan(function, iadd)

    def collect(self) -> Tensor:
        """A copy of the whole layer. This is the one pass that other processes cannot make."""
        whole = self.device.zeros((self.rows, self.width), self.device.xp.float32)

        def fill(lane: Lane) -> list[Tensor]:
            for part, values in lane:
                whole[part.rows] = values
            return []

        self.total(fill)
        return whole

    def in_teams[T, R](
        self, function: Callable[[Sequence[T]], list[R]], items: Sequence[T], most: int
    ) -> list[R]:
        """Apply a scanning function to teams of items that share their passes.

        Where the rows are too few to share between workers, the workers share the items.
        """
        workers = self.workers if self.one_tile else self.workers.only(1)
        teams = [
            share[start : start + most]
            for share in workers.share(items)
            for start in range(0, len(share), most)
        ]
        return [result for results in workers.map(function, teams) for result in results]


def _add(totals: list[Tensor], others: list[Tensor]) -> list[Tensor]:
    for total, other in zip(totals, others, strict=True):
        total += other
    return totals
