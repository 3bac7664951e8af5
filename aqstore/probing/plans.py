"""Choose the fastest way to solve cells of one shape within a machine's memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from aqstore.console import byte_size
from aqstore.errors import AqstoreError
from aqstore.probing.devices import CPU
from aqstore.probing.footprints import Effort, Method, Need, Shape, few_rows

TILE_BYTES = 8 * 2**20  # stays in cache between a pass's two products
GPU_TILE_BYTES = 64 * 2**20  # repays the launch of its kernels
GPU_THREADS = 8  # enough to read and score while the GPU computes
LEAST_TILE_ROWS = 64
# No method makes the rows' labels and predictions smaller, so this much of them is not counted.
ROW_ALLOWANCE = 150 * 10**6

# Each from the fastest to the smallest.
SKETCHES = [Effort(*sizes) for sizes in [(16, 256), (16, 128), (8, 128), (8, 64), (4, 64), (2, 64)]]
RIDGE = [Effort(1), *SKETCHES, Effort(1, 64), Effort(1, 8)]
LOGISTIC = [Effort(16), Effort(12), Effort(3), *SKETCHES, Effort(1), *RIDGE[-2:]]
LOGISTIC_OF_FEW_ROWS = [Effort(16, 64), Effort(12, 64), *SKETCHES[-2:], *RIDGE[-2:]]
OTHER = [Effort(16), Effort(5), Effort(1)]


@dataclass(frozen=True)
class Machine:
    """What one process may use. `held` bytes of its `memory` are taken by the rows' tables."""

    threads: int
    memory: float
    device: str = CPU
    device_memory: int | None = None
    held: int = 0
    limit: str = "--memory"  # what set `memory`
    card: str | None = None

    def spare(self, need: Need) -> float:
        """The device's bytes that are left over, or less than 0 where `need` does not fit."""
        if self.device_memory is None:
            return self.memory - need.host - need.device
        return self.device_memory - need.device if need.host <= self.memory else -1


@dataclass(frozen=True)
class Plan:
    """A process solves `at_once` cells side by side, each by `method`."""

    method: Method
    at_once: int = 1


def plan(shape: Shape, cells: int, machine: Machine, client: Machine | None = None) -> Plan:
    """Small cells run side by side. Large ones take turns, with all the threads that fit.

    A `client` adds up the passes of several such machines, and so holds what two threads would.
    """
    method = _best_method(shape, machine, client)
    allowance = min(machine.held + shape.scoring, ROW_ALLOWANCE)
    machine = replace(machine, memory=machine.memory + allowance - machine.held)
    threads = machine.threads if machine.device == CPU else min(machine.threads, GPU_THREADS)

    def spare(method: Method, at_once: int = 1) -> float:
        whole = Need(0, method.kept)
        solvers = shape.solvers
        return min(machine.spare((need(method) + whole) * at_once) for need in solvers)

    kept = replace(method, kept=shape.layer)
    at_once = max((n for n in range(min(threads, cells) + 1) if spare(kept, n) >= 0), default=0)
    if at_once > max(1, threads // 4):
        return Plan(kept, at_once)
    choices = (replace(method, threads=count) for count in range(threads, 1, -1))
    method = next((choice for choice in choices if spare(choice) >= 0), method)
    return Plan(replace(method, kept=int(min(shape.layer, max(0, spare(method))))))


def _best_method(shape: Shape, machine: Machine, client: Machine | None) -> Method:
    """The best solvers, and then the best tiles, that fit with one thread and nothing kept."""
    allowance = Need(-min(shape.scoring, ROW_ALLOWANCE), 0)

    def fits(need: Callable[[Method], Need], method: Method, margin: float = 1) -> bool:
        gathering = replace(method, threads=2, tile_rows=1, device=CPU)
        return machine.spare((need(method) + allowance) * margin) >= 0 and (
            client is None or client.spare(need(gathering) + allowance) >= 0
        )

    least = Method(RIDGE[0], LOGISTIC[0], LEAST_TILE_ROWS, device=machine.device)

    def best(need: Callable[[Method], Need], efforts: Sequence[Effort]) -> Effort:
        methods = [replace(least, ridge=each, logistic=each, other=each) for each in efforts]
        # Where it can, a sketch leaves some of the memory for larger tiles.
        roomy = (m for m in methods if fits(need, m, 1.25 if m.ridge.rank else 1))
        smallest = min(methods, key=lambda method: need(method).host + need(method).device)
        if not fits(need, chosen := next(roomy, smallest)):
            raise _too_small(need(chosen) + allowance, machine)
        return chosen.ridge

    ladder = LOGISTIC_OF_FEW_ROWS if few_rows(shape.rows, shape.width) else LOGISTIC
    method = replace(least, ridge=best(shape.ridge, RIDGE), logistic=best(shape.logistic, ladder))
    method = replace(method, other=best(shape.other, OTHER))
    tile_bytes = TILE_BYTES if machine.device == CPU else GPU_TILE_BYTES
    fastest = min(max(tile_bytes // (4 * shape.width), 1024), 16384)
    choices = (replace(method, tile_rows=fastest // part) for part in (1, 2, 4, 8, 16))
    return next((m for m in choices if all(fits(need, m) for need in shape.solvers)), method)


def _too_small(need: Need, machine: Machine) -> AqstoreError:
    if machine.device_memory is not None and need.device > machine.device_memory:
        return AqstoreError(
            f"Probing these activations needs {byte_size(need.device)} on the GPU, which has "
            f"{byte_size(machine.device_memory)} to spare. Use --device cpu."
        )
    size = need.host + need.device * (machine.device_memory is None)
    return AqstoreError(
        f"Probing these activations needs {byte_size(size)}, and {machine.limit} allows "
        f"{byte_size(max(0, machine.memory))}. Raise {machine.limit}, or use fewer --folds or "
        "targets."
    )
