"""Share the cells among Dask's workers, within a budget of memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from dask.system import CPU_COUNT

from aqstore.console import byte_size, progress
from aqstore.errors import AqstoreError
from aqstore.probing.cells import Cell
from aqstore.probing.features import Resources
from aqstore.probing.lbfgs import HISTORY
from aqstore.probing.logistic import TEAM
from aqstore.probing.moments import keeps_rows
from aqstore.probing.workers import Workers

TILE_BYTES = 8 * 2**20  # stays in cache between a pass's two products

R = TypeVar("R")


@dataclass(frozen=True)
class Footprint:
    """A cell's bytes, roughly: its layer, what it holds once, and what each worker adds."""

    layer: int
    shared: int
    worker: int

    @classmethod
    def of(cls, cell: Cell, tile_rows: int) -> "Footprint":
        rows, width, folds = len(cell.designs[0].groups), cell.array.width, cell.designs[0].folds
        layer, square, tile = 4 * rows * width, 8 * min(rows, width) ** 2, min(rows, tile_rows)
        classes = max(len(design.target.classes) for design in cell.designs)
        shared = 32 * rows * max(classes, 1)  # predictions, and their copies on the way out
        worker = 16 * tile * width + 2 * square
        if classes:
            outputs = min(TEAM, folds.count + 1) * classes
            shared += (24 * HISTORY + 100) * outputs * width + square + 5 * layer * (rows < width)
            worker += 20 * outputs * tile
        if not all(design.target.classes for design in cell.designs):
            shared += 128 * folds.count * width  # each fold's weights at every penalty
            if keeps_rows(rows, width, folds.count):
                shared, worker = shared + 2 * layer, worker + 3 * layer
            else:
                worker += folds.count * square
        return cls(layer, shared, worker)

    def total(self, workers: int, keep: bool) -> int:
        return keep * self.layer + self.shared + workers * self.worker


@dataclass(frozen=True)
class Sweep:
    """`workers` take cells, and each cell is solved with `resources`."""

    cells: Sequence[Cell]
    workers: Workers
    resources: Resources

    @classmethod
    def plan(cls, cells: Sequence[Cell], memory: int) -> "Sweep":
        """Small cells run side by side. Large ones take turns, with all the workers that fit."""
        tile_rows, size = _fitting_tiles(cells, memory)
        one = Workers(1)
        side_by_side = min(CPU_COUNT, len(cells), memory // size.total(1, keep=True))
        if side_by_side > max(1, CPU_COUNT // 4):
            return cls(cells, one.only(side_by_side), Resources(one, tile_rows, keep=True))
        count = min(CPU_COUNT, (memory - size.shared) // size.worker)
        keep = size.total(count, keep=True) <= memory
        return cls(cells, one, Resources(one.only(count), tile_rows, keep))

    def run(self, function: Callable[[Cell, Resources], R]) -> list[R]:
        def run_one(cell: Cell) -> R:
            result = function(cell, self.resources)
            bar.update()
            return result

        busy = Workers(self.workers.count * self.resources.workers.count)
        with busy.sharing_cores(), progress("Probing", len(self.cells), "layers") as bar:
            return self.workers.map(run_one, self.cells)


def _fitting_tiles(cells: Sequence[Cell], memory: int) -> tuple[int, Footprint]:
    """The rows in a tile, fewer than is fastest if need be, and the largest cell's size then."""
    fastest = min(max(TILE_BYTES // (4 * max(cell.array.width for cell in cells)), 1024), 16384)
    for tile_rows in (fastest, fastest // 4, fastest // 16, 64):
        sizes = (Footprint.of(cell, tile_rows) for cell in cells)
        size = max(sizes, key=lambda size: size.total(1, keep=False))
        if size.total(1, keep=False) <= memory:
            return tile_rows, size
    raise AqstoreError(
        f"Probing these activations needs {byte_size(size.total(1, keep=False))}, and --memory "
        f"allows {byte_size(memory)}. Raise --memory, or use fewer --folds."
    )
