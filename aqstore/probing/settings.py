"""The options of a probe run, read and checked before any work starts."""

import math
from collections.abc import Iterable, Sequence

from aqstore.errors import AqstoreError, listing
from aqstore.probing.folds import LEAVE_ONE_OUT, MOST_FOLDS
from aqstore.probing.narrowing import own_name
from aqstore.store.manifest import Array
from aqstore.store.reader import Store
from aqstore.store.selection import Names, comma_parts, names

USUAL_TARGETS = ("score", "tier", "label")
USUAL_GROUPS = ("word_id", "pair_id", "group")
SELECTIONS = ("nested", "same-folds")


def default_targets(store: Store) -> tuple[str, ...]:
    manifest = store.manifest
    return manifest.targets or tuple(name for name in USUAL_TARGETS if name in manifest.columns)


def choose_targets(store: Store, given: Names | None) -> tuple[str, ...]:
    manifest = store.manifest
    if not (targets := names(given) or default_targets(store)):
        candidates = [name for name in manifest.columns if name != manifest.text_column]
        raise AqstoreError(
            f"Say what to predict with --target. The candidates are {listing(candidates, 40)}."
            if candidates
            else "The store has no column to predict. Extract prompts that come with labels."
        )
    return names([own_name(store, name) for name in targets])


def choose_group(store: Store, given: str | None) -> str | None:
    usual = (name for name in USUAL_GROUPS if name in store.manifest.columns)
    group = given or store.manifest.group or next(usual, None)
    return group and own_name(store, group)


def read_penalties(given: str | float | Iterable[float] | None) -> list[float] | None:
    if given is None:
        return None
    try:
        penalties = sorted({float(part) for part in comma_parts(given)})
    except ValueError:
        penalties = []
    if not penalties or not all(0 < penalty < math.inf for penalty in penalties):
        raise AqstoreError(f"--alphas takes positive numbers, like 1,10,100, and not '{given}'.")
    return penalties


def read_folds(given: int | str) -> int | str:
    if given == LEAVE_ONE_OUT:
        return given
    # Nested selection holds out two folds at once, and needs a third to train on.
    if not (str(given).isdecimal() and 3 <= int(given) <= MOST_FOLDS):
        raise AqstoreError(f"--folds takes 3 to {MOST_FOLDS} or {LEAVE_ONE_OUT}, not '{given}'.")
    return int(given)


def require_comparable(store: Store, other: Store, array: Array, layers: Sequence[int]) -> None:
    """A probe of one store can be tested on another only if features mean the same in both."""
    (theirs,) = other.arrays(array.site, array.pool)
    if absent := [layer for layer in layers if layer not in theirs.layers]:
        raise AqstoreError(f"{other.name} has no layer {listing(absent)}. Use --layers.")
    recipes = [recipe for recipe in (store.manifest.recipe, other.manifest.recipe) if recipe]
    weights = {recipe.weights for recipe in recipes}
    # A commit and a digest of loaded weights may well be the same model.
    comparable = len({identity.partition(":")[0] for identity in weights}) == 1
    if theirs.width != array.width or (comparable and len(weights) > 1):
        raise AqstoreError(
            f"{other.name} and {store.name} come from different models or revisions, so "
            "a probe of one means nothing in the other. Extract both with the same model."
        )
