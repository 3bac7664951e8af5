"""What is asked of every layer for one target: rows, labels, folds and test sets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from aqstore.console import log
from aqstore.errors import AqstoreError
from aqstore.probing.controls.permutations import shuffled
from aqstore.probing.folds import Folds, assign_folds, link_groups
from aqstore.probing.matching import (
    fold_holding_out,
    fold_of_original,
    same_store,
    seen_in,
    shared_key,
)
from aqstore.probing.narrowing import text_keys
from aqstore.probing.row_sets import RowSet
from aqstore.probing.settings import PAIR
from aqstore.probing.splits import Split
from aqstore.probing.targets import Target, default_task, known_values, uneven
from aqstore.store.reader import Store


@dataclass(frozen=True)
class Scheme:
    """How a run lays out any target."""

    task: str | None
    group: str | None
    named_group: bool  # the user chose it, so it means the same in other stores
    folds: int | str
    seed: int | None = None
    ignore_groups: bool = False
    by: str | None = None
    permutations: int = 0

    def links(self, store: Store) -> list[str]:
        """The columns whose equal values keep rows together."""
        keys = [] if self.ignore_groups else dict.fromkeys([self.group, PAIR])
        return [key for key in keys if key and key in store.rows]


@dataclass(frozen=True)
class Design:
    """With an `aside`, its scores stand beside the target's own, and no files are kept."""

    target: Target
    group: str | None
    folds: Folds
    train: RowSet
    tests: list[RowSet]
    shuffles: Sequence[np.ndarray] = ()  # of the labels, for each of `scored`
    aside: tuple[str, ...] = ()

    @property
    def scored(self) -> list[RowSet]:
        return self.tests or [self.train]

    @property
    def ranked_by(self) -> str:
        """The metric whose cross-validated value marks the best layer."""
        if not self.target.classes:
            return "r2"
        counts = self.folds.class_counts(self.target.values)
        if not uneven(counts.sum(axis=0)):
            return "accuracy"
        return "auroc" if np.count_nonzero(counts) > len(counts) else "balanced_accuracy"

    def describe(self) -> dict[str, Any]:
        return {
            "target": self.target.name,
            "task": self.target.task,
            "classes": list(self.target.classes),
            "positive_class": self.target.positive_class,
            "ranked_by": self.ranked_by,
            "group": self.group,
            "groups": int(self.train.groups.max()) + 1,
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


def design(split: Split, name: str, scheme: Scheme) -> Design:
    train, labels = _labelled(split.train, name)
    if not len(train):
        raise AqstoreError(f"No training row has a value of '{name}'.")
    target = Target.of(labels, scheme.task or default_task(labels))
    links = scheme.links(train)
    groups = _groups(train, links)
    assigned = assign_folds(groups, target, scheme.folds, links, scheme.seed)

    def by(store: Store) -> pd.Series | None:
        return (
            known_values(store.rows, scheme.by) if scheme.by and scheme.by in store.rows else None
        )

    def test_set(label: str, offered: Store) -> RowSet | None:
        known, labels = _labelled(offered, name)
        if not len(known):
            if split.asked:
                raise AqstoreError(f"No row of the test set {label} has a value of '{name}'.")
            # As when labels are withheld.
            log.info(f"Skipped {label}: it has no value of '{name}'.")
            return None
        unseen = ~seen_in(train, known)
        if not len(test := known.filter(unseen)):
            raise AqstoreError(f"Every row of the test set {label} is also in the training rows.")
        named = scheme.group if scheme.named_group else None
        keys = {key: shared_key(key, train, test, key == named) for key in links}
        folds = fold_holding_out(test.rows, train.rows, list(filter(None, keys.values())), assigned)
        if not same_store(train, test):
            folds = np.where(folds < 0, fold_of_original(test, train, assigned), folds)
        return RowSet(
            label,
            test,
            target.task,
            target.encode(labels[unseen], label),
            _groups(test, scheme.links(test)),
            folds,
            pooled=True,
            unlabelled=len(offered) - len(known),
            repeated=len(known) - len(test),
            unmatched=[key for key, shared in keys.items() if not shared and (folds < 0).any()],
            by=by(test),
        )

    tests = [found for item in split.tests.items() if (found := test_set(*item))]
    training = RowSet(
        None,
        train,
        target.task,
        target.values,
        groups,
        assigned.of_row,
        assigned.pooled,
        unlabelled=len(split.train) - len(train),
        by=None if tests else by(train),
    )
    shuffles = [
        _shuffled(rows, assigned, scheme) for rows in tests or [training] if scheme.permutations
    ]
    return Design(
        target, None if scheme.ignore_groups else scheme.group, assigned, training, tests, shuffles
    )


def _groups(store: Store, links: Sequence[str]) -> np.ndarray:
    keys, texts = [known_values(store.rows, key) for key in links], text_keys(store)
    return link_groups(keys if texts is None else [*keys, texts], len(store))


def _shuffled(rows: RowSet, folds: Folds, scheme: Scheme) -> np.ndarray:
    # Folds that the true labels helped to deal must suit the shuffled ones as well.
    by_labels = folds.kind == "stratified" or rows.task == "classify"
    within = by_labels and not rows.pooled and rows.groups.max() >= folds.count
    strata = rows.fold_of_row * within
    return shuffled(rows.truth, rows.groups, strata, scheme.permutations, scheme.seed or 0)


def _labelled(store: Store, name: str) -> tuple[Store, pd.Series]:
    """The rows that have a label, and those labels."""
    labels = known_values(store.rows, name)
    return store.filter(labels.notna().to_numpy()), labels.dropna()
