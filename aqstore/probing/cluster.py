"""A connection to a dask.distributed cluster, on which every wait ends: in a result or an error."""

import concurrent.futures
import logging
import pickle
import time
import warnings
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from uuid import uuid4
from weakref import WeakSet

import dask
from dask.utils import parse_timedelta
from distributed import Client, Future, KilledWorker, wait
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError, get_address_host_port

from aqstore.console import log
from aqstore.errors import AqstoreError
from aqstore.probing.plans import Machine
from aqstore.probing.remote import Ticket, code_digest, describe, other_aqstore
from aqstore.store.reader import Store

AGAIN = "run the same command again: finished layers are kept"


def _patience() -> float:
    """Seconds to wait for a scheduler or a first worker: Dask's own setting, 30 by default."""
    return parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))


@dataclass
class Cluster:
    client: Client
    address: str
    ticket: Ticket
    futures: "WeakSet[Future]" = field(default_factory=WeakSet)
    fetcher: ThreadPoolExecutor = field(default_factory=ThreadPoolExecutor)

    def workers(self) -> list[str]:
        """The addresses of those now alive, waiting a while if there is none."""
        deadline, told = time.monotonic() + _patience(), False
        while True:
            if self.client.status != "running":
                raise CommClosedError
            if alive := sorted(self.client.nthreads()):
                return alive
            if time.monotonic() > deadline:
                raise AqstoreError(
                    f"The scheduler at {self.address} has had no worker for {_patience():g} s. "
                    f"Start some with `dask worker {self.address}`, and {AGAIN}."
                )
            if not told:
                log.info("Waiting for a worker at %s.", self.address)
            told = True
            time.sleep(0.1)

    def machines(self, device: str | None, memory: float) -> list[Machine]:
        """What each worker can give. Raises for one that cannot take part."""
        ask = partial(describe, self.ticket, device, memory)
        machines: list[Machine] = []
        while not machines:
            asked = self.workers()
            answers = self.client.run(_by_value(ask), workers=asked, on_error="return")
            for address, answer in answers.items():
                if isinstance(answer, Machine):
                    machines.append(answer)
                elif isinstance(answer, AqstoreError):
                    raise answer
                elif not isinstance(answer, OSError):  # which is a worker that just died
                    raise other_aqstore(f"The worker {address}") from answer
                elif address in self.workers():
                    raise AqstoreError(f"The worker {address} does not answer. Restart it.")
        return machines

    def submit(
        self, function: Callable[..., Any], *inputs: Future, on: str | None = None
    ) -> Future:
        """Dask runs it again elsewhere if its worker dies, so it must depend on no other state."""
        place: dict[str, Any] = {"workers": [on], "allow_other_workers": True} if on else {}
        with warnings.catch_warnings():
            # Dask would have the rows' labels scattered, and then a death would lose them.
            warnings.filterwarnings("ignore", "Sending large graph")
            key = f"aqstore-{uuid4().hex}"
            future = self.client.submit(_by_value(function), *inputs, key=key, **place)
        self.futures.add(future)
        return future

    def first_done(self, futures: Collection[Future]) -> Future:
        while not (done := [future for future in futures if future.done()]):
            try:
                with self.client.as_current():
                    wait(list(futures), timeout=1, return_when="FIRST_COMPLETED")
            except TimeoutError:
                self.workers()
        return done[0]

    def result(self, future: Future) -> Any:
        # In a thread, as the last worker may die at any point, and Dask would wait for another.
        fetching = self.fetcher.submit(future.result)
        while not concurrent.futures.wait([fetching], timeout=1).done:
            self.workers()
        try:
            return fetching.result()
        except ImportError as error:
            raise other_aqstore("A worker that joined") from error


def _by_value(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, in a form that unpickles without aqstore: the scheduler need not have it."""
    content = pickle.dumps(function)

    def call(*inputs: object, dask_worker: object = None) -> Any:
        given = {"dask_worker": dask_worker} if dask_worker else {}
        return pickle.loads(content)(*inputs, **given)

    return call


@contextmanager
def connect(scheduler: str | Client, stores: list[Store]) -> Iterator[Cluster]:
    """A client that was given stays open. Either way, the run leaves nothing on the cluster."""
    with ExitStack() as stack:
        client = stack.enter_context(_dial(scheduler)) if isinstance(scheduler, str) else scheduler
        if not isinstance(client, Client) or client.status != "running" or client.asynchronous:
            raise AqstoreError("`scheduler` takes an address, or an open, blocking Dask Client.")
        seen = tuple({store.place: store.manifest.digest for store in stores}.items())
        cluster = Cluster(
            client, client.scheduler.address, Ticket(uuid4().hex, code_digest(), seen)
        )
        try:
            yield cluster
        except KilledWorker as error:
            raise AqstoreError(
                "Workers keep dying on the same task, most likely for want of memory. Lower "
                f"--memory or give them more, and {AGAIN}."
            ) from error
        except (OSError, CancelledError, ClosedClientError) as error:
            if client.status == "running" and not isinstance(
                error, CommClosedError | CancelledError
            ):
                raise
            raise AqstoreError(
                f"Lost the scheduler at {cluster.address}. Start it anew, and {AGAIN}."
            ) from error
        finally:
            if client.status == "running":
                with suppress(OSError):
                    client.cancel(list(cluster.futures))
            cluster.fetcher.shutdown(wait=False)


@contextmanager
def _dial(address: str) -> Iterator[Client]:
    try:
        get_address_host_port(address, strict=False)  # given "", Dask would start a cluster
        client = Client(address, timeout=_patience(), set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise AqstoreError(
            f"No Dask scheduler answers at '{address}'. Give --scheduler the address that "
            "`dask scheduler` printed, such as tcp://node1:8786."
        ) from error
    with ExitStack() as stack:
        # Dask logs tracebacks on losing its scheduler, and `connect` says it better.
        for logger in map(logging.getLogger, ["distributed.client", "distributed.batched"]):
            logger.addFilter(_has_no_traceback)
            stack.callback(logger.removeFilter, _has_no_traceback)
        stack.callback(client.close)
        yield client


def _has_no_traceback(record: logging.LogRecord) -> bool:
    return not record.exc_info
