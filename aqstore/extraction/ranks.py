"""The processes that `torchrun` or `accelerate launch` started, which share one store."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from torch import distributed

from aqstore.console import log
from aqstore.errors import AqstoreError

PATIENCE = timedelta(days=30)  # a rank with no segment waits for all the others


@dataclass(frozen=True)
class Ranks:
    """Rank 0 leads: it alone holds the store's lock and writes its metadata."""

    rank: int = 0
    count: int = 1
    local_rank: int = 0
    local_count: int = 1  # on this node
    group: Any = None

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def gather(self, value: Any = None) -> list[Any]:
        """Wait for every rank, and return each one's value."""
        values = [value] * self.count
        if self.count > 1:
            try:
                distributed.all_gather_object(values, value, self.group)
            except RuntimeError as error:
                raise AqstoreError(
                    f"Rank {self.rank} lost touch with another, whose own message says why. What "
                    "is stored so far is kept: run the same command again."
                ) from error
        return values


@contextmanager
def joined(wanted: bool) -> Iterator[Ranks]:
    """This process among its launcher's, with only the leader giving news."""
    started = distributed.is_available() and distributed.is_initialized()
    count = distributed.get_world_size() if started else int(os.environ.get("WORLD_SIZE", 1))
    if count == 1 or not wanted or not (started or "RANK" in os.environ):
        yield Ranks()
        return
    # Gloo, since the ranks exchange a few bytes, and NCCL would spin a GPU while it waits.
    if not started:
        distributed.init_process_group("gloo", timeout=PATIENCE)
        atexit.register(
            lambda: distributed.destroy_process_group() if distributed.is_initialized() else None
        )
    group = distributed.new_group(backend="gloo", timeout=PATIENCE)
    local = int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    ranks, level = Ranks(distributed.get_rank(), count, *local, group), log.level
    if not ranks.leads:
        log.setLevel("WARNING")
    try:
        yield ranks
    finally:
        log.setLevel(level)
        distributed.destroy_process_group(group)
