"""Effect sizes that several analyses share."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from aqstore.probing.metrics import ranks

LARGE_DELTA = 0.474
SIGNIFICANT = 0.05


class Undefined(Exception):
    """A quantity has no value for this data. The message is its record's `reason`."""


def correlation(x: pd.Series, y: pd.Series, within: pd.Series | None = None) -> dict[str, Any]:
    """Spearman's ρ as `value`, with its `p` and the `n` pairs that have both values.

    With `within`, it is the partial correlation: ranks are centred in each of those levels.
    """
    levels = pd.Series(0, x.index) if within is None else within
    known = x.notna() & y.notna() & levels.notna()
    ranked = pd.DataFrame({"x": x[known], "y": y[known]}).astype(float).rank()
    centred = ranked - ranked.groupby(levels[known]).transform("mean")
    if (freedom := len(ranked) - levels[known].nunique() - 1) < 2:
        raise Undefined(f"{len(ranked)} values are too few")
    for name, cells in ((x.name, centred["x"]), (y.name, centred["y"])):
        if not cells.any():
            raise Undefined(f"`{name}` does not vary" + " within tiers" * (within is not None))
    rho = float(centred["x"].corr(centred["y"]))
    t = abs(rho) * np.sqrt(freedom / max(1 - rho**2, 1e-300))
    return {"value": rho, "p": 2 * stats.t.sf(t, freedom), "n": len(ranked)}


def eta_squared(values: pd.Series, levels: pd.Series) -> float:
    """The share of the variance that lies between levels."""
    values, levels = values[levels.notna()], levels.dropna()
    if not 1 < levels.nunique() < len(levels):
        raise Undefined(f"it needs several values of `{levels.name}`, with several rows each")
    if values.nunique() < 2:
        raise Undefined("the predictions do not vary")
    return float(np.var(values.groupby(levels).transform("mean")) / np.var(values))


def cliffs_delta(low: np.ndarray, high: np.ndarray) -> float:
    """P(high > low) − P(high < low)."""
    rank = ranks(np.concatenate([low, high]))[len(low) :].mean()
    return float(2 * (rank - (len(high) + 1) / 2) / len(low) - 1)


def tier_deltas(values: pd.Series, tiers: pd.Series) -> pd.DataFrame:
    """Cliff's `delta` for every `low` and `high` tier, and whether it is `large`."""
    by_tier = {tier: own.to_numpy() for tier, own in values.groupby(tiers)}
    pairs = [(a, b, cliffs_delta(by_tier[a], by_tier[b])) for a, b in combinations(by_tier, 2)]
    table = pd.DataFrame(pairs, columns=["low", "high", "delta"])
    return table.assign(large=table["delta"].abs() >= LARGE_DELTA)


def p_value(observed: float, null: np.ndarray) -> float:
    """(1 + b)/(1 + N), where b draws reach the observed value. Undefined draws count as such."""
    return float((1 + np.sum(~(null < observed - 1e-12))) / (1 + len(null)))
