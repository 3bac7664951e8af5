"""Single prompts: how wrong a probe is on each, and what moves its prediction.

`outputs` are a number for each row, or a probability for each row and class. `truth` is a number,
or a position among the classes.
"""

import numpy as np
import pandas as pd

from aqstore.analysis.statistics import Undefined


def errors(outputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The absolute error, or the probability given to the wrong classes."""
    if outputs.ndim == 1:
        return np.abs(outputs - truth)
    return 1 - outputs[np.arange(len(truth)), truth]


def losses(outputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """What R² or accuracy counts against each row."""
    return (outputs - truth) ** 2 if outputs.ndim == 1 else 1.0 * (outputs.argmax(axis=1) != truth)


def followed(outputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The prediction, the positive class's probability, or among more classes the true one's."""
    if outputs.ndim == 1:
        return outputs
    return outputs[:, 1] if outputs.shape[1] == 2 else 1 - errors(outputs, truth)


def movement(by_layer: pd.DataFrame) -> pd.DataFrame:
    """Of a (row, layer) matrix: each row's `range`, its largest `step` and that step's layer."""
    if by_layer.shape[1] < 2:
        raise Undefined("it needs two layers or more")
    steps = by_layer.diff(axis=1).iloc[:, 1:].abs()
    return pd.DataFrame(
        {
            "range": by_layer.max(axis=1) - by_layer.min(axis=1),
            "step": steps.max(axis=1),
            "step_layer": steps.idxmax(axis=1),
        }
    )


def twin_gaps(outputs: np.ndarray, truth: np.ndarray, pairs: pd.Series) -> pd.DataFrame:
    """Each row's `twin`, as a label of `pairs`' index, and a `twin_gap` that is positive where
    the probe orders the two rightly. Twins are the two rows of a pair, with different targets."""
    members = pd.Series(np.arange(len(pairs)), pairs.index).groupby(pairs)
    own = np.flatnonzero(members.transform("size") == 2)
    twin = members.transform("sum").iloc[own].to_numpy(int) - own
    own, twin = (places[truth[own] != truth[twin]] for places in (own, twin))
    if not len(own):
        raise Undefined("no pair has just two rows with different values of the target")
    if outputs.ndim == 1:
        gaps = (outputs[own] - outputs[twin]) * np.sign(truth[own] - truth[twin])
    else:
        gaps = outputs[own, truth[own]] - outputs[twin, truth[own]]
    twins = pd.array(pairs.index[twin], "Int64")
    return pd.DataFrame({"twin": twins, "twin_gap": gaps}, pairs.index[own])
