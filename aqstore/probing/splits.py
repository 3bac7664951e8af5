"""Which rows train and which test."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from aqstore.console import log
from aqstore.errors import AqstoreError, listing
from aqstore.store.reader import Store, open_store
from aqstore.store.selection import Where, conditions, satisfying

SPLIT = "split"
TRAINING_NAMES = ("train", "training")
TEST_NAMES = ("test", "testing", "eval", "holdout")

Test = str | PathLike[str] | Mapping[str, object]


@dataclass(frozen=True)
class Split:
    train: Store
    tests: dict[str, Store]


def split_rows(
    store: Store, where: Where | None, train: Where | None, tests: Sequence[Test]
) -> Split:
    """Apply --where, --train and --test, and honour a `split` column that they leave unnamed."""
    rows = store.rows
    kept = satisfying(rows, conditions(where))
    training = kept & satisfying(rows, conditions(train))
    chosen: dict[str, Store] = {}
    for test in tests:
        if isinstance(test, Mapping) or (isinstance(test, str) and _is_condition(test)):
            mask = kept & satisfying(rows, conditions(test))
            training &= ~mask | bool(train)
            name = " ".join(map(str, conditions(test)))
            chosen[name] = store.filter(mask)
        else:
            other = open_store(test)
            shared = [c for c in conditions(where) if c.column in other.manifest.columns]
            name = other.path.name + "'" * sum(key.startswith(other.path.name) for key in chosen)
            chosen[name] = other.filter(satisfying(other.rows, shared))

    if SPLIT in rows:
        own_training, own_tests = _own_split(rows[SPLIT], kept, SPLIT in _columns(where))
        if SPLIT not in _columns(train):
            training &= own_training
        if not tests:
            held = {name: mask & ~training for name, mask in own_tests.items()}
            chosen = {name: store.filter(mask) for name, mask in held.items() if mask.any()}
    if not training.any():
        raise AqstoreError(
            "No training rows are left. Check --where, --train and --test, and note that test "
            "rows of a `split` column never train unless --train names them."
        )
    return Split(store.filter(training), chosen)


def _is_condition(test: str) -> bool:
    return "=" in test and not Path(test).is_dir()


def _columns(where: Where | None) -> set[str]:
    return {condition.column for condition in conditions(where)}


def _own_split(
    cells: pd.Series, kept: np.ndarray, named: bool
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The rows that a `split` column lets train, and its other parts by name."""
    codes, parts = pd.factorize(cells)
    # Naming the column in --where picks the parts; other conditions cannot make test rows train.
    present = [code for code in np.unique(codes[kept] if named else codes) if code >= 0]
    # Hub data sets have such names as train_sft and validation_matched.
    kinds = {
        code: str(parts[code]).strip().lower().replace("-", "_").split("_")[0] for code in present
    }
    training = [code for code in present if kinds[code] in TRAINING_NAMES]
    training = training or [code for code in present if kinds[code] not in TEST_NAMES]
    held = sorted(set(present) - set(training), key=lambda code: kinds[code] != "test")
    if not training or not held:
        if len(present) > 1:
            log.info("The `split` column (%s) names no test rows.", listing(parts[present]))
        return np.ones(len(cells), bool), {}
    if unassigned := (kept & (codes < 0)).sum():
        log.info("Left out %s rows with no `split`.", f"{unassigned:,}")
    return np.isin(codes, training), {f"{SPLIT}={parts[c]}": kept & (codes == c) for c in held}
