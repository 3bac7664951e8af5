"""Two ways to use a cluster: a cell for each worker, or each cell's rows spread over them all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from distributed import Future

from aqstore.console import log
from aqstore.probing.cells import Cell
from aqstore.probing.cluster import Cluster
from aqstore.probing.devices import CPU
from aqstore.probing.features import Scan
from aqstore.probing.footprints import Shape
from aqstore.probing.lanes import Lane
from aqstore.probing.plans import Machine, Plan, plan
from aqstore.probing.remote import scan_share, work
from aqstore.probing.sweep import Finish, Planner, Run
from aqstore.probing.workers import Workers, blas_threads

CLIENT_THREADS = 4  # their squares fit where a worker's moments arrived


def cluster_planner(cluster: Cluster, device: str | None, client: Machine) -> Planner:
    """Plans are for the least of the workers, since any of them may get any task."""
    found = cluster.machines(device, client.memory)
    least = replace(min(found, key=lambda m: m.memory), threads=min(m.threads for m in found))
    if on_gpus := all(machine.device_memory for machine in found):
        least = replace(least, device_memory=min(m.device_memory or 0 for m in found))
    elif not device:
        least = replace(least, device=CPU, device_memory=None)
    kind = "GPU" if on_gpus else "CPU"
    log.info("Probing on %s, with %d %s workers.", cluster.address, len(found), kind)

    def choose(shape: Shape, cells: int) -> Run:
        whole = plan(shape, -(-cells // len(found)), least)
        tiles = -(-shape.rows // whole.method.tile_rows)
        crowded = cells < len(found) or whole.method.kept < shape.layer
        if crowded and tiles > 1 < len(found) and not shape.collects(whole.method):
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
        with blas_threads(self.cores // workers.count):
            for cell in cells:
                finish(cell, cell.problem(method.tile_rows).solve(method, workers, self._spread))

    def _spread(self, lane: Lane) -> Scan:
        """Each worker is sent its share once. It holds the tiles for as long as the scan lives."""
        cluster, addresses = self.cluster, self.cluster.workers()
        shares = {
            address: cluster.submit(partial(replace, share), on=address)
            for address, share in zip(addresses, lane.split(Workers(len(addresses))), strict=False)
        }

        def scan(function: Callable[[Lane], list[Any]], merge: Callable[[Any, Any], Any]) -> Any:
            task = partial(work, cluster.ticket, self.plan, partial(scan_share, function, merge))
            futures = [cluster.submit(task, share, on=address) for address, share in shares.items()]
            # One at a time, as each may be as large as the moments.
            total = cluster.result(futures.pop(0))
            while futures:
                total = merge(total, cluster.result(futures.pop(0)))
            return total

        return scan
