"""Share the cells among threads or a cluster's workers, within a budget of memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from dask.system import CPU_COUNT

from aqstore.console import byte_size, log
from aqstore.probing.cells import Cell, Outcome
from aqstore.probing.devices import CPU, choose_device, open_device
from aqstore.probing.footprints import Method, Shape, few_rows
from aqstore.probing.plans import ROW_ALLOWANCE, Machine, Plan, plan
from aqstore.probing.workers import Workers, blas_threads
from aqstore.store.reader import Store

if TYPE_CHECKING:
    from distributed import Client

type Scheduler = str | Client
Finish = Callable[[Cell, list[Outcome | None]], None]


class Run(Protocol):
    """Solves cells of one shape, and calls `finish` in this process as each ends."""

    @property
    def plan(self) -> Plan: ...

    def __call__(self, cells: Sequence[Cell], finish: Finish) -> None: ...


Planner = Callable[[Shape, int], Run]  # for so many cells of a shape


@dataclass(frozen=True)
class OnThreads:
    plan: Plan

    def __call__(self, cells: Sequence[Cell], finish: Finish) -> None:
        method, workers = self.plan.method, Workers(self.plan.at_once)
        device = open_device(method.device)

        def solve(cell: Cell) -> None:
            finish(cell, cell.problem(method.tile_rows).solve(method, workers.only(method.threads)))

        # Beside a GPU the host's products are small, and threads would only queue for BLAS's pool.
        each = CPU_COUNT // (workers.count * method.threads) if method.device == CPU else 1
        with blas_threads(each), device.in_process(), device.in_thread():
            workers.map(solve, cells)


@contextmanager
def planner(
    scheduler: "Scheduler | None", device: str | None, memory: int, held: int, stores: list[Store]
) -> Iterator[Planner]:
    """`held` bytes of `memory` are already taken. A cluster's workers must see the `stores`."""
    if held > memory + ROW_ALLOWANCE:
        log.info("The rows' labels and groups take %s, more than --memory.", byte_size(held))
    if scheduler is not None:
        from aqstore.probing.cluster import connect  # slow to import
        from aqstore.probing.cluster_sweep import cluster_planner

        with connect(scheduler, stores) as cluster:
            yield cluster_planner(cluster, device, Machine(CPU_COUNT, memory, held=held))
        return
    if (device := choose_device(device)) != CPU:
        log.info("Probing on %s.", device)
    machine = Machine(CPU_COUNT, memory, device, open_device(device).free_memory(), held)
    yield lambda shape, count: OnThreads(plan(shape, count, machine))


def plan_sweep(cells: Sequence[Cell], plan_for: Planner) -> list[tuple[Run, list[Cell]]]:
    """Cells of each shape, with how they will be run. Fails now if any cannot be."""
    by_shape: dict[Shape, list[Cell]] = {}
    for cell in cells:
        by_shape.setdefault(cell.shape, []).append(cell)
    runs = [(plan_for(shape, len(alike)), alike) for shape, alike in by_shape.items()]
    for run, alike in runs:
        _tell_of_slow_solvers(alike[0].shape, run.plan.method)
    return runs


def _tell_of_slow_solvers(shape: Shape, method: Method) -> None:
    sketches = {
        "ridge": shape.solutions and method.ridge.rank,
        "logistic regression": shape.classes
        and method.logistic.rank
        and not few_rows(shape.rows, shape.width),
    }
    if slow := [name for name, sketched in sketches.items() if sketched]:
        log.info(
            f"The moments of {shape.width:,} features do not fit in memory, so "
            f"{' and '.join(slow)} will make more passes over the data. More --memory is faster."
        )
