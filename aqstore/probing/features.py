"""One layer of a store as the solvers meet it: tile by tile, from memory or from the disk."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from aqstore.probing.workers import Workers
from aqstore.store.manifest import Array
from aqstore.store.reader import Store
from aqstore.store.shards import Tile

ORIGIN_ROWS = 15

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Resources:
    """What one layer may use. With `keep` it is read once and held, or else on every pass."""

    workers: Workers
    tile_rows: int
    keep: bool


@dataclass(frozen=True)
class Lane:
    """One worker's share of the tiles. Iterating gives each tile's rows and their values."""

    tiles: Sequence[tuple[slice, Tile | np.ndarray]]
    origin: np.ndarray

    def __iter__(self) -> Iterator[tuple[slice, np.ndarray]]:
        for rows, tile in self.tiles:
            if isinstance(tile, Tile):
                tile = tile.read()
                tile -= self.origin
            yield rows, tile


@dataclass(frozen=True)
class Features:
    """Values are measured from `origin`, a typical row, so that sums of products do not cancel."""

    rows: int
    origin: np.ndarray
    lanes: Sequence[Lane]
    workers: Workers

    @classmethod
    def of(cls, store: Store, array: Array, layer: int, resources: Resources) -> "Features":
        spread = np.zeros(len(store), bool)
        spread[np.linspace(0, len(store) - 1, ORIGIN_ROWS).astype(int)] = True
        (sample,) = store.filter(spread).tiles(array, layer, ORIGIN_ROWS)
        origin = np.sort(sample.read(), axis=0)[len(sample) // 2]

        workers, size = resources.workers, resources.tile_rows
        tiles = [
            (slice(number * size, number * size + len(tile)), tile)
            for number, tile in enumerate(store.tiles(array, layer, size))
        ]
        lanes = [Lane(share, origin) for share in workers.share(tiles)]
        if resources.keep:
            lanes = workers.map(lambda lane: replace(lane, tiles=list(lane)), lanes)
        return cls(len(store), origin, lanes, workers)

    @property
    def width(self) -> int:
        return len(self.origin)

    def scan(self, function: Callable[[Lane], R]) -> list[R]:
        """One pass over the data: a result for each lane, in the order of the rows."""
        return self.workers.map(function, self.lanes)

    def total(self, function: Callable[[Lane], Sequence[np.ndarray]]) -> list[np.ndarray]:
        """One pass over the data: the lanes' arrays, added up."""
        totals, *others = map(list, self.scan(function))
        for other in others:
            for total, part in zip(totals, other, strict=True):
                total += part
        return totals

    def collect(self) -> np.ndarray:
        return np.concatenate([values for lane in self.scan(list) for _, values in lane])

    def in_teams(
        self, function: Callable[[Sequence[T]], list[R]], items: Sequence[T], most: int
    ) -> list[R]:
        """Apply a scanning function to teams of items that share their passes.

        Where the rows are too few to share between workers, the workers share the items.
        """
        workers = self.workers if len(self.lanes) == 1 else self.workers.only(1)
        teams = [
            share[start : start + most]
            for share in workers.share(items)
            for start in range(0, len(share), most)
        ]
        return [result for results in workers.map(function, teams) for result in results]
