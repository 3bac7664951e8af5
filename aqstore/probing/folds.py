"""Cross-validation folds that keep related rows together."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from aqstore.errors import AqstoreError, listing
from aqstore.probing.targets import Target

LEAVE_ONE_OUT = "loo"
MOST_FOLDS = 1000

HeldOut = frozenset[int]  # the folds that a training set lacks


@dataclass(frozen=True)
class Folds:
    of_row: np.ndarray
    count: int
    kind: str  # "grouped", "stratified" or "leave-one-out"

    @property
    def pooled(self) -> bool:
        """Whether folds are too small to be scored one by one."""
        return self.kind == "leave-one-out"

    @property
    def held_out(self) -> list[HeldOut]:
        """What each probe is not trained on: one fold, and for the final probe, the last, none."""
        return [*(frozenset([fold]) for fold in range(self.count)), frozenset()]

    def class_counts(self, labels: np.ndarray) -> np.ndarray:
        """Rows by (fold, class)."""
        classes = labels.max() + 1
        counts = np.bincount(self.of_row * classes + labels, minlength=self.count * classes)
        return counts.reshape(self.count, classes)


def link_groups(keys: Sequence[pd.Series], rows: int) -> np.ndarray:
    """Number the groups, from 0, in the order of the first key.

    Rows that agree in any key are one group. A missing value links nothing.
    """
    groups = np.arange(rows)
    for number, key in enumerate(keys):
        if number == 0:
            codes, values = pd.factorize(key, sort=True)
            groups = np.where(codes < 0, len(values) + np.cumsum(codes < 0) - 1, codes)
            continue
        # Only repeated values link anything, and among texts they are few.
        repeats = (key.duplicated(keep=False) & key.notna()).to_numpy(bool)
        count, (codes, values) = groups.max() + 1, pd.factorize(key[repeats])
        ends, size = (groups[repeats], count + codes), count + len(values)
        links = coo_array((np.ones(len(codes)), ends), shape=(size, size))
        groups = connected_components(links, directed=False)[1][groups]
    return groups


def assign_folds(
    groups: np.ndarray, target: Target, count: int | str, by: Sequence[str], seed: int | None = None
) -> Folds:
    """Folds of whole groups. `by` are the columns, if any, that named the groups."""
    sizes = np.bincount(groups)
    needed = 3 if isinstance(count, str) else count
    if len(sizes) < needed:
        raise AqstoreError(
            f"'{target.name}' has only {len(sizes)} groups, fewer than the {needed} folds. "
            f"Rows with the same {' or '.join([*by, 'text'])} count as one. Use more rows, fewer "
            "--folds or another --group."
        )
    if isinstance(count, str):
        if len(sizes) > MOST_FOLDS:
            raise AqstoreError(
                f"Leave-one-out takes up to {MOST_FOLDS:,} groups, and there are {len(sizes):,}. "
                "Give --folds a number."
            )
        # Every fifth fold goes into one bundle, and in a periodic file those are one class.
        order = np.random.default_rng(seed or 0).permutation(len(sizes))
        folds = Folds(order[groups], len(sizes), "leave-one-out")
    else:
        folds = _k_folds(groups, sizes, target, count, bool(by), seed)
    if target.classes:
        spread = (folds.class_counts(target.values) > 0).sum(axis=0)
        if lone := [target.classes[label] for label in np.flatnonzero(spread < 2)]:
            raise AqstoreError(
                f"Class {listing(lone)} of '{target.name}' lies in a single group or fold, so it "
                f"cannot be both learnt and tested. Leave it out (--where '{target.name}!="
                f"{lone[0]}'), or choose another --group or --task."
            )
    return folds


def _k_folds(
    groups: np.ndarray,
    sizes: np.ndarray,
    target: Target,
    count: int,
    grouped: bool,
    seed: int | None,
) -> Folds:
    if grouped:
        # As scikit-learn's GroupKFold: largest first, and the later group first among equals.
        order = np.argsort(sizes, kind="stable")[::-1]
        if seed is not None:
            order = np.random.default_rng(seed).permutation(order)
        folds = Folds(_deal([order], sizes, count)[groups], count, "grouped")
        if not target.classes or folds.class_counts(target.values).all():
            return folds
    strata = _strata(groups, sizes, target, count, seed or 0)
    return Folds(_deal(strata, sizes, count)[groups], count, "stratified")


def _deal(strata: Sequence[np.ndarray], sizes: np.ndarray, count: int) -> np.ndarray:
    """Give each group in turn to the fold with least of its stratum, then least in all."""
    fold_of_group = np.empty(len(sizes), int)
    totals = [0] * count
    for stratum in strata:
        loads = sorted((0, total, fold) for fold, total in enumerate(totals))
        # A buffer gives Python's integers, which are quick, and one at a time, unlike a list.
        for group, size in zip(stratum.data, sizes[stratum].data, strict=True):
            load, total, fold = loads[0]
            heapq.heapreplace(loads, (load + size, total + size, fold))
            fold_of_group[group], totals[fold] = fold, total + size
    return fold_of_group


def _strata(
    groups: np.ndarray, sizes: np.ndarray, target: Target, count: int, seed: int
) -> list[np.ndarray]:
    """Groups by their rarest class, or by band of their mean, largest first within each."""
    if target.classes:
        rarity = np.argsort(np.argsort(np.bincount(target.values), kind="stable"))
        stratum = np.full(len(sizes), len(rarity))
        np.minimum.at(stratum, groups, rarity[target.values])
    else:
        ranks = np.argsort(np.argsort(np.bincount(groups, target.values) / sizes, kind="stable"))
        stratum = ranks * min(10, len(sizes) // count) // len(sizes)
    # Files are often periodic, so dealing in file order would put one template in each fold.
    order = np.lexsort((np.random.default_rng(seed).permutation(len(sizes)), -sizes, stratum))
    return np.split(order, np.flatnonzero(np.diff(stratum[order])) + 1)
