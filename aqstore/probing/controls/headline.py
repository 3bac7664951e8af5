"""The score of choosing a layer: each fold is predicted by the cell that the others prefer."""

from collections.abc import Callable, Sequence

import numpy as np

from aqstore.probing.notes import Note
from aqstore.probing.row_sets import RowSet


def choose(notes: Sequence[Note], folds: int) -> list[Note | None]:
    """A target's cell for each fold, and last for the final probe, or None if none was judged."""
    solved = [note for note in notes if note.solved]
    if len(notes) == 1 or not solved:
        return [solved[0] if solved else None] * (folds + 1)
    by_note: list[list] = [[*(n.merits or [np.nan] * folds), n.cv_value] for n in solved]
    merits = np.array(by_note, float)
    return [solved[np.nanargmax(own)] if np.isfinite(own).any() else None for own in merits.T]


def predictions(
    rows: RowSet, chosen: Sequence[Note | None], read: Callable[[Note], np.ndarray]
) -> np.ndarray | None:
    """`read` gives a cell's predictions for these rows."""
    by_cell: dict[int, tuple[Note, list[np.ndarray]]] = {}
    for places in rows.folds:
        if not (note := chosen[rows.fold_of_row[places[0]]]):
            return None
        by_cell.setdefault(id(note), (note, []))[1].append(places)
    found = None
    for note, folds in by_cell.values():
        own, places = read(note), np.concatenate(folds)
        found = own if found is None else found
        found[places] = own[places]
    return found
