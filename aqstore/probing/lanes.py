"""A pass over rows of a layer, by the threads of one process."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from threading import Lock
from typing import Any, ClassVar
from uuid import uuid4
from weakref import WeakValueDictionary

import numpy as np

from aqstore.probing.devices import Device, Tensor, open_device
from aqstore.probing.workers import Workers
from aqstore.store.shards import Tile


@dataclass(frozen=True)
class Part:
    """A tile with all that is known of its rows, so that a pass need be sent nothing by the row."""

    rows: slice
    tile: Tile
    fold: np.ndarray
    truths: Sequence[np.ndarray]  # for each target

    def by_fold(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each fold that has rows here, and their places."""
        for fold in np.unique(self.fold).tolist():
            yield fold, np.flatnonzero(self.fold == fold)


class Shelf:
    """The tiles of one layer that a process keeps between passes, up to `room` bytes.

    It travels empty, and all that arrive in a process are one shelf. So a worker that takes over
    a dead one's rows stays within its budget.
    """

    _live: ClassVar["WeakValueDictionary[str, Shelf]"] = WeakValueDictionary()
    _lock = Lock()

    def __init__(self, room: int, name: str | None = None) -> None:
        self.room, self.name = room, name or uuid4().hex
        self.tiles: dict[int, Tensor] = {}
        self.used = 0

    def offer(self, key: int, values: Tensor) -> None:
        with self._lock:
            if key not in self.tiles and self.used + values.nbytes <= self.room:
                self.tiles[key] = values
                self.used += values.nbytes

    def __reduce__(self) -> tuple[Any, ...]:
        return self._arrive, (self.room, self.name)

    @classmethod
    def _arrive(cls, room: int, name: str) -> "Shelf":
        with cls._lock:
            return cls._live.setdefault(name, cls(room, name))


@dataclass(frozen=True)
class Lane:
    """One thread's share of the tiles. Iterating gives each part and its values, on the device."""

    parts: Sequence[Part]
    origin: np.ndarray
    shelf: Shelf
    device_name: str

    @property
    def device(self) -> Device:
        return open_device(self.device_name)

    def __iter__(self) -> Iterator[tuple[Part, Tensor]]:
        for part in self.parts:
            if (values := self.shelf.tiles.get(part.rows.start)) is None:
                values = self.device.put(part.tile.read())
                values -= self.device.put(self.origin)
                self.shelf.offer(part.rows.start, values)
            yield part, values

    def split(self, workers: Workers) -> list["Lane"]:
        shares = workers.share(self.parts)
        return [Lane(parts, self.origin, self.shelf, self.device_name) for parts in shares]


def scan[R](
    lane: Lane, workers: Workers, function: Callable[[Lane], R], merge: Callable[[R, R], R]
) -> R:
    """Share a lane among threads, and merge their results in the order of the rows."""
    return reduce(merge, workers.map(function, lane.split(workers)))
