"""What a test set has in common with the training rows."""

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from aqstore.probing.controls import surface
from aqstore.probing.folds import Folds
from aqstore.probing.narrowing import hashes, text_keys
from aqstore.probing.targets import known_values
from aqstore.store.reader import Store
from aqstore.store.selection import column
from aqstore.store.templates import WORD, WORD_ID
from aqstore.store.tokens import TokenStore


def same_store(train: Store, test: Store) -> bool:
    return train.manifest is test.manifest or train.manifest.digest == test.manifest.digest


def seen_in(train: Store, test: Store) -> np.ndarray:
    """Which test rows are training rows, or have a training row's text."""
    seen = np.isin(test.positions, train.positions) & same_store(train, test)
    ours, theirs = text_keys(train), text_keys(test)
    if ours is not None and theirs is not None:
        seen |= theirs.isin(ours.dropna()).to_numpy(bool)
    return seen


def shared_key(key: str, train: Store, test: Store, named: bool) -> str | None:
    """The column that tells `key`'s groups in both stores: ids that each made itself do not."""
    if same_store(train, test):
        return key
    both = set(train.manifest.columns) & set(test.manifest.columns)
    if key == WORD_ID and WORD in both:
        return WORD
    return key if key in both and (named or not is_numeric_dtype(column(train.rows, key))) else None


def fold_holding_out(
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


def fold_of_original(test: Store, train: Store, folds: Folds) -> np.ndarray:
    """For each test row, the fold of the training row that it repeats in another case, or −1."""
    if isinstance(train, TokenStore) or not (
        train.manifest.text_column and test.manifest.text_column
    ):
        return np.full(len(test), -1)
    ours, theirs = (
        np.concatenate(
            [hashes(t.upper().casefold() for t in some) for some in surface.texts(store)]
        )
        for store in (train, test)
    )
    fold_of_text = pd.Series(folds.of_row, ours)[ours != 0].groupby(level=0).first()
    return fold_of_text.reindex(theirs, fill_value=-1).to_numpy()
