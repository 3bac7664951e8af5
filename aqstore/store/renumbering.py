"""Each lexicon counts its ids from 0, so rows that come together must take theirs anew."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import pyarrow as pa
from scipy.cluster.hierarchy import DisjointSet

from aqstore.store.schemas import TEXT, with_columns
from aqstore.store.templates import (
    TEMPLATE_ID,
    WORD,
    Rows,
    Template,
    fitting_templates,
    plain_cells,
)

SLOT = "{word}"

Edit = Callable[[pa.Table], pa.Table]
Claim = tuple[Any, Hashable]  # a row's own id, and the word or template that it is for; or None


@dataclass(frozen=True)
class Numbered:
    """Rows with ids of their own. In those of one `scope`, equal ids mean the same."""

    rows: Rows
    text_column: str | None
    scope: Hashable
    templates: Sequence[str] = ()  # by id, if they are known


def renumbering(parts: Sequence[Numbered], columns: Sequence[str]) -> list[Edit]:
    """For each part an edit, after which a word or template has one id in all of them.

    Each of the `columns` but `template_id` numbers words. Words that a part gave one id keep
    sharing it, and no others come to. The first part's ids stay.
    """
    meanings = _templates(parts) if TEMPLATE_ID in columns else [{}] * len(parts)

    def claims(key: str, at: int, table: pa.Table) -> Iterator[Claim]:
        given = plain_cells(table, key)
        if key == TEMPLATE_ID:
            return ((number, meanings[at].get(number)) for number in given)
        words = (word if word is None else str(word) for word in plain_cells(table, WORD))
        return zip(given, words, strict=True)

    numberings = {key: _Numbering() for key in columns}
    for key, numbering in numberings.items():
        for at, part in enumerate(parts):
            numbering.add(part.scope, (c for table in part.rows() for c in claims(key, at, table)))
        numbering.assign()

    def edit_of(at: int) -> Edit:
        def edit(table: pa.Table) -> pa.Table:
            ids = {k: n.cells(parts[at].scope, claims(k, at, table)) for k, n in numberings.items()}
            return with_columns(table, pa.table(ids)) if ids else table

        return edit

    return [edit_of(at) for at in range(len(parts))]


def _templates(parts: Sequence[Numbered]) -> list[dict[Any, Template]]:
    """For each part, its ids' templates. Where several fit, one that is certain elsewhere wins."""
    fitting = [fitting_templates(part.rows, part.text_column) for part in parts]
    for part, own in zip(parts, fitting, strict=True):
        for number, text in enumerate(part.templates):
            if (template := tuple(text.split(SLOT))) in own.get(number, ()):
                own[number] = [template]
    certain = {found[0] for own in fitting for found in own.values() if len(found) == 1}
    return [
        {n: min(found, key=lambda each: each not in certain) for n, found in own.items() if found}
        for own in fitting
    ]


class _Numbering:
    """One column's new ids. An id and its meaning are one group, and so is all that they link."""

    def __init__(self) -> None:
        self._groups = DisjointSet()
        self._parts: list[dict[Hashable, Any]] = []  # each one's nodes, with the ids that it gave
        self._ids: dict[Hashable, Any] = {}

    @staticmethod
    def _node(scope: Hashable, given: Any, meaning: Hashable) -> Hashable:
        return (meaning,) if given is None else (scope, given)

    def add(self, scope: Hashable, claims: Iterable[Claim]) -> None:
        self._parts.append(own := {})
        for given, meaning in dict.fromkeys(claims):
            if given is not None or meaning is not None:
                own[node := self._node(scope, given, meaning)] = given
                self._groups.add(node)
                if meaning is not None:
                    self._groups.add((meaning,))
                    self._groups.merge(node, (meaning,))

    def assign(self) -> None:
        """A part keeps its ids for what is new in it, unless any of those is taken."""
        ids: dict[Hashable, Any] = {}
        taken: set[str] = set()  # as text, since the column may come to be text
        for own in self._parts:
            new: dict[Hashable, Any] = {}
            for node, given in own.items():
                if (group := self._groups[node]) not in ids and new.get(group) is None:
                    new[group] = given
            if taken.isdisjoint(map(str, new.values())):
                taken.update(str(given) for given in own.values() if given is not None)
            else:
                new = dict.fromkeys(new)
            unused = count(max((int(text) for text in taken if text.isdecimal()), default=-1) + 1)
            ids |= {group: next(unused) if kept is None else kept for group, kept in new.items()}
            taken.update(str(ids[group]) for group in new)
        whole = all(isinstance(each, int) and abs(each) < 2**63 for each in ids.values())
        self._type, typed = (pa.int64(), int) if whole else (TEXT, str)
        self._ids = {node: typed(ids[self._groups[node]]) for own in self._parts for node in own}

    def cells(self, scope: Hashable, claims: Iterable[Claim]) -> pa.Array:
        return pa.array([self._ids.get(self._node(scope, *claim)) for claim in claims], self._type)
