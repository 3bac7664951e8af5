"""The stores that a merge is given, and what must hold for their rows to go together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, pairwise, permutations
from os import PathLike

import numpy as np
import pyarrow as pa

from aqstore.errors import AqstoreError
from aqstore.store.categories import Forgetting
from aqstore.store.files import ROWS
from aqstore.store.manifest import Array, Manifest
from aqstore.store.pieces import Origin, Piece
from aqstore.store.reader import Store, open_store
from aqstore.store.recipe import Recipe
from aqstore.store.renumbering import Edit
from aqstore.store.schemas import joint_schema
from aqstore.store.selection import layer_ranges
from aqstore.store.templates import WORD
from aqstore.store.tokens import TokenStore


def open_prompts(given: str | PathLike[str]) -> Store:
    """A store, or a selection of its rows, but not of its tokens."""
    if isinstance(store := open_store(given), TokenStore):
        raise AqstoreError("Tokens go with their prompts. Give the store, and not its `tokens`.")
    if not len(store):
        raise AqstoreError(f"The selection from {store.name} has no rows. Select some.")
    return store


@dataclass(frozen=True, eq=False)
class Input:
    """The rows of one store that go into a merge, and the edits that they get on the way."""

    store: Store
    name: str  # for messages
    text_column: str | None
    edits: tuple[Edit, ...] = ()

    @property
    def manifest(self) -> Manifest:
        return self.store.manifest

    @property
    def arrays(self) -> dict[str, Array]:
        return {array.name: array for array in self.store.arrays()}

    @property
    def recipe(self) -> Recipe | None:
        """Of the arrays that were selected."""
        if (recipe := self.manifest.recipe) is None:
            return None
        pools = tuple(
            pool for pool in recipe.pools if pool in {a.pool for a in self.store.arrays()}
        )
        return recipe.model_copy(update={"pools": pools})

    @cached_property
    def schema(self) -> pa.Schema:
        return joint_schema(self.rows)

    @property
    def given_columns(self) -> set[str | None]:
        """Those that its prompts came with."""
        recipe = self.manifest.recipe
        return {self.text_column, *((recipe and recipe.columns) or self.manifest.columns)}

    def has_values(self, column: str) -> bool:
        tables = self.rows() if column in self.schema.names else ()
        return any(t[column].null_count < len(t) for t in tables if column in t.column_names)

    def with_text_in(self, column: str | None) -> "Input":
        if (own := self.text_column) in (None, column):
            return replace(self, text_column=column)

        def moved(table: pa.Table) -> pa.Table:
            renamed = table.rename_columns({own: column})
            # Bare words are still words, by which rows are grouped and pooled.
            return renamed.append_column(WORD, table[WORD]) if own == WORD else renamed

        return replace(self.edited(moved), text_column=column)

    def edited(self, *edits: Edit) -> "Input":
        return replace(self, edits=(*self.edits, *edits))

    def pieces(self, start: int, stop: int) -> Iterator[Piece]:
        """The rows between two places among these, which may lie beyond either end."""
        origin = Origin(self.store.place, self.manifest, self._edit)
        return origin.pieces_at(self.store.positions[max(start, 0) : max(stop, 0)])

    def rows(self) -> Iterator[pa.Table]:
        edges = np.arange(self.manifest.segment_count + 1) * self.manifest.segment_rows
        cuts = np.searchsorted(self.store.positions, edges).tolist()
        for start, stop in pairwise(cuts):
            yield from (piece.table(ROWS) for piece in self.pieces(start, stop))

    def _edit(self, table: pa.Table) -> pa.Table:
        for edit in self.edits:
            table = edit(table)
        return table


def open_inputs(stores: Sequence[str | PathLike[str]]) -> list[Input]:
    opened = [open_prompts(store) for store in stores]
    names = [store.name for store in opened]
    if len(set(names)) < len(names):
        names = [f"{name} (store {number})" for number, name in enumerate(names, start=1)]
    inputs = [
        Input(store, name, store.manifest.text_column, (Forgetting(store),))
        for store, name in zip(opened, names, strict=True)
    ]
    _require_one_method(inputs)
    _require_distinct(inputs)
    return inputs


def _require_one_method(inputs: Sequence[Input]) -> None:
    """Each is held to the first, and one that truncates to the first that does."""
    cutting = next((each for each in inputs if each.recipe and each.recipe.truncate), inputs[0])
    faults = []
    for other in inputs[1:]:
        for first in (inputs[0], cutting):
            if found := "; ".join(_differences(first, other)):
                faults.append(f"{first.name} and {other.name} differ in {found}.")
                break
    if faults:
        remedy = (
            "Only stores of one model and recipe can be merged. `aqstore pull` keeps just the "
            "--layers, --pool and --site that they share; for the rest, extract again."
        )
        raise AqstoreError("\n".join([*faults, remedy]))


def _differences(first: Input, other: Input) -> list[str]:
    if first.recipe and other.recipe:
        found = list(first.recipe.method_differences(other.recipe, "{} against {}"))
    elif first.recipe or other.recipe:
        imported = other if first.recipe else first
        found = [f"origin ({imported.name} was made from arrays, by a model that it cannot show)"]
    else:
        models = first.manifest.provenance.model, other.manifest.provenance.model
        found = ["model ({} against {})".format(*models)] * (all(models) and len({*models}) > 1)
    shapes = [sorted(map(_shape, each.arrays.values())) for each in (first, other)]
    if shapes[0] != shapes[1] and not (found and first.recipe and other.recipe):
        found.append("activations ({} against {})".format(*map(" and ".join, shapes)))
    return found


def _shape(array: Array) -> str:
    heads = f" in {array.heads} heads" if array.heads else ""
    return f"{array.name}, layers {layer_ranges(array.layers)}, width {array.width}{heads}"


def _require_distinct(inputs: Sequence[Input]) -> None:
    """Rows that come twice would count twice in every score."""
    digests = {each: each.manifest.digest for each in inputs}
    for one, other in combinations(inputs, 2):
        if digests[one] == digests[other] and (
            count := len(np.intersect1d(one.store.positions, other.store.positions, True))
        ):
            raise AqstoreError(
                f"{one.name} and {other.name} are the same store, so {count:,} rows would come "
                "twice. Give each row once."
            )
    for holder, held in permutations(inputs, 2):
        copied = [s.rows for s in holder.manifest.sources if s.digest == digests[held]]
        if copied and all(len(each.store) == each.manifest.rows for each in (holder, held)):
            raise AqstoreError(
                f"{holder.name} already has {sum(copied):,} rows that were copied from "
                f"{held.name}, which would come twice. Leave one of the two out."
            )
