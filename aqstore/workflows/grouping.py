"""Keep each store's groups whole in a merge, and those of different stores apart.

Ids mean across stores what they do to `probe --test STORE`: words, text and a group that was
named are the same everywhere, while numbers are each store's own. So are those of a named group
that merely counts words.
"""

from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from itertools import permutations

import pyarrow as pa

from aqstore.console import log
from aqstore.errors import AqstoreError, listing
from aqstore.probing.settings import PAIR, USUAL_GROUPS
from aqstore.store.manifest import Manifest
from aqstore.store.renumbering import Edit, Numbered, renumbering
from aqstore.store.schemas import with_columns
from aqstore.store.sources import lineage
from aqstore.store.templates import TEMPLATE_ID, WORD, WORD_ID, plain_cells
from aqstore.workflows.inputs import Input

GROUP = "group"


def regrouped(
    inputs: Sequence[Input], asked: str | None, targets: Iterable[str]
) -> tuple[list[Input], str | None, tuple[str, ...]]:
    """The inputs with ids that hold across them all, the group, and the ids that have changed."""
    named = asked or _remembered_group(inputs)
    columns = {name for each in inputs for name in each.manifest.columns}
    if asked:
        if lacking := [each.name for each in inputs if not _covers(each, asked)]:
            log.warning("The rows of %s have no %s, so each is a group.", listing(lacking), asked)
    else:
        _require_one_grouping(inputs, named or _usual_group(columns))
    by_word, counters = _kinds_of_id(inputs, columns, named, {asked, *targets})
    parts = [Numbered(e.rows, e.text_column, _scope(e.manifest, *by_word)) for e in inputs]
    edits = [renumbering(parts, by_word), *(_apart(inputs, key) for key in counters)]
    edited = [each.edited(*its) for each, *its in zip(inputs, *edits, strict=True)]
    changed = [name for each in inputs for name in each.manifest.renumbered]
    changed += [key for key in (*by_word, *counters) if _differs(key, inputs, edited)]
    return edited, named, tuple(dict.fromkeys(changed))


def _differs(key: str, inputs: Sequence[Input], edited: Sequence[Input]) -> bool:
    before, after = (
        (cell for each in side for table in each.rows() for cell in plain_cells(table, key))
        for side in (inputs, edited)
    )
    return any(was not in (None, now) for was, now in zip(before, after, strict=True))


def _kinds_of_id(
    inputs: Sequence[Input], columns: set[str], named: str | None, shared: set[str | None]
) -> tuple[list[str], list[str]]:
    """The columns that number words or templates, and those that each store counts for itself."""
    by_word = [key for key in (WORD_ID, TEMPLATE_ID) if key in columns]
    counters = [PAIR] * (PAIR in columns - shared)
    # Beside another group, `group` is more likely a class than an id.
    key = named or (WORD_ID if WORD_ID in columns else GROUP)
    if key in columns - {*shared, *by_word, PAIR, WORD}:
        if _numbers_words(inputs, key, singly=bool(named)):
            log.info("Giving each word one %s. To keep the numbers, give --group %s.", key, key)
            by_word.append(key)
        elif not named:
            counters.append(key)
    return by_word, counters


def _remembered_group(inputs: Sequence[Input]) -> str | None:
    return next((each.manifest.group for each in inputs if each.manifest.group), None)


def _usual_group(columns: Iterable[str]) -> str | None:
    return next((name for name in USUAL_GROUPS if name in columns), None)


def _covers(each: Input, group: str) -> bool:
    return each.has_values(group) or (group == WORD_ID and each.has_values(WORD))


def _keeps_whole(each: Input, own: str, group: str) -> bool:
    """Whether each of a store's `own` groups would lie within one of the merge's."""
    by = WORD if group == WORD_ID and not each.has_values(group) else group
    homes: dict[object, object] = {}
    for table in each.rows():
        for theirs, ours in zip(plain_cells(table, own), plain_cells(table, by), strict=True):
            if theirs is not None and (ours is None or homes.setdefault(theirs, ours) != ours):
                return False
    return True


def _require_one_grouping(inputs: Sequence[Input], group: str | None) -> None:
    """A store's groups would be split over folds if the merge went by another column."""
    own = [each.manifest.group or _usual_group(each.manifest.columns) for each in inputs]
    if group and any(
        theirs and theirs not in (PAIR, group) and not _keeps_whole(each, theirs, group)
        for each, theirs in zip(inputs, own, strict=True)
    ):
        said = (f"{each.name} by {by}" for each, by in zip(inputs, own, strict=True) if by)
        raise AqstoreError(
            f"The stores group their rows by different columns: {listing(said)}. Name one with "
            "--group. `aqstore label` can add it to the stores that lack it."
        )


def _numbers_words(inputs: Sequence[Input], key: str, singly: bool) -> bool:
    """Whether in each store a word has one number in the column, and `singly` a number one word."""
    for each in inputs:
        numbers: dict[object, int] = {}
        for table in each.rows() if key in each.manifest.columns else ():
            for word, number in zip(plain_cells(table, WORD), plain_cells(table, key), strict=True):
                if number is None:
                    continue
                if word is None or isinstance(number, str):
                    return False
                if numbers.setdefault(word, number) != number:
                    return False
        if singly and len(set(numbers.values())) < len(numbers):
            return False
    return True


def _scope(manifest: Manifest, *columns: str) -> Hashable:
    """Selections and subsets of one store have its ids, unless they were given others since."""
    labels = tuple(entry for entry in manifest.labels if {*columns} & {*entry.columns})
    return lineage(manifest), labels


def _apart(inputs: Sequence[Input], key: str) -> list[Edit]:
    """Raise a store's numbers above all before it, if they run into them. Names stay."""
    ranges: dict[Hashable, tuple[int, int]] = {}
    scopes = [_scope(each.manifest, key) for each in inputs]
    for each, scope in zip(inputs, scopes, strict=True):
        for table in each.rows() if key in each.manifest.columns else ():
            ids = [cell for cell in plain_cells(table, key) if cell is not None]
            # A number as large as a hash is a name too.
            if not all(isinstance(cell, int) and abs(cell) < 2**48 for cell in ids):
                return [partial(_shifted, key, 0)] * len(inputs)
            if ids := [*ids, *ranges.get(scope, ())]:
                ranges[scope] = min(ids), max(ids)
    _require_one_step(inputs, key)
    shifts: dict[Hashable, int] = {}
    taken: list[tuple[int, int]] = []
    for scope, (low, high) in ranges.items():
        if any(low <= last and first <= high for first, last in taken):
            shifts[scope] = max(last for _, last in taken) + 1 - low
        taken.append((low + shifts.get(scope, 0), high + shifts.get(scope, 0)))
    for each, scope in zip(inputs, scopes, strict=True):
        if shift := shifts.get(scope):
            log.info(
                f"Adding {shift:,} to the {key} of {each.name}, to tell it from the others'. If "
                f"equal numbers mean the same in every store, give --group {key}."
            )
    return [partial(_shifted, key, shifts.get(scope, 0)) for scope in scopes]


def _require_one_step(inputs: Sequence[Input], key: str) -> None:
    """A merge does not say which of its numbers came from which store."""
    for merge, other in permutations(inputs, 2):
        kin = {lineage(other.manifest), *(source.lineage for source in other.manifest.sources)}
        parts = {source.lineage for source in merge.manifest.sources}
        apart = lineage(merge.manifest) != lineage(other.manifest)
        if len(merge.manifest.sources) > 1 and apart and parts & kin:
            raise AqstoreError(
                f"{merge.name} and {other.name} have rows of one store, whose {key} could not be "
                "kept together. Merge all the parts in one command."
            )


def _shifted(key: str, shift: int, table: pa.Table) -> pa.Table:
    if not shift:
        return table
    ids = [None if cell is None else cell + shift for cell in plain_cells(table, key)]
    return with_columns(table, pa.table({key: pa.array(ids, pa.int64())}))
