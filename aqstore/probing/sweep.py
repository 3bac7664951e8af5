"""Share the cells among Dask's workers, within a budget of memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from dask.system import CPU_COUNT

from aqstore.console import byte_size, progress
from aqstore.errors import AqstoreError
from aqstore.probing.cells import Cell
from aqstore.probing.features import tile_rows
from aqstore.probing.logistic import TEAM
from aqstore.probing.moments import keeps_rows
from aqstore.probing.workers import Workers

R = TypeVar("R")


@dataclass(frozen=True)
class Footprint:
    """A cell's bytes: its layer, what it holds once, and what each of its workers adds."""

    layer: int
    shared: int
    worker: int

    @classmethod
    def of(cls, cell: Cell) -> "Footprint":
        rows, width, folds = len(cell.designs[0].groups), cell.array.width, cell.designs[0].folds
        layer, side = 4 * rows * width, min(rows, width)
        classifies = any(design.target.classes for design in cell.designs)
        whiteners = classifies * min(TEAM, folds.count + 1) * 4 * side * width
        worker = 16 * min(rows, tile_rows(width)) * width + 8 * side**2
        if keeps_rows(rows, width, folds.count):
            return cls(layer, layer + whiteners, worker + 3 * layer)
        return cls(layer, whiteners, worker + folds.count * 8 * width**2)

    def total(self, workers: int, keep: bool) -> int:
        return keep * self.layer + self.shared + workers * self.worker


def sweep(cells: Sequence[Cell], run: Callable[[Cell, Workers, bool], R], memory: int) -> list[R]:
    """Call `run(cell, workers, keep)` on each cell.

    Small cells run side by side, each in memory on one worker. Otherwise they take turns with all
    the workers that fit, and a layer that does not fit is read again on each pass.
    """
    largest = max(map(Footprint.of, cells), key=lambda footprint: footprint.total(1, keep=True))
    if (least := largest.total(1, keep=False)) > memory:
        raise AqstoreError(
            f"Probing these activations needs {byte_size(least)}, and --memory allows "
            f"{byte_size(memory)}. Raise --memory, or use fewer --folds."
        )
    side_by_side = min(CPU_COUNT, len(cells), memory // largest.total(1, keep=True))
    if side_by_side > max(1, CPU_COUNT // 4):
        outer, inner = Workers(side_by_side), Workers(1)
    else:
        outer, inner = (
            Workers(1),
            Workers(min(CPU_COUNT, (memory - largest.shared) // largest.worker)),
        )
    keep = largest.total(inner.count, keep=True) <= memory

    with (
        Workers(outer.count * inner.count).sharing_cores(),
        progress("Probing", len(cells), "layers") as bar,
    ):

        def run_one(cell: Cell) -> R:
            result = run(cell, inner, keep)
            bar.update()
            return result

        return outer.map(run_one, cells)
