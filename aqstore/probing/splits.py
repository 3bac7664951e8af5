"""Which rows train and which test."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from os import PathLike
from pathlib import Path

import pandas as pd

from aqstore.console import log
from aqstore.errors import AqstoreError, listing
from aqstore.probing.narrowing import narrowed, own_name
from aqstore.probing.targets import known_values
from aqstore.probing.units import same_units
from aqstore.store.places import is_url
from aqstore.store.reader import Store, open_store
from aqstore.store.selection import Condition, Where, conditions, satisfying
from aqstore.store.templates import WORD

SPLIT = "split"
# Anywhere in the name: data sets have such splits as train_sft, id_test and testset.
TRAINING_NAME, TEST_NAME = re.compile("train", re.I), re.compile("test|eval|hold|held", re.I)

Test = str | PathLike[str] | Mapping[str, object]


@dataclass(frozen=True)
class Split:
    train: Store
    tests: dict[str, Store]
    asked: bool  # whether --test gave the test sets, and not a `split` column


def split_rows(
    store: Store,
    where: Where | None,
    train: Where | None,
    tests: Sequence[Test],
    targets: Sequence[str],
    keys: Sequence[str],
) -> Split:
    """Apply --where, --train and --test, and honour a `split` column that they leave unnamed.

    The stores keep only the columns that are named here, and any of the `keys` that they have.
    """
    keeping, training_on = conditions(where), conditions(train)
    testing_on = [_conditions_of(test) for test in tests]
    asked = [*keeping, *training_on, *chain.from_iterable(testing_on)]
    wanted = [*targets, *keys, SPLIT, *(own_name(store, each.column) for each in asked)]
    wanted += [] if all(testing_on) else [WORD]  # which matches groups across stores
    store = narrowed(store, wanted)
    rows = store.rows
    kept = satisfying(rows, keeping)
    training = kept & satisfying(rows, training_on)
    chosen: dict[str, Store] = {}
    for test, testing in zip(tests, testing_on, strict=True):
        if isinstance(test, Mapping) or testing:
            mask = kept & satisfying(rows, testing)
            chosen[" ".join(map(str, testing))] = store.filter(mask)
            if not train:
                training &= ~mask
        else:
            other = same_units(store, open_store(test))
            other = narrowed(other, [*wanted, *(own_name(other, name) for name in targets)])
            shared = [
                c for c in keeping if c.column.lower() in map(str.lower, other.manifest.columns)
            ]
            name = other.name + "'" * sum(key.startswith(other.name) for key in chosen)
            chosen[name] = other.filter(satisfying(other.rows, shared))

    if SPLIT in rows:
        # The parts are the whole store's, so that no selection can turn test rows into training.
        whole = pd.Index(known_values(store.whole.rows, SPLIT).astype("string").fillna(""))
        parts = whole[store.positions]
        present = (parts[kept] if _names_split(keeping) else whole).unique().tolist()
        trains, held = _roles(present, named=_names_split(asked))
        if not _names_split(training_on):
            training &= parts.isin(trains)
        if not tests:
            masks = {part: kept & ~training & parts.isin([part]) for part in held}
            chosen = {f"{SPLIT}={part}": store.filter(m) for part, m in masks.items() if m.any()}
        if unassigned := (kept & ~training & parts.isin([""])).sum():
            log.info(f"Left out {unassigned:,} rows with no `split`.")
    if not training.any():
        raise AqstoreError(
            "No training rows are left. Check --where, --train and --test, and note that test "
            "rows of a `split` column never train unless --train names them."
        )
    return Split(store.filter(training), chosen, asked=bool(tests))


def _conditions_of(test: Test) -> list[Condition]:
    """None at all where the test set is another store."""
    if isinstance(test, str):
        return conditions(test) if "=" in test and not (is_url(test) or Path(test).exists()) else []
    return conditions(test) if isinstance(test, Mapping) else []


def _names_split(given: Sequence[Condition]) -> bool:
    return any(condition.column.lower() == SPLIT for condition in given)


def _roles(parts: list[str], named: bool) -> tuple[list[str], list[str]]:
    """The parts of a `split` column that train, and those that test. "" is a missing one."""
    training = [part for part in parts if TRAINING_NAME.search(part)]
    others = [part for part in parts if not TEST_NAME.search(part)]
    if not training and not 0 < len(others) < len(parts):
        if len(parts) > 1 and not named:
            raise AqstoreError(
                f"Cannot tell which of the `split` column's values ({listing(map(repr, parts))}) "
                "train. Name them with --train split=…, and any test set with --test split=…."
            )
        return parts, []
    training = training or others
    held = [part for part in parts if part and part not in training]
    return training, sorted(held, key=lambda part: part in others)
