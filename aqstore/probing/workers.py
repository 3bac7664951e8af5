"""The threads of one process."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from threading import Event

import dask.threaded
from threadpoolctl import ThreadpoolController


@dataclass(frozen=True)
class Workers:
    count: int = 1
    # Threads outlive Ctrl-C and their siblings' errors, unless they are told.
    stopped: Event = field(default_factory=Event)

    def only(self, count: int) -> "Workers":
        return replace(self, count=count)

    def map[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        def task(item: T) -> R:
            if self.stopped.is_set():
                raise CancelledError
            return function(item)

        if self.count == 1 or len(items) == 1:
            return [task(item) for item in items]
        # A bare graph of opaque tasks: `delayed` would search and hash the arrays in each item.
        graph = {f"task-{n}": (partial(task, item),) for n, item in enumerate(items)}
        try:
            return list(dask.threaded.get(graph, list(graph), num_workers=self.count))
        except BaseException:
            self.stopped.set()
            raise

    def share[T](self, items: Sequence[T]) -> list[Sequence[T]]:
        """Items in order, in one run for each worker that gets any."""
        count = min(self.count, len(items))
        return [
            items[len(items) * n // count : len(items) * (n + 1) // count] for n in range(count)
        ]


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Dask does not limit BLAS, whose threads would fight its own."""
    with _thread_pools().limit(limits=max(1, count), user_api="blas"):
        yield


_thread_pools = cache(ThreadpoolController)  # finding the libraries takes tens of milliseconds
