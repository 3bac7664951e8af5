"""Work that waits on disks and networks, on threads."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor

_thread = threading.local()  # in a pool, the events that end it and the pools around it


def in_parallel[T, R](function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Like `map`, with only a few items ahead, so that memory is bounded and an error stops it."""
    if threads <= 1:
        yield from map(function, items)
        return
    ends = (threading.Event(), *getattr(_thread, "ends", ()))
    pool = ThreadPoolExecutor(threads, initializer=setattr, initargs=(_thread, "ends", ends))
    try:
        ahead: deque[Future[R]] = deque()
        for item in items:
            ahead.append(pool.submit(function, item))
            if len(ahead) > 2 * threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        ends[0].set()
        pool.shutdown(cancel_futures=True)


def for_each[T](function: Callable[[T], object], items: Iterable[T], threads: int) -> None:
    deque(in_parallel(function, items, threads), maxlen=0)


def sleep(seconds: float) -> None:
    """Which ends at once if no one waits for this thread's work any more, as after Ctrl-C."""
    until = time.monotonic() + seconds
    while not any(end.is_set() for end in getattr(_thread, "ends", ())):
        if (left := until - time.monotonic()) <= 0:
            return
        time.sleep(min(left, 0.1))
    raise CancelledError
