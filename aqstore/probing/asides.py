"""Further designs for a target, whose scores become fields of its records."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from aqstore.console import log
from aqstore.errors import AqstoreError
from aqstore.probing.designs import Design, Scheme, design
from aqstore.probing.folds import assign_folds
from aqstore.probing.frames import Record
from aqstore.probing.notes import Note
from aqstore.probing.row_sets import RowSet, levels
from aqstore.probing.splits import Split
from aqstore.probing.targets import Target, known_values

GROUPED, TRANSFER = "grouped", "transfer"


def with_groups(split: Split, own: Design, scheme: Scheme) -> Iterator[Design]:
    """What --ignore-groups departs from."""
    plain = replace(scheme, ignore_groups=False, by=None, permutations=0)
    if plain.links(own.train.store):
        with suppress(AqstoreError):  # too few groups, which may be why they are ignored
            yield replace(design(split, own.target.name, plain), aside=(GROUPED,))


def transfers(own: Design, column: str, scheme: Scheme) -> Iterator[Design]:
    """For each value of a column: its rows train, and each other value's rows are a test set."""
    by_value = levels(known_values(own.train.store.rows, column))
    for value in by_value:
        try:
            yield _transfer(own, value, by_value, scheme)
        except AqstoreError as error:
            log.info(f"No probe of {own.target.name} is trained on {column}={value}: {error}")


def _transfer(own: Design, value: str, by_value: dict[str, np.ndarray], scheme: Scheme) -> Design:
    whole, name = own.train, own.target.name
    labels, training = known_values(whole.store.rows, name), by_value[value]
    target = Target.of(labels.iloc[training], own.target.task)
    groups = pd.factorize(whole.groups[training], sort=True)[0]
    folds = assign_folds(groups, target, scheme.folds, scheme.links(whole.store), scheme.seed)
    fold_of_group = np.full(whole.groups.max() + 1, -1)
    fold_of_group[whole.groups[training]] = folds.of_row

    def rows(label: str | None, places: np.ndarray) -> RowSet:
        store, groups = whole.store.at(whole.store.positions[places]), whole.groups[places]
        truth = target.encode(labels.iloc[places], str(label))
        pooled = label is not None or folds.pooled
        return RowSet(label, store, target.task, truth, groups, fold_of_group[groups], pooled)

    tests = []
    for other, places in by_value.items():
        if other != value:
            with suppress(AqstoreError):  # it has a class that these training rows lack
                tests.append(rows(other, places))
    return Design(target, own.group, folds, rows(None, training), tests, aside=(TRANSFER, value))


def add_aside(aside: tuple[str, ...], theirs: Note, records: list[Record]) -> None:
    """Put an aside's scores into the target's own records of the same cell."""
    for record in records:
        alike = [other for other in theirs.records if other["metric"] == record["metric"]]
        scores = {other["test"]: other["value"] for other in alike}
        if aside == (GROUPED,):
            record[GROUPED] = scores[record["test"]]
        else:
            scores.pop(None, None)
            record.setdefault(TRANSFER, {})[aside[1]] = {aside[1]: alike[0]["cv_value"]} | scores
