"""Which rows of a data set pair up: by `pair_id`, or as two words in one template."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from aqstore.console import log
from aqstore.errors import AqstoreError, listing
from aqstore.interventions.stored_probe import StoredProbe
from aqstore.store.selection import Where, column, conditions, satisfying

SIDES = ("clean", "corrupted")
Length = Callable[[str], int]  # a word's tokens


def usual_sides(rows: pd.DataFrame, probe: StoredProbe | None) -> tuple[Where, Where]:
    """The highest label or tier against the lowest, or else a probe's last class and its first."""
    usual = ("label", "tier") if "pair_id" in rows else ("tier", "label")
    name = next((name for name in usual if name in rows), None)
    if name and (cells := column(rows, name)).dtype.kind in "biuf":
        return f"{name}={cells.max()}", f"{name}={cells.min()}"
    if probe and (classes := probe.sample.classes) and (target := probe.sample.target) in rows:
        return {target: classes[-1]}, {target: classes[0]}
    raise AqstoreError(
        "Give a file with the columns clean and corrupted, or say which rows are which, as in "
        f"--clean label=1 --corrupted label=0. The columns are {listing(rows.columns)}."
    )


def matched(rows: pd.DataFrame, clean: Where, corrupted: Where, length: Length) -> pd.DataFrame:
    """Each pair's `clean` and `corrupted` position among the rows, and its `group`."""
    masks = [satisfying(rows, conditions(side)) for side in (clean, corrupted)]
    if (masks[0] & masks[1]).any():
        raise AqstoreError("Some rows meet both --clean and --corrupted. Make them differ.")
    rows = rows.reset_index(drop=True)
    if "pair_id" in rows:
        keys = [rows.loc[mask, ["pair_id"]].dropna().set_axis(["group"], axis=1) for mask in masks]
    elif {"word", "template_id"} <= {*rows}:
        keys = _by_word(rows, masks, length)
    else:
        raise AqstoreError(
            "Nothing pairs these rows. Add a pair_id column, give a lexicon with --templates, or "
            "give a file with the columns clean and corrupted."
        )
    for side, own in zip(SIDES, keys, strict=True):
        if len(again := rows.iloc[own.index[own.duplicated()]].filter(["pair_id", "word"])):
            raise AqstoreError(
                f"{again.columns[0]} {listing(again.iloc[:, 0].unique())} has more than one {side} "
                f"row. Narrow --{side}."
            )
    first, second = (own.reset_index(names=side) for side, own in zip(SIDES, keys, strict=True))
    if (pairs := first.merge(second)).empty:
        raise AqstoreError("No clean row has a corrupted twin. Check --clean and --corrupted.")
    if left := sum(map(np.count_nonzero, masks)) - 2 * len(pairs):
        log.info(f"Left out {left:,} rows that have no twin.")
    return pairs[[*SIDES, "group"]]


def _by_word(rows: pd.DataFrame, masks: list[np.ndarray], length: Length) -> list[pd.DataFrame]:
    """No word is used twice, so that pairs of words are independent."""
    rows = rows.reindex(columns=["language", "word", "template_id"]).dropna(subset="word")
    rows["language"] = rows["language"].astype("string").fillna("")
    sides = [rows[mask[rows.index]] for mask in masks]
    groups: list[dict[tuple, int]] = [{}, {}]
    for language in rows["language"].unique():
        words = (own["word"][own["language"] == language].unique() for own in sides)
        for pair in _alike(*({word: length(str(word)) for word in own} for own in words)):
            for numbers, word in zip(groups, pair, strict=True):
                numbers[language, word] = len(numbers)
    keys = []
    for own, numbers in zip(sides, groups, strict=True):
        group = [numbers.get(key, -1) for key in zip(own["language"], own["word"], strict=True)]
        keys.append(own[["template_id"]].assign(group=group).query("group >= 0"))
    return keys


def _alike(first: dict[str, int], second: dict[str, int]) -> list[tuple[str, str]]:
    """Words of equal length as far as they go, and then the rest by length."""
    pairs: list[tuple[str, str]] = []
    for size in sorted({*first.values()}):
        equal = ([word for word in own if own[word] == size] for own in (first, second))
        pairs += zip(*equal, strict=False)
    rest = (
        sorted(own.keys() - {pair[side] for pair in pairs}, key=lambda word: (own[word], word))
        for side, own in enumerate((first, second))
    )
    return [*pairs, *zip(*rest, strict=False)]
