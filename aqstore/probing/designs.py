"""What is asked of every layer for one target: rows, labels, folds and test sets."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from aqstore.errors import AqstoreError
from aqstore.probing.folds import Folds, assign_folds, link_groups
from aqstore.probing.splits import Split
from aqstore.probing.targets import Target, default_task, labelled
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
    train = _labelled_rows(split.train, name, "training rows")
    rows = train.rows
    target = Target.of(rows[name], task or default_task(rows[name]))
    links = [key for key in dict.fromkeys([group, PAIR]) if key and key in rows]
    text = train.manifest.text_column
    groups = link_groups([rows[key] for key in [*links, text] if key], len(rows))
    assigned = assign_folds(groups, target, folds, grouped=bool(links))

    tests = []
    for label, offered in split.tests.items():
        known = _labelled_rows(offered, name, f"test set {label}")
        test = known.filter(~_seen_in(train, known))
        if not len(test):
            raise AqstoreError(f"Every row of the test set {label} is also in the training rows.")
        keys = links if _same_store(train, test) else _portable(links, train, test, named_group)
        tests.append(
            RowSet(
                label,
                test,
                target.encode(test.rows[name], label),
                _fold_holding_out(test.rows, rows, keys, assigned),
                pooled=True,
                unlabelled=len(offered) - len(known),
                repeated=len(known) - len(test),
            )
        )
    unlabelled = len(split.train) - len(train)
    training = RowSet(None, train, target.values, assigned.of_row, assigned.pooled, unlabelled)
    return Design(target, group, groups, assigned, training, tests)


def _labelled_rows(store: Store, name: str, role: str) -> Store:
    chosen = store.filter(labelled(column(store.rows, name)))
    if not len(chosen):
        raise AqstoreError(f"The {role} has no row with a value of '{name}'.")
    return chosen


def _same_store(train: Store, test: Store) -> bool:
    return train.manifest is test.manifest or train.manifest.digest == test.manifest.digest


def _seen_in(train: Store, test: Store) -> np.ndarray:
    """Which test rows are training rows, or have a training row's text."""
    seen = np.isin(test.positions, train.positions) & _same_store(train, test)
    ours, theirs = train.manifest.text_column, test.manifest.text_column
    if ours and theirs:
        seen |= test.rows[theirs].isin(train.rows[ours].dropna()).to_numpy()
    return seen


def _portable(links: list[str], train: Store, test: Store, named_group: bool) -> list[str]:
    """The keys that mean the same in two stores: ids that each store numbered itself do not."""
    keys = []
    for number, key in enumerate(links):
        key = "word" if key == "word_id" else key
        if key in train.manifest.columns and key in test.manifest.columns:
            numbered = pd.api.types.is_numeric_dtype(train.rows[key])
            keys += [key] if not numbered or (named_group and number == 0) else []
    return keys


def _fold_holding_out(
    test: pd.DataFrame, train: pd.DataFrame, keys: list[str], folds: Folds
) -> np.ndarray:
    """For each test row, the fold that holds its group, or −1 where training has no such group."""
    found = np.full(len(test), -1)
    for key in reversed(keys):
        both = pd.concat([train[key], test[key]])
        # An upper-cased copy of a word is the same word.
        codes, values = pd.factorize(both.astype("str").str.casefold() if key == "word" else both)
        fold_of_value = np.full(len(values) + 1, -1)
        fold_of_value[codes[: len(train)]] = folds.of_row
        fold_of_value[-1] = -1  # where missing values land
        matched = fold_of_value[codes[len(train) :]]
        found = np.where(matched >= 0, matched, found)
    return found
