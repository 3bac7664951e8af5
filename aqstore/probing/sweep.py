"""Share the cells among Dask's workers, within a budget of memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from dask.system import CPU_COUNT

from aqstore.console import byte_size, progress
from aqstore.errors import AqstoreError
from aqstore.probing.cells import Cell
from aqstore.probing.features import tile_rows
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
        layer, square = 4 * rows * width, 8 * min(rows, width) ** 2
        shared, worker = 0, 16 * min(rows, tile_rows(width)) * width + 2 * square
        if all(design.target.classes for design in cell.designs):
            shared = square + 5 * layer * (rows < width)
        elif keeps_rows(rows, width, folds.count):
            shared, worker = 2 * layer, worker + 3 * layer
        else:
            worker += folds.count * square
        return cls(layer, shared, worker)

    def total(self, workers: int, keep: bool) -> int:
        return keep * self.layer + self.shared + workers * self.worker


@dataclass(frozen=True)
class Sweep:
    """`outer` workers take cells, and `inner` ones share each. `keep` holds a layer in memory."""

    cells: Sequence[Cell]
    outer: Workers
    inner: Workers
    keep: bool

    @classmethod
    def plan(cls, cells: Sequence[Cell], memory: int) -> "Sweep":
        """Small cells run side by side. Large ones take turns, with all the workers that fit."""
        size = max(map(Footprint.of, cells), key=lambda footprint: footprint.total(1, keep=True))
        if (least := size.total(1, keep=False)) > memory:
            raise AqstoreError(
                f"Probing these activations needs {byte_size(least)}, and --memory allows "
                f"{byte_size(memory)}. Raise --memory, or use fewer --folds."
            )
        side_by_side = min(CPU_COUNT, len(cells), memory // size.total(1, keep=True))
        if side_by_side > max(1, CPU_COUNT // 4):
            return cls(cells, Workers(side_by_side), Workers(1), keep=True)
        count = min(CPU_COUNT, (memory - size.shared) // size.worker)
        return cls(cells, Workers(1), Workers(count), size.total(count, keep=True) <= memory)

    def run(self, function: Callable[[Cell, Workers, bool], R]) -> list[R]:
        """Call `function(cell, inner, keep)` on each cell."""

        def run_one(cell: Cell) -> R:
            result = function(cell, self.inner, self.keep)
            bar.update()
            return result

        busy = Workers(self.outer.count * self.inner.count)
        with busy.sharing_cores(), progress("Probing", len(self.cells), "layers") as bar:
            return self.outer.map(run_one, self.cells)
