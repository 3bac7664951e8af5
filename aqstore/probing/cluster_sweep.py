"""Two ways to use a cluster: a cell for each worker, or each cell's rows spread over them all."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from distributed import Future

from aqstore.console import log
from aqstore.errors import AqstoreError
from aqstore.probing.cells import Cell
from aqstore.probing.cluster import Cluster
from aqstore.probing.devices import CPU
from aqstore.probing.footprints import Shape
from aqstore.probing.lanes import Lane, Shelf
from aqstore.probing.plans import Machine, Plan, plan
from aqstore.probing.remote import scan_share, work
from aqstore.probing.sweep import Finish, Planner, Run
from aqstore.probing.workers import Workers, blas_threads

CLIENT_THREADS = 4  # their squares fit where a worker's moments arrived


def cluster_planner(cluster: Cluster, device: str | None, client: Machine) -> Planner:
    """Plans are for the least of the workers, since any of them may get any task."""
    found = cluster.machines(device, client.memory)
    least = replace(min(found, key=lambda m: m.memory), threads=min(m.threads for m in found))
    if all(machine.device_memory for machine in found):
        sharing = Counter(machine.card for machine in found)
        shares = ((machine.device_memory or 0) // sharing[machine.card] for machine in found)
        least = replace(least, device_memory=min(shares))
    elif not device:
        least = replace(least, device=CPU, device_memory=None)
    log.info("Probing on %s at %s. Workers: %d.", least.device, cluster.address, len(found))

    def choose(shape: Shape, cells: int) -> Run:
        whole = plan(shape, -(-cells // len(found)), least)
        tiles = -(-shape.rows // whole.method.tile_rows)
        crowded = cells < len(found) or whole.method.kept < shape.layer
        if crowded and tiles > 1 and not shape.collects(whole.method):
            with suppress(AqstoreError):  # that this process has no room to add up the passes
                spread = plan(shape, 1, least, client)
                if not shape.collects(spread.method):
                    return RowsOnWorkers(cluster, spread, client.threads)
        return CellsOnWorkers(cluster, whole)

    return choose


@dataclass(frozen=True)
class CellsOnWorkers:
    """Workers read and solve whole cells, and send back their outcomes."""

    cluster: Cluster
    plan: Plan

    def __call__(self, cells: Sequence[Cell], finish: Finish) -> None:
        cluster, method = self.cluster, self.plan.method
        waiting = list(reversed(cells))
        running: dict[Future, Cell] = {}
        while waiting or running:
            # Few are out at once, so that outcomes never pile up, and new workers get a share.
            seats = len(cluster.workers()) * self.plan.at_once
            while waiting and len(running) < seats + (seats + 3) // 4:
                solve = partial(waiting[-1].problem(method.tile_rows).solve, method)
                future = cluster.submit(partial(work, cluster.ticket, self.plan, solve))
                running[future] = waiting.pop()
            future = cluster.first_done(running)
            finish(running.pop(future), cluster.result(future))


@dataclass(frozen=True)
class RowsOnWorkers:
    """The solvers run in this process, and each of their passes runs on all the workers."""

    cluster: Cluster
    plan: Plan
    cores: int

    def __call__(self, cells: Sequence[Cell], finish: Finish) -> None:
        method, workers = self.plan.method, Workers(min(self.cores, CLIENT_THREADS))
        spread = partial(_Shares, self.cluster, self.plan)
        with blas_threads(self.cores // workers.count):
            for cell in cells:
                finish(cell, cell.problem(method.tile_rows).solve(method, workers, spread))


@dataclass
class _Shares:
    """A layer's tiles, dealt out to the workers. They hold them for as long as this lives."""

    cluster: Cluster
    plan: Plan
    lane: Lane
    addresses: list[str] = field(default_factory=list)
    shares: list[Future] = field(default_factory=list)

    def __call__(self, function: Callable[[Lane], list[Any]], merge: Callable[..., Any]) -> Any:
        """One pass."""
        cluster = self.cluster
        if (alive := cluster.workers()) != self.addresses:
            self._deal(alive)
        task = partial(work, cluster.ticket, self.plan, partial(scan_share, function, merge))
        futures = [
            cluster.submit(task, share, on=address)
            for address, share in zip(self.addresses, self.shares, strict=False)
        ]
        # One at a time, as each may be as large as the moments.
        total = cluster.result(futures.pop(0))
        while futures:
            total = merge(total, cluster.result(futures.pop(0)))
        return total

    def _deal(self, addresses: list[str]) -> None:
        """Again whenever a worker comes or goes, so that all have equal work."""
        self.addresses = addresses
        self.shares.clear()
        lane = replace(self.lane, shelf=Shelf(self.lane.shelf.room))
        for address, share in zip(addresses, lane.split(Workers(len(addresses))), strict=False):
            self.shares.append(self.cluster.submit(partial(replace, share), on=address))
