"""What is asked of every layer for one target: rows, labels, folds and test sets."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from aqstore.console import log
from aqstore.errors import AqstoreError
from aqstore.probing.folds import Folds, assign_folds, link_groups
from aqstore.probing.narrowing import text_keys
from aqstore.probing.splits import WORD, Split
from aqstore.probing.targets import Target, default_task, known_values
from aqstore.store.reader import Store
from aqstore.store.selection import column

PAIR = "pair_id"


@dataclass(frozen=True)
class RowSet:
    """Rows to be scored, each with the fold whose probe predicts it, or −1 for the final probe."""

    name: str | None  # None for the training rows
    store: Store
    truth: np.ndarray
    fold_of_row: np.ndarray
    pooled: bool
    unlabelled: int
    repeated: int = 0
    unmatched: Sequence[str] = ()  # group columns that mean nothing in the other store

    @cached_property
    def folds(self) -> list[np.ndarray]:
        """The rows that each probe predicts."""
        order = np.argsort(self.fold_of_row, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(self.fold_of_row[order])) + 1)


@dataclass(frozen=True)
class Design:
    target: Target
    group: str | None
    groups: np.ndarray
    folds: Folds
    train: RowSet
    tests: list[RowSet]

    def describe(self) -> dict[str, Any]:
        return {
            "target": self.target.name,
            "task": self.target.task,
            "classes": list(self.target.classes),
            "positive_class": self.target.positive_class,
            "group": self.group,
            "groups": int(self.groups.max()) + 1,
            "folds": self.folds.count,
            "fold_kind": self.folds.kind,
            "rows": len(self.train.store),
            "missing_labels": self.train.unlabelled,
            "tests": [
                {
                    "name": test.name,
                    "rows": len(test.store),
                    "missing_labels": test.unlabelled,
                    "dropped_as_seen": test.repeated,
                    "in_training_groups": int((test.fold_of_row >= 0).sum()),
                    "unmatched_groups": list(test.unmatched),
                }
                for test in self.tests
            ],
        }


def design(
    split: Split,
    name: str,
    task: str | None,
    group: str | None,
    named_group: bool,
    folds: int | str,
) -> Design:
    """`named_group` says that the user chose `group`, so that it means the same in other stores."""
    train, labels = _labelled(split.train, name)
    if not len(train):
        raise AqstoreError(f"No training row has a value of '{name}'.")
    target = Target.of(labels, task or default_task(labels))
    rows, texts = train.rows, text_keys(train)
    links = [key for key in dict.fromkeys([group, PAIR]) if key and key in rows]
    linking = [*(known_values(rows, key) for key in links), *([] if texts is None else [texts])]
    groups = link_groups(linking, len(rows))
    assigned = assign_folds(groups, target, folds, links)

    def test_set(label: str, offered: Store) -> RowSet | None:
        known, labels = _labelled(offered, name)
        if not len(known):
            if split.asked:
                raise AqstoreError(f"No row of the test set {label} has a value of '{name}'.")
            log.info(
                f"Skipped {label}: it has no value of '{name}'."
            )  # as when labels are withheld
            return None
        unseen = ~_seen_in(train, known)
        if not len(test := known.filter(unseen)):
            raise AqstoreError(f"Every row of the test set {label} is also in the training rows.")
        keys = {key: _shared_key(key, train, test, named_group and key == group) for key in links}
        return RowSet(
            label,
            test,
            target.encode(labels[unseen], label),
            _fold_holding_out(test.rows, rows, list(filter(None, keys.values())), assigned),
            pooled=True,
            unlabelled=len(offered) - len(known),
            repeated=len(known) - len(test),
            unmatched=[key for key, shared in keys.items() if not shared],
        )

    tests = [found for item in split.tests.items() if (found := test_set(*item))]
    unlabelled = len(split.train) - len(train)
    training = RowSet(None, train, target.values, assigned.of_row, assigned.pooled, unlabelled)
    return Design(target, group, groups, assigned, training, tests)


def _labelled(store: Store, name: str) -> tuple[Store, pd.Series]:
    """The rows that have a label, and those labels."""
    labels = known_values(store.rows, name)
    return store.filter(labels.notna().to_numpy()), labels.dropna()


def _same_store(train: Store, test: Store) -> bool:
    return train.manifest is test.manifest or train.manifest.digest == test.manifest.digest


def _seen_in(train: Store, test: Store) -> np.ndarray:
    """Which test rows are training rows, or have a training row's text."""
    seen = np.isin(test.positions, train.positions) & _same_store(train, test)
    ours, theirs = text_keys(train), text_keys(test)
    if ours is not None and theirs is not None:
        seen |= theirs.isin(ours.dropna()).to_numpy(bool)
    return seen


def _shared_key(key: str, train: Store, test: Store, named: bool) -> str | None:
    """The column that tells `key`'s groups in both stores: ids that each made itself do not."""
    if _same_store(train, test):
        return key
    both = set(train.manifest.columns) & set(test.manifest.columns)
    if key == "word_id" and WORD in both:
        return WORD
    return key if key in both and (named or not is_numeric_dtype(column(train.rows, key))) else None


def _fold_holding_out(
    test: pd.DataFrame, train: pd.DataFrame, keys: list[str], folds: Folds
) -> np.ndarray:
    """For each test row, the fold that holds its group, or −1 where training has no such group."""
    found = np.full(len(test), -1)
    for key in reversed(keys):
        (ours, our_values), (theirs, their_values) = (
            pd.factorize(known_values(rows, key)) for rows in (train, test)
        )
        # As text, so that 7, 7.0 and "7" are one group, and an upper-cased word is the same word.
        both = pd.concat(
            pd.Series(values).convert_dtypes().astype("string")
            for values in (our_values, their_values)
        )
        codes, values = pd.factorize(both.str.casefold() if key == WORD else both)
        codes = np.append(codes, -1)  # where missing values land
        fold_of_value = np.full(len(values) + 1, -1)
        fold_of_value[codes[ours]] = folds.of_row
        fold_of_value[-1] = -1
        matched = fold_of_value[codes[len(our_values) :][theirs]]
        found = np.where(matched >= 0, matched, found)
    return found
