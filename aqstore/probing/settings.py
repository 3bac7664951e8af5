"""The options of a probe run, read and checked before any work starts."""

import math
from collections.abc import Iterable, Sequence

from aqstore.errors import AqstoreError, listing
from aqstore.probing.folds import LEAVE_ONE_OUT, MOST_FOLDS
from aqstore.probing.narrowing import own_name
from aqstore.probing.targets import known_values
from aqstore.store.manifest import Array
from aqstore.store.reader import Store
from aqstore.store.selection import Names, comma_parts, names

USUAL_TARGETS = ("score", "tier", "label")
PAIR = "pair_id"  # probing keeps pairs together, whatever the group
USUAL_GROUPS = ("word_id", PAIR, "group")
SELECTIONS = ("nested", "same-folds")
PROBES = ("linear", "means", "mlp")
MOST_PERMUTATIONS, MOST_SEED = 100_000, 2**32 - 1
LEVELS = {"--by": (1, 1000), "--transfer": (2, 30)}  # the fewest and most values of the column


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


def read_grid(flag: str, given: str | float | Iterable[float] | None) -> list[float] | None:
    if given is None:
        return None
    try:
        grid = sorted({float(part) for part in comma_parts(given)})
    except ValueError:
        grid = []
    if not grid or not all(0 < value < math.inf for value in grid):
        raise AqstoreError(f"{flag} takes positive numbers, like 1,10,100, and not '{given}'.")
    return grid


def read_count(flag: str, given: int | str, most: int) -> int:
    if not (str(given).isdecimal() and int(given) <= most):
        raise AqstoreError(f"{flag} takes a whole number from 0 to {most:,}, not '{given}'.")
    return int(given)


def read_folds(given: int | str) -> int | str:
    if given == LEAVE_ONE_OUT:
        return given
    # Nested selection holds out two folds at once, and needs a third to train on.
    if not (str(given).isdecimal() and 3 <= int(given) <= MOST_FOLDS):
        raise AqstoreError(f"--folds takes 3 to {MOST_FOLDS} or {LEAVE_ONE_OUT}, not '{given}'.")
    return int(given)


def require_levels(flag: str, store: Store, name: str) -> None:
    count, (least, most) = known_values(store.rows, name).nunique(), LEVELS[flag]
    if not least <= count <= most:
        raise AqstoreError(
            f"{flag} takes a column with {least} to {most:,} values, and '{name}' has {count:,} in "
            "these rows. Choose another, or change --where."
        )


def choose_arrays(
    store: Store, site: Names | None, pool: Names | None, per_head: bool
) -> list[Array]:
    if per_head and not any(array.heads for array in store.arrays(site, pool)):
        raise AqstoreError("--per-head needs the site `heads`. Extract with --site heads.")
    return [array for array in store.arrays(site, pool) if array.heads or not per_head]


def require_comparable(
    store: Store, other: Store, array: Array, layers: Sequence[int], force: bool
) -> None:
    """A probe of one store can be tested on another only if features mean the same in both."""
    (theirs,) = other.arrays(array.site, array.pool)
    if absent := [layer for layer in layers if layer not in theirs.layers]:
        raise AqstoreError(f"{other.name} has no layer {listing(absent)}. Use --layers.")
    if theirs.width != array.width:
        raise AqstoreError(
            f"{other.name} and {store.name} come from different models: they have "
            f"{theirs.width:,} and {array.width:,} features. Extract both with the same model."
        )
    if other_weights(store, other) and not force:
        raise AqstoreError(
            f"{other.name} and {store.name} come from different models or revisions, so a probe "
            "of one may mean nothing in the other. Extract both with the same model, or to "
            "measure just that, give --force."
        )


def other_weights(store: Store, other: Store) -> bool:
    recipes = [recipe for recipe in (store.manifest.recipe, other.manifest.recipe) if recipe]
    weights = {recipe.weights for recipe in recipes}
    kinds = {identity.partition(":")[0] for identity in weights}
    # A commit and a digest of loaded weights may well be the same model.
    return len(weights) > 1 and (len(kinds) == 1 or "random" in kinds)
