"""Traits of the prompts that a probe can read in place of the target."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import chdtrc, kolmogorov

from aqstore.probing.controls import baselines, surface
from aqstore.probing.designs import Design
from aqstore.probing.metrics import METRICS

MOST_COUNTS, MOST_TOKENS = 16, 256  # kinds of each; rarer ones are lumped
# For each task: the metric that tells, its value at chance, and the least that is worth a word.
TELLING = {
    "regress": (METRICS["regress"][0], 0.0, 0.02),
    "classify": (METRICS["classify"][2], 0.5, 0.55),
}
LEAST_SHIFT, SIGNIFICANT = 0.2, 0.001  # in shares of the rows; p


def shortcuts(design: Design) -> Iterator[str]:
    """Says where token count or last token predicts the target, or differs in a test set."""
    train, name = design.train, design.target.name
    if (traits := surface.token_traits(train.store)) is None:
        return
    counts, last = traits["token_count"], traits["last_token"]
    kinds = {
        "Token count": _quantiles(counts),
        "The last token": pd.Index(last.value_counts().index[:MOST_TOKENS]).get_indexer(last) + 1,
    }
    metric, chance, least = TELLING[design.target.task]
    for trait, kind in kinds.items():
        predicted = baselines.by_kind(design, train, kind, kind)
        value = train.score(metric, predicted).value
        if value is not None and value >= least:
            low, _ = train.draws.interval(value, train.contested(metric, predicted))
            if low is not None and low > chance:
                yield (
                    f"{trait} alone predicts {name} ({metric.heading} {value:.3f}), so part of "
                    "the probe's score may come from that."
                )
    for test in design.tests:
        if (theirs := surface.token_traits(test.store)) is not None:
            for shift in _shifts(traits, theirs):
                yield (
                    f"The test set {test.name} differs from the training rows in {shift}. That "
                    "alone can move a score."
                )


def _quantiles(counts: pd.Series) -> np.ndarray:
    edges = np.unique(counts)
    if len(edges) > MOST_COUNTS:
        edges = np.unique(np.quantile(counts, np.linspace(0, 1, MOST_COUNTS)))
    return np.searchsorted(edges, counts)


def _shifts(ours: pd.DataFrame, theirs: pd.DataFrame) -> Iterator[str]:
    rows = len(ours) * len(theirs) / (len(ours) + len(theirs))

    def shares(trait: str) -> pd.DataFrame:
        both = [traits[trait].value_counts(normalize=True) for traits in (theirs, ours)]
        return pd.concat(both, axis=1, keys=["test", "train"]).fillna(0).sort_index()

    gap = shares("token_count").cumsum().diff(axis=1)["train"].abs().max()
    if gap >= LEAST_SHIFT and kolmogorov(gap * rows**0.5) < SIGNIFICANT:
        means = [traits["token_count"].mean() for traits in (theirs, ours)]
        yield "token count: {:.1f} on average, against {:.1f}".format(*means)

    tokens = shares("last_token")
    widest = tokens.iloc[int(np.argmax((tokens["test"] - tokens["train"]).abs()))]
    token, (test, train) = widest.name, widest
    share = (test * len(theirs) + train * len(ours)) / (len(theirs) + len(ours))
    if abs(test - train) >= LEAST_SHIFT and (
        chdtrc(1, rows * (test - train) ** 2 / (share * (1 - share))) < SIGNIFICANT
    ):
        yield f"the last token: {test:.0%} of its rows end in {token!r}, against {train:.0%}"
