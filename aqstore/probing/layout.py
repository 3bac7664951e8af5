"""The work of a run: a design for each question, and a cell for each place that it is asked of."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

from aqstore.errors import AqstoreError
from aqstore.probing import asides
from aqstore.probing.cells import Cell
from aqstore.probing.designs import Design, Scheme, design
from aqstore.probing.footprints import Learner
from aqstore.probing.heap import release_freed_memory
from aqstore.probing.ridge import default_penalties
from aqstore.probing.settings import require_levels
from aqstore.probing.splits import Split
from aqstore.store.manifest import Array
from aqstore.store.reader import Store

NULL_SHARE = 16  # of the memory, one in so many bytes is for each solve of permuted labels


def designs_for(
    split: Split, targets: Sequence[str], scheme: Scheme, transfer: str | None, controls: bool
) -> list[Design]:
    """The targets' own, and then their asides."""
    if transfer:
        require_levels("--transfer", split.train, transfer)
    designs: list[Design] = []
    others: list[Design] = []
    for name in targets:
        designs.append(own := design(split, name, scheme))
        if scheme.by:
            _require_by(own, scheme.by)
        if scheme.ignore_groups and controls:
            others += asides.with_groups(split, own, scheme)
        if transfer and transfer != name:
            others += asides.transfers(own, transfer, scheme)
        release_freed_memory(len(split.train))
    if transfer and not any(other.aside[0] == asides.TRANSFER for other in others):
        raise AqstoreError(
            f"No probe can be trained on the rows of one value of '{transfer}'. Choose another "
            "--transfer or --target."
        )
    return designs + others


def _require_by(own: Design, column: str) -> None:
    if not (having := [rows for rows in own.scored if rows.by is not None]):
        raise AqstoreError(f"No test set has the column '{column}'. Choose another --by.")
    for rows in having:
        require_levels("--by", rows.store, column)


def lay_out(
    designs: Sequence[Design],
    arrays: Mapping[Array, Sequence[int]],
    per_head: bool,
    learner: Learner,
    memory: int,
) -> Iterator[Cell]:
    """A `learner` with no `alphas` gets the default ones. It ranks only where there is a choice."""
    places = [
        (array, layer, head)
        for array, layers in arrays.items()
        for layer, head in product(layers, range(array.heads or 0) if per_head else [None])
    ]
    for bundle, (array, layer, head) in product(_bundles(designs), places):
        cell = Cell(array, layer, head, bundle, learner, memory // NULL_SHARE)
        alphas = learner.alphas or default_penalties(len(bundle[0].train.truth), cell.width)
        ranked = learner.ranked and len(places) > 1 and not bundle[0].aside
        yield replace(cell, learner=replace(learner, alphas=alphas, ranked=ranked))


def _bundles(designs: Sequence[Design]) -> Iterable[list[Design]]:
    """Designs with the same training rows and folds."""
    bundles: dict[tuple[bytes, bytes], list[Design]] = {}
    for entry in designs:
        key = entry.train.store.positions.tobytes(), entry.folds.of_row.tobytes()
        bundles.setdefault(key, []).append(entry)
    return bundles.values()


def held(stores: Sequence[Store], designs: Sequence[Design]) -> int:
    """The bytes of what is known of each row, which stays in memory throughout."""
    tables = {store.path: store.whole.rows.memory_usage(deep=True).sum() for store in stores}
    scored = sum(len(rows.store) for entry in designs for rows in (entry.train, *entry.tests))
    shuffles = sum(labels.nbytes for entry in designs for labels in entry.shuffles)
    return int(sum(tables.values())) + 48 * scored + shuffles
