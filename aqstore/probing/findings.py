"""What only the whole sweep can say of a target: its best layer, its controls and its verdict."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from aqstore.probing.asides import add_aside
from aqstore.probing.cells import Cell
from aqstore.probing.controls import baselines, headline
from aqstore.probing.controls.permutations import barely_shuffled, p_values
from aqstore.probing.controls.shortcuts import shortcuts
from aqstore.probing.controls.verdicts import (
    BASELINES,
    HEADLINE,
    Control,
    is_band,
    judge,
    verdicts,
)
from aqstore.probing.designs import Design
from aqstore.probing.notes import Note
from aqstore.probing.results import Results
from aqstore.probing.row_sets import RowSet
from aqstore.probing.workers import blas_threads
from aqstore.probing.writer import ResultsWriter

Read = Callable[[RowSet, Note], np.ndarray]  # a cell's predictions


@dataclass(frozen=True)
class Findings:
    """The content of controls.json."""

    controls: list[Control] = field(default_factory=list)
    chosen: list[dict[str, Any]] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def add(self, design: Design, notes: list[Note], read: Read) -> None:
        """A target's controls, which its records get too."""
        name, chosen = design.target.name, headline.choose(notes, design.folds.count)
        folds = [*range(design.folds.count), -1]
        self.chosen.extend(
            {"target": name, "fold": fold} | note.cell
            for fold, note in zip(folds, chosen, strict=True)
            if note
        )
        with blas_threads(1):  # on small products, NumPy's and SciPy's threads only fight
            texts = baselines.TextBaselines(design) if _has_texts(design) else None
            controls = []
            for rows in design.scored:
                probed = headline.predictions(rows, chosen, partial(read, rows))
                controls += (judged := list(_controls(design, rows, probed, texts)))
                self.remarks.extend(verdicts(judged))
            self.remarks.extend([*_limits(design), *shortcuts(design)])
        self.controls.extend(controls)
        whole = {(own["test"], own["metric"]): own for own in controls if not own["by"]}
        for record in (record for note in notes for record in note.records):
            record |= {
                key: whole[record["test"], record["metric"]][key] for key in BASELINES + HEADLINE
            }


def conclude(
    writer: ResultsWriter, designs: list[Design], cells: list[Cell], caveats: Iterable[str]
) -> Results:
    findings = Findings(remarks=list(caveats))
    notes = {entry.target.name: writer.notes(entry, cells) for entry in designs if not entry.aside}
    for entry in designs:
        own = notes[entry.target.name]
        if entry.aside:
            for theirs, note in zip(writer.notes(entry, cells), own, strict=True):
                add_aside(entry.aside, theirs, note.records)
            continue
        _mark_best(own)
        if writer.run["settings"]["controls"]:
            findings.add(entry, own, partial(writer.predictions, entry))
        if entry.shuffles:
            _add_p_values(entry, own)
        if any(barely_shuffled(labels, bool(entry.target.classes)) for labels in entry.shuffles):
            findings.remarks.append(
                f"Shuffling within groups or folds leaves {entry.target.name} much as it was, so "
                "a large p does not show that a layer knows nothing of it."
            )
    records = [record for own in notes.values() for note in own for record in note.records]
    return writer.finish(
        records, asdict(findings) | {"remarks": [*dict.fromkeys(findings.remarks)]}
    )


def _has_texts(design: Design) -> bool:
    return all(rows.store.manifest.text_column for rows in (design.train, *design.tests))


def _controls(
    design: Design, rows: RowSet, probed: np.ndarray | None, texts: baselines.TextBaselines | None
) -> Iterator[Control]:
    """Of one set of rows, and then of each of its parts."""
    alike = [np.zeros(len(own.truth), np.int8) for own in (design.train, rows)]
    others = {"chance": baselines.by_kind(design, rows, *alike)}
    others |= texts.predict(rows) if texts else {}
    about = {"target": design.target.name, "test": rows.name, "by": None, "level": None}
    yield from (about | control for control in judge(rows, probed, others, band=False))
    for places, part in rows.parts:
        about |= {"by": str(cast(pd.Series, rows.by).name), "level": part.name}
        rivals = {name: predicted[places] for name, predicted in others.items()}
        own = None if probed is None else probed[places]
        yield from (about | control for control in judge(part, own, rivals, is_band(part, rows)))


def _limits(design: Design) -> Iterator[str]:
    if not _has_texts(design):
        yield "The rows have no texts, so there are no TF-IDF, bag-of-words or length baselines."
        return
    if len(design.train.truth) > baselines.MOST_ROWS:
        yield (
            f"The text baselines learnt from a sample of {baselines.MOST_ROWS:,} rows, and with "
            "all of them might do better."
        )
    if design.folds.count > baselines.MOST_FITS and not design.tests:
        yield (
            f"The text baselines held the folds out in {baselines.BUNDLES} bundles, and so learnt "
            "from a few rows less than the probe."
        )


def _mark_best(notes: list[Note]) -> None:
    """For each site and pool. Of equals, the first."""
    best: dict[tuple[str, str], Note] = {}
    for note in sorted(
        (n for n in notes if n.cv_value is not None), key=lambda n: -(n.cv_value or 0)
    ):
        best.setdefault((note.cell["site"], note.cell["pool"]), note)
    for note in notes:
        for record in note.records:
            record["best"] = best.get((record["site"], record["pool"])) is note


def _add_p_values(design: Design, notes: list[Note]) -> None:
    for record in (record for note in notes for record in note.records):
        record["p"] = record["p_corrected"] = None
    for number, rows in enumerate(design.scored):
        tested = [note for note in notes if note.nulls and np.isfinite(note.nulls[number]).all()]
        found = p_values(np.array([note.nulls[number] for note in tested])) if tested else []
        for note, (p, corrected) in zip(tested, found, strict=True):
            for record in note.records:
                if record["test"] == rows.name:
                    record["p"], record["p_corrected"] = p, corrected
