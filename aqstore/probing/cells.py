"""One cell of the sweep: a layer of one site and pool, probed for each target."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from aqstore.probing.controls.permutations import Null
from aqstore.probing.designs import Design
from aqstore.probing.features import Features, Source, Spread
from aqstore.probing.folds import Folds
from aqstore.probing.footprints import Learner, Method, Shape
from aqstore.probing.learners import fit
from aqstore.probing.probes import predict
from aqstore.probing.row_sets import RowSet
from aqstore.probing.workers import Workers
from aqstore.store.manifest import Array


@dataclass(frozen=True)
class Outcome:
    """A design's final probe, and its predictions for the training rows, then each test set."""

    probe: dict[str, np.ndarray]
    predictions: list[np.ndarray]
    merits: np.ndarray | None
    null: np.ndarray | None


@dataclass(frozen=True)
class Problem:
    """A cell without its store's tables, so that it can be sent to another machine."""

    train: Source
    tests: Sequence[Sequence[Source]]  # for each target
    classifies: Sequence[bool]
    folds: Folds
    learner: Learner
    nulls: Sequence[Null | None]

    def solve(
        self, method: Method, workers: Workers, spread: Spread | None = None
    ) -> list[Outcome | None]:
        """An outcome for each target, or None where a fit did not converge."""
        features, folds = Features.of(self.train, method, workers, spread), self.folds
        fitted = fit(features, folds, self.classifies, self.learner, method)
        probes = {number: each.probes for number, each in fitted.items()}
        out_of_fold = predict(features, list(probes.values()))
        del features

        def relabelled(truths: Sequence[np.ndarray]) -> Features:
            return Features.of(replace(self.train, truths=truths), method, workers, spread)

        outcomes: list[Outcome | None] = [None] * len(self.classifies)
        for (number, fits), predicted in zip(probes.items(), out_of_fold, strict=True):
            predictions = [predicted]
            for source in self.tests[number]:
                unseen = Features.of(source, replace(method, kept=0), workers, spread)
                predictions += predict(unseen, [fits])
            null = self.nulls[number]
            shuffled = null.statistics(relabelled, folds, method.ridge) if null else None
            outcomes[number] = Outcome(
                fits[-1].tensors(), predictions, fitted[number].merits, shuffled
            )
        return outcomes


@dataclass(frozen=True)
class Cell:
    """`designs` share their training rows and folds, and so their reads and moments."""

    array: Array
    layer: int
    head: int | None
    designs: Sequence[Design]
    learner: Learner
    room: int  # bytes that permuted labels may add to a solve

    @property
    def width(self) -> int:
        return self.array.width // (1 if self.head is None else self.array.heads or 1)

    @property
    def nulls(self) -> list[Null | None]:
        """For each design that is to be fitted again to permuted labels."""
        grid = self.learner.alphas
        return [
            Null.of(own.shuffles[0], len(own.target.classes), grid, self.width, self.room)
            if own.shuffles and not own.tests
            else None
            for own in self.designs
        ]

    @property
    def shape(self) -> Shape:
        folds = self.designs[0].folds
        classes = [len(design.target.classes) for design in self.designs]
        scored = [sum(len(rows.truth) for rows in (d.train, *d.tests)) for d in self.designs]
        ridges = classes.count(0) * (self.learner.kind == "linear")
        permuted = [null.solutions(folds.count) for null in self.nulls if null]
        return Shape(
            rows=len(folds.of_row),
            width=self.width,
            folds=folds.count,
            solutions=max([ridges * len(self.learner.alphas), *permuted]),
            classes=max(classes),
            outputs=sum(max(1, count) for count in classes),
            predictions=sum(rows * max(1, n) for rows, n in zip(scored, classes, strict=True)),
            learner=self.learner,
        )

    def problem(self, tile_rows: int) -> Problem:
        def source(rows: RowSet, truths: Sequence[np.ndarray] = ()) -> Source:
            (array,) = rows.store.arrays(self.array.site, self.array.pool)
            tiles = Source.cut(rows.store, array, self.layer, self.head, tile_rows)
            return Source(*tiles, rows.fold_of_row, truths)

        return Problem(
            source(self.designs[0].train, [design.target.values for design in self.designs]),
            [[source(test) for test in design.tests] for design in self.designs],
            [bool(design.target.classes) for design in self.designs],
            self.designs[0].folds,
            self.learner,
            self.nulls,
        )
