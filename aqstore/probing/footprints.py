"""The ways to solve a cell, and the memory that each takes. The tests hold the solvers to it."""

from collections.abc import Callable
from dataclasses import dataclass
from math import comb

from aqstore.probing.devices import CPU
from aqstore.probing.lbfgs import HISTORY

SLAB = 512  # features of a collected layer that are in float64 at once
FACTOR_BYTES = 2**28  # of the matrices that a GPU factorises together
BUNDLES = 5  # of folds, which inner cross-validation leaves out in pairs


def keeps_rows(rows: int, width: int, folds: int) -> bool:
    """Rows beat moments where the dual is smaller, or where folds are many and each is small."""
    return rows < width or (folds > 10 and rows < folds * width)


def few_rows(rows: int, width: int) -> bool:
    """Then few directions outweigh the logistic penalty, and a small sketch holds them all."""
    return rows < 4 * width


def units(rows: int, classes: int) -> int:
    """The hidden ones of a network."""
    return max(16, min(rows // 1000, 64), min(2 * classes, 128))


@dataclass(frozen=True)
class Learner:
    """What is fitted to a layer."""

    kind: str = "linear"  # or "means", or "mlp"
    alphas: tuple[float, ...] = (1.0,)  # ridge's penalties, to choose from
    c: tuple[float, ...] = (1.0,)  # logistic regression's, likewise
    nested: bool = True  # False chooses them on the folds that are scored
    ranked: bool = False  # whether the layer's merits are wanted


@dataclass(frozen=True)
class Effort:
    """`team` fits share each pass. With a `rank`, a sketch stands in for the square of moments."""

    team: int
    rank: int = 0


@dataclass(frozen=True)
class Method:
    """How one process works on one cell. `kept` bytes of the layer stay between passes."""

    ridge: Effort
    logistic: Effort
    tile_rows: int
    threads: int = 1
    kept: int = 0
    device: str = CPU
    other: Effort = Effort(16)  # of the kinds that are not linear


@dataclass(frozen=True)
class Need:
    """Bytes on the host, and bytes on the device, which may be the host too."""

    host: float
    device: float

    def __add__(self, other: "Need") -> "Need":
        return Need(self.host + other.host, self.device + other.device)

    def __mul__(self, count: float) -> "Need":
        return Need(self.host * count, self.device * count)


@dataclass(frozen=True)
class Shape:
    """All of a cell that decides its size."""

    rows: int
    width: int
    folds: int
    solutions: int  # of ridge, for each training set: penalties × targets
    classes: int  # the most of any target
    outputs: int  # of all the targets' probes
    predictions: int  # numbers, over all targets and scored rows
    learner: Learner = Learner()

    @property
    def layer(self) -> int:
        return 4 * self.rows * self.width

    @property
    def scoring(self) -> int:
        """Predictions, and their copies on the way to scores."""
        return 16 * self.predictions + 48 * self.rows

    @property
    def _square(self) -> int:
        return 8 * min(self.rows, self.width) ** 2

    @property
    def sets(self) -> int:
        """The training sets of logistic regression or means, inner ones included."""
        learner = self.learner
        inner = learner.ranked or (learner.nested and len(learner.c) > 1)
        return self.folds + 1 + inner * comb(min(self.folds, BUNDLES), 2)

    @property
    def solvers(self) -> list[Callable[[Method], Need]]:
        """They take turns, so the largest need counts."""
        return [self.ridge, self.logistic, self.other]

    def collects(self, method: Method) -> bool:
        """Whether a solver takes the whole layer into one process."""
        direct = self.solutions and not method.ridge.rank
        return bool(direct and keeps_rows(self.rows, self.width, self.folds))

    def ridge(self, method: Method) -> Need:
        if not self.solutions:
            return self._reading(method, 0)
        vector, effort, threads = 8 * self.width, method.ridge, method.threads
        fits = Need((self.folds + 1 + 6 * threads) * (self.solutions + 2) * vector, 0)
        if effort.rank:
            together = min(effort.team, self.folds * (self.folds + 1) // 2 + 1) * self.solutions
            state = Need((4 * together + effort.team * self._rank(effort)) * vector, 0)
            return fits + state + self._products(method, max(together, self._rank(effort)))
        # torch copies a square for each penalty, and does not factorise in place.
        together = max(self._square, min(self.solutions * self._square, FACTOR_BYTES))
        each = self._square + 2 * together * (method.device != CPU)
        if keeps_rows(self.rows, self.width, self.folds):
            slabs = 20 * self.rows * min(SLAB, self.width)
            each += self._square * (self.rows >= self.width) + slabs
            return fits + Need(0, self.layer + threads * each) + self._reading(method, 0)
        each += self.folds * self._square
        return fits + Need(0, threads * each) + self._reading(method, 0)

    def logistic(self, method: Method) -> Need:
        if not self.classes or self.learner.kind != "linear":
            return self._reading(method, 0)
        vector, effort, threads = 8 * self.width, method.logistic, method.threads
        teams = threads if self.rows <= method.tile_rows else 1
        outputs = min(effort.team, self.sets) * self.classes
        fits = min(effort.team * teams, self.sets)
        searches = fits * (self.classes - 1)
        state = Need((3 * HISTORY + 16) * searches * vector, 3 * threads * outputs * vector)
        # Each C's probes wait for the choice, and are restated to be judged.
        waiting = (len(self.learner.c) - 1) * (self.folds + 1) + 3 * (self.sets - self.folds - 1)
        state += Need(waiting * (self.classes + 2) * vector, 0)
        if effort.rank:
            rank = self._rank(effort)
            sketches = Need((fits / 2 + teams) * rank * vector, 0)
            return state + sketches + self._products(method, max(rank, 2 * outputs))
        bins = effort.team + 1 + BUNDLES * (self.sets > self.folds + 1)
        squares = threads * min(bins, self.folds) + 3 * teams + fits / 2
        return state + Need(0, squares * self.width * vector) + self._reading(method, 2 * outputs)

    def other(self, method: Method) -> Need:
        """Of the difference of means, or of networks."""
        if (kind := self.learner.kind) == "linear":
            return self._reading(method, 0)
        vector, team, threads = 8 * self.width, method.other.team, method.threads
        teams = threads if self.rows <= method.tile_rows else 1
        sums = Need(2, threads) * (self.folds * (self.classes + 3) * vector)
        if kind == "means":
            probes = Need((3 * self.sets + 3 * team * teams) * (self.classes + 2) * vector, 0)
            return sums + probes + self._products(method, team * max(1, self.classes))
        pairs, targets = comb(min(self.folds, BUNDLES), 2), self.outputs - max(0, self.classes - 1)
        team, running = min(team, pairs), min(team * teams, pairs)
        count = units(self.rows, self.classes)
        # In networks. A target's probes hold 25, and are restated to predict.
        weights = Need(50 * targets + pairs + 3 * running, 2 * threads * team)
        weights += Need(0, 25 * targets * threads * (method.device != CPU))
        outputs = max(team * (count + self.classes), 8 * count * targets)
        return sums + weights * (count * vector) + self._reading(method, outputs)

    def _rank(self, effort: Effort) -> int:
        return min(effort.rank, self.rows, self.width)

    def _products(self, method: Method, vectors: int) -> Need:
        """A pass that multiplies so many vectors by ZᵀZ."""
        size = 8 * self.width * vectors
        copies = 2 * method.threads + (method.device != CPU)
        return Need(2 * size, copies * size) + self._reading(method, vectors)

    def _reading(self, method: Method, outputs: int) -> Need:
        """What any pass takes, with so many outputs for each row of a tile."""
        rows = min(self.rows, method.tile_rows)
        tile = 4 * rows * self.width
        probes = 8 * self.width * (self.folds + 1) * (self.outputs + 2)
        staged = 0 if method.device == CPU else tile
        each = Need(staged, 4 * tile + 16 * rows * (outputs + 3 * self.outputs) + probes)
        return each * method.threads + Need(self.scoring + 3 * probes, 0)
