"""What runs on a cluster's workers."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from threading import Lock, Semaphore
from typing import Any

import numpy as np
import psutil
from dask.system import CPU_COUNT
from distributed import Worker, get_worker

import aqstore
from aqstore.errors import AqstoreError
from aqstore.probing.devices import Device, choose_device, open_device
from aqstore.probing.lanes import Lane, scan
from aqstore.probing.plans import Machine, Plan
from aqstore.probing.workers import Workers, blas_threads
from aqstore.store.files import digest
from aqstore.store.manifest import Manifest
from aqstore.store.places import Place

USABLE = 0.7  # of a worker's memory limit: Dask pauses it at 0.8, and kills it at 0.95


@cache
def code_digest() -> str:
    """Of the code that workers run. Two checkouts can differ and have one version number."""
    root = Path(aqstore.__file__).parent
    files = sorted(path for part in ("probing", "store") for path in (root / part).rglob("*.py"))
    return digest("".join(path.read_text(encoding="utf-8") for path in files).encode())


def other_aqstore(worker: str) -> AqstoreError:
    return AqstoreError(
        f"{worker} does not have the same aqstore as this process ({aqstore.__version__}). "
        "Start the workers from this environment, or install the same code for them."
    )


@dataclass(frozen=True)
class Ticket:
    """What a worker must have for one run: this code, and these stores by place and digest."""

    run: str
    code: str
    stores: tuple[tuple[Place, str], ...]


@lru_cache(maxsize=16)
def _admit(ticket: Ticket, address: str) -> None:
    if ticket.code != code_digest():
        raise other_aqstore(f"The worker {address}")
    for place, expected in ticket.stores:
        try:
            found = Manifest.load(place).digest
        except (AqstoreError, OSError):
            found = None
        if found != expected:
            raise AqstoreError(
                f"The worker {address} {'sees another store at' if found else 'cannot read'} "
                f"{place}. Put the store where all workers can read it, at one path or URL."
            )


def _cores(worker: Worker) -> int:
    return min(worker.state.nthreads, CPU_COUNT)


def describe(ticket: Ticket, device: str | None, memory: float, dask_worker: Worker) -> Machine:
    """What this worker can give a run, within `memory` and its own limit."""
    _admit(ticket, dask_worker.address)
    try:
        device = choose_device(device)
    except AqstoreError as error:
        raise AqstoreError(f"The worker {dask_worker.address} says: {error}") from error
    limit = "--memory"
    if own := dask_worker.memory_manager.memory_limit:
        left = USABLE * own - psutil.Process().memory_info().rss
        if left < memory:
            memory, limit = left, "the workers' --memory-limit"
    opened, cores = open_device(device), _cores(dask_worker)
    return Machine(cores, memory, device, opened.free_memory(), limit=limit, card=opened.card())


class _Seats:
    """Dask starts a task for each of a worker's threads, and memory may allow fewer.

    BLAS's threads and torch's precision are the process's, so the first task in sets them and the
    last restores them.
    """

    def __init__(self, count: int) -> None:
        self.free, self.lock, self.limits, self.taken = Semaphore(count), Lock(), ExitStack(), 0

    @contextmanager
    def take(self, blas: int, device: Device) -> Iterator[None]:
        with self.free:
            with self.lock:
                if not self.taken:
                    self.limits.enter_context(blas_threads(blas))
                    self.limits.enter_context(device.in_process())
                self.taken += 1
            try:
                yield
            finally:
                with self.lock:
                    self.taken -= 1
                    if not self.taken:
                        self.limits.close()


_SEATS: dict[int, _Seats] = {}


def work[R](ticket: Ticket, plan: Plan, function: Callable[..., R], *inputs: object) -> R:
    """Call `function` with `inputs` and threads, within the plan's share of this worker."""
    worker, method = get_worker(), plan.method
    _admit(ticket, worker.address)  # it may have joined since the run began
    seats = _SEATS.setdefault(plan.at_once, _Seats(plan.at_once))
    blas = _cores(worker) // (plan.at_once * method.threads)
    device = open_device(method.device)
    with seats.take(blas, device), device.in_thread():
        return function(*inputs, Workers(method.threads))


def scan_share(
    function: Callable[[Lane], list[Any]],
    merge: Callable[[Any, Any], Any],
    lane: Lane,
    workers: Workers,
) -> list[np.ndarray]:
    """One worker's part of a pass."""
    found = scan(lane, workers, function, merge)
    return [each if isinstance(each, np.ndarray) else lane.device.host(each) for each in found]
