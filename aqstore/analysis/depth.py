"""How a score, and what a probe predicts, change from layer to layer."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from aqstore.analysis.statistics import Undefined

CLEAR_GAIN = 2  # standard errors


def trend(scores: pd.Series) -> dict[str, Any]:
    """Kendall's τ between the layers, which are the index, and their scores."""
    if len(scores := scores.dropna()) < 3:
        raise Undefined("it needs three layers or more")
    if scores.nunique() < 2:
        raise Undefined("every layer has the same score")
    tau, p = stats.kendalltau(scores.index, scores)
    return {"value": tau, "p": p, "n": len(scores)}


def first_component_share(by_layer: pd.DataFrame) -> float:
    """The variance share of PC1 of a (word, layer) matrix, with each layer centred."""
    if min(by_layer.shape) < 2:
        raise Undefined("it needs two layers or more")
    variances = np.linalg.svd(by_layer - by_layer.mean(), compute_uv=False) ** 2
    if not variances.any():
        raise Undefined("the predictions do not vary")
    return float(variances[0] / variances.sum())


def largest_jump(scores: pd.Series, losses: pd.DataFrame) -> dict[str, Any]:
    """The largest gain between adjacent layers: its `ratio` to the mean gain, its `share` of the
    total, and the `layer` that it leads to. `losses` is (group, layer)."""
    if len(scores) < 3 or (np.diff(scores.index) != 1).any() or scores.hasnans:
        raise Undefined("it needs the scores of three or more consecutive layers")
    total, gains = scores.iloc[-1] - scores.iloc[0], scores.diff().dropna()
    saved = losses[scores.index[0]] - losses[scores.index[-1]]
    if not (total > 0 and saved.mean() > CLEAR_GAIN * saved.sem()):
        raise Undefined(f"the total gain, {total:.3f}, is not clearly positive")
    share = gains.max() / total
    return {"ratio": share * len(gains), "share": share, "layer": gains.idxmax(), "total": total}
