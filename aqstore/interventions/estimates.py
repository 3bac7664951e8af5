"""Intervals over groups, and the columns that set an effect beside its random controls."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from aqstore.analysis.statistics import p_value
from aqstore.errors import AqstoreError
from aqstore.probing.controls.bootstrap import FEWEST_GROUPS, LEVEL

DRAWS, MOST_DRAWS = 20, 10_000  # of random controls. Twenty is the fewest that allow p < 0.05
FEWEST_OF_A_GROUP = 10  # rows, in a sample


def sampled(groups: np.ndarray, limit: int) -> np.ndarray:
    """Ascending positions of at most `limit` rows: whole groups, unless those are few and large."""
    if not isinstance(limit, int | np.integer) or limit < 1:
        raise AqstoreError(f"--limit takes a number, 1 or more, and not {limit!r}.")
    if len(groups) <= limit:
        return np.arange(len(groups))
    random, (codes, distinct) = np.random.default_rng(0), pd.factorize(groups)
    rank = pd.Series(random.permutation(len(distinct))[codes]).sample(frac=1, random_state=0)
    kept = rank.groupby(rank).head(max(FEWEST_OF_A_GROUP, -(-limit // len(distinct))))
    return np.sort(kept.sort_values(kind="stable").index[:limit])


def ratios(above: np.ndarray, below: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Σ above ÷ Σ below for each column of `above` (group, column), with Fieller's interval.

    The interval holds each r for which a t-test finds the groups' above − r × below near zero.
    It is NaN where the groups are too few, or `below` may itself be zero.
    """
    count, top, bottom = len(below), above.mean(axis=0, dtype=float), below.mean()
    with np.errstate(divide="ignore", invalid="ignore"):
        value = top / (bottom or np.nan)
        if count < FEWEST_GROUPS:
            return value, value * np.nan, value * np.nan
        reach = stdtrit(count - 1, (1 + LEVEL) / 2) ** 2 / (count * (count - 1))
        # About the value itself, so that no digits cancel where all groups agree.
        left, spread = above - below[:, None] * value, below - bottom
        square = bottom**2 - reach * (spread @ spread)
        square, cross = square if square > 0 else np.nan, reach * (spread @ left)
        half = np.sqrt(cross**2 + square * reach * np.einsum("gc,gc->c", left, left))
        return value, value - (cross + half) / square, value - (cross - half) / square


def control(drawn: np.ndarray) -> dict[str, Any]:
    """The mean of the controls' effects, and the range that holds 95% of them."""
    known = drawn[np.isfinite(drawn)]
    found = (known.mean(), *np.quantile(known, [0.025, 0.975])) if len(known) else (np.nan,) * 3
    return dict(zip(("control", "control_low", "control_high"), found, strict=True))


def rarity(change: float, drawn: np.ndarray) -> float:
    """The p-value of a change among the controls', whatever their signs."""
    return p_value(abs(change), np.abs(drawn)) if len(drawn) and np.isfinite(change) else np.nan
