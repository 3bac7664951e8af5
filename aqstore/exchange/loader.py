"""Shuffled batches of one layer for PyTorch, in bounded memory."""

from collections.abc import Iterator
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
import torch.distributed as dist
from pandas.api.types import is_numeric_dtype
from torch.utils.data import IterableDataset, get_worker_info

from aqstore.errors import AqstoreError, listing
from aqstore.exchange.buffers import buffers, chunk_runs
from aqstore.exchange.choosing import choose
from aqstore.exchange.dealing import Runs, batch_sizes
from aqstore.memory import read_memory
from aqstore.store.selection import Names, Where, column, column_name, names

COUNTERS = 2**12  # of epochs, one for each worker of each rank


class Batch(NamedTuple):
    activations: torch.Tensor  # float32 (row, feature)
    positions: torch.Tensor  # in the whole store: the index of `Store.rows`
    columns: dict[str, Any]  # tensors of numbers or booleans, and lists of anything else


class ActivationDataset(IterableDataset[Batch]):
    """Batches of a store, a selection or tokens. Give a DataLoader `batch_size=None`.

    Each pass is an epoch: over all workers and ranks it yields every row once, in a new order.
    `memory` bounds each worker's buffers. `rank` and `world_size` are by default those of
    `torch.distributed`.
    """

    def __init__(
        self,
        store: str | PathLike[str],
        layer: int,
        *,
        pool: str | None = None,
        site: str | None = None,
        where: Where | None = None,
        columns: Names | None = None,
        batch_size: int = 1024,
        shuffle: bool = True,
        seed: int = 0,
        memory: int | str = "512MB",
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self.store, chosen = choose(store, layer, pool, site, where)
        (self.array, (self.layer, *more)), *others = chosen.items()
        if others:
            choices = listing(f"site={a.site!r} pool={a.pool!r}" for a in chosen)
            raise AqstoreError(f"Say which activations: the store has {choices}.")
        if more:
            raise AqstoreError("`ActivationDataset` gives one layer. Name one.")
        if batch_size < 1 or seed < 0:
            raise AqstoreError("`batch_size` must be 1 or more, and `seed` 0 or more.")
        self.width, self.batch_size = self.array.width, batch_size
        self.shuffle, self.seed = shuffle, seed
        # One buffer is read while the other is drawn from.
        both = 2 * 4 * self.width * min(batch_size, len(self.store))
        self._held_batches = read_memory(memory) // both
        if not self._held_batches:
            raise AqstoreError(f"`memory` must hold two batches, which take {both:,} bytes.")
        if rank is None and world_size == 1:
            rank = 0
        if (rank, world_size) != (None, None) and rank not in range(world_size or 0):
            raise AqstoreError("Give both `world_size` and `rank`, from 0 to `world_size` - 1.")
        self._given = (rank or 0, world_size) if world_size else None
        rows = self.store.rows if names(columns) else pd.DataFrame()
        self._columns = {name: _cells(rows, name) for name in names(columns)}
        # Shared, since a worker has only a copy of this object, which may or may not be kept.
        self._epochs = torch.zeros(COUNTERS, dtype=torch.int64, device="cpu").share_memory_()

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that epoch, as when training resumes. They count on from there."""
        self._epochs.fill_(epoch)

    def __len__(self) -> int:
        """The batches of an epoch, which are equally many on every rank."""
        return len(batch_sizes(len(self.store), self.batch_size, self._place()[1]))

    def __iter__(self) -> Iterator[Batch]:
        (rank, ranks), info = self._place(), get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        counter = (worker * ranks + rank) % COUNTERS
        random = np.random.default_rng([self.seed, int(self._epochs[counter]), rank, worker])
        self._epochs[counter] += 1
        every = batch_sizes(len(self.store), self.batch_size, ranks)
        sizes = every[worker::workers, rank]  # a DataLoader asks its workers in turn
        if not len(sizes):
            return iter(())
        groups = np.array_split(sizes, -(-len(sizes) // self._held_batches))
        totals = np.array([group.sum() for group in groups])
        if self.shuffle:
            fills = self._share(every, rank, worker, workers).deal(totals, random)
        else:
            starts = (np.cumsum(every) - every.ravel()).reshape(every.shape)
            fills = Runs(starts[worker::workers, rank], sizes).cut(totals)
        return self._batches(fills, groups, random)

    def _share(self, sizes: np.ndarray, rank: int, worker: int, workers: int) -> Runs:
        """Whatever the seed and epoch, so that no row is lost where processes disagree on those."""
        fixed = np.random.default_rng(0)
        ours = chunk_runs(self.store, self.array).deal(sizes.sum(axis=0), fixed)[rank]
        totals = np.array([sizes[other::workers, rank].sum() for other in range(workers)])
        return ours.deal(totals, fixed)[worker]

    def _batches(
        self, fills: list[Runs], groups: list[np.ndarray], random: np.random.Generator
    ) -> Iterator[Batch]:
        filled = buffers(self.store, self.array, self.layer, fills, torch.get_num_threads())
        for (rows, values), sizes in zip(filled, groups, strict=True):
            order = random.permutation(len(rows)) if self.shuffle else np.arange(len(rows))
            for places in np.split(order, np.cumsum(sizes)[:-1]):
                drawn = rows[places]
                yield Batch(
                    torch.from_numpy(values.take(places, axis=0)),
                    torch.from_numpy(self.store.positions[drawn]),
                    {name: _for_torch(cells[drawn]) for name, cells in self._columns.items()},
                )

    def _place(self) -> tuple[int, int]:
        """Asked late, as the data may be set up before the process group is."""
        if not self._given and dist.is_available() and dist.is_initialized():
            return dist.get_rank(), dist.get_world_size()
        return self._given or (0, 1)

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker is in no process group.
        return self.__dict__ | {"_given": self._place() if self._place()[1] > 1 else self._given}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._epochs.share_memory_()


def _cells(rows: pd.DataFrame, name: str) -> np.ndarray:
    own = rows[column_name(rows, name)]
    if not is_numeric_dtype(cells := column(rows, name)):
        return np.where(own.isna(), np.array(None), own.to_numpy(object))
    if cells.hasnans:
        return cells.to_numpy(np.float64, na_value=np.nan)
    return cells.to_numpy(getattr(cells.dtype, "numpy_dtype", None))


def _for_torch(cells: np.ndarray) -> Any:
    return cells.tolist() if cells.dtype == object else torch.from_numpy(cells)
