"""Are the low tiers easier to tell apart than the high ones? Arrays are (draw, word)."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from aqstore.analysis.statistics import Undefined, p_value

TIERS = 5
LOW_PAIRS, HIGH_PAIRS = ((0, 1), (0, 2), (1, 2)), ((2, 3), (2, 4), (3, 4))
DRAWS = 1000
RESAMPLES, DRAWS_PER_RESAMPLE = 400, 21
TOP_HEADS = 5
BATCH_VALUES = 2**17


@dataclass(frozen=True)
class Words:
    """Each word's prediction, true score and tier, in order of tier."""

    predictions: np.ndarray
    scores: np.ndarray
    tiers: np.ndarray

    @classmethod
    def of(cls, predictions: pd.Series, scores: pd.Series, tiers: pd.Series) -> "Words":
        tiers = tiers.astype(float) - tiers.astype(float).min()  # they may count from 1
        sizes = tiers.value_counts()
        if set(sizes.index) != set(range(TIERS)) or sizes.min() < 2:
            raise Undefined(f"it needs {TIERS} consecutive tiers, each with two words or more")
        if (np.diff(scores.groupby(tiers).mean()) < 0).all():
            raise Undefined("the tiers fall as the target rises, so their low end is not its own")
        order = tiers.dropna().sort_values(kind="stable").index
        return cls(
            predictions[order].to_numpy(float),
            scores[order].to_numpy(float),
            tiers[order].to_numpy(np.int8),
        )

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.tiers)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes


def ratios(values: np.ndarray, words: Words) -> np.ndarray:
    """Mean |δ| over the low pairs of tiers ÷ that over the high pairs, for each draw."""
    order = np.argsort(values)
    tiers, ranked = words.tiers[order], np.take_along_axis(values, order, axis=1)
    pairs = {(a, b): words.sizes[a] * words.sizes[b] for a, b in LOW_PAIRS + HIGH_PAIRS}
    excess = {pair: 2 * rising - pairs[pair] for pair, rising in _ordered_pairs(tiers).items()}
    if (tied := ((np.diff(ranked) == 0) & (np.diff(tiers) != 0)).any(axis=1)).any():
        # A stable sort puts the lower tier first among equals in both directions, so ties cancel.
        orders = (np.argsort(sign * values[tied], kind="stable") for sign in (1, -1))
        rising, falling = (_ordered_pairs(words.tiers[order]) for order in orders)
        for pair in pairs:
            excess[pair][tied] = rising[pair] - falling[pair]
    low, high = (
        sum(abs(excess[pair]) / pairs[pair] for pair in side) for side in (LOW_PAIRS, HIGH_PAIRS)
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(low) / high


def _ordered_pairs(tiers: np.ndarray) -> dict[tuple[int, int], np.ndarray]:
    """How often a word of tier a comes before one of tier b."""
    members = [tiers == tier for tier in range(TIERS)]
    before = [np.cumsum(own, axis=1, dtype=np.int32) for own in members[:-1]]
    return {(a, b): (before[a] * members[b]).sum(axis=1) for a, b in LOW_PAIRS + HIGH_PAIRS}


def equalised(values: np.ndarray, words: Words) -> np.ndarray:
    """Each tier stretched about its own mean, until all have the pooled spread."""

    def tier_means(cells: np.ndarray) -> np.ndarray:
        return (np.add.reduceat(cells, words.starts, axis=1) / words.sizes)[:, words.tiers]

    offsets = values - (means := tier_means(values))
    own, pooled = tier_means(offsets**2), np.mean(offsets**2, axis=1, keepdims=True)
    # A tier whose spread is only rounding has none to stretch.
    return means + offsets * np.sqrt(pooled / np.where(own > 1e-20 * pooled, own, np.inf))


def _symmetric(
    values: np.ndarray, scores: np.ndarray, draws: int, random: np.random.Generator
) -> np.ndarray:
    """So many draws for each given one: its straight line on the scores, plus its residuals in
    another order."""
    centred = scores - scores.mean(axis=1, keepdims=True)
    squares = (centred**2).sum(axis=1, keepdims=True).clip(1e-300)
    line = centred * (centred * values).sum(axis=1, keepdims=True) / squares
    return line.repeat(draws, axis=0) + random.permuted((values - line).repeat(draws, 0), axis=1)


def _batches(draws: int, values_each: int) -> Iterator[int]:
    step = max(1, BATCH_VALUES // values_each)
    return (min(step, draws - start) for start in range(0, draws, step))


def ratio_and_null(words: Words, equalise: bool = False) -> tuple[float, np.ndarray]:
    """Every call permutes alike, so the nulls of layers or heads keep their dependence."""

    def measure(values: np.ndarray) -> np.ndarray:
        return ratios(equalised(values, words) if equalise else values, words)

    observed, random = words.predictions[None], np.random.default_rng(0)
    if not np.isfinite(ratio := float(measure(observed)[0])):
        raise Undefined("the predictions do not separate the high tiers at all")
    null = [
        measure(_symmetric(observed, words.scores[None], draws, random))
        for draws in _batches(DRAWS, len(words.tiers))
    ]
    return ratio, np.concatenate(null)


def against_null(ratio: float, null: np.ndarray) -> dict[str, Any]:
    median = np.nanmedian(null)
    relative = ratio / median if median else np.nan
    return {"ratio": ratio, "null_median": median, "p": p_value(ratio, null), "relative": relative}


def resampled(words: Words) -> tuple[np.ndarray, np.ndarray]:
    """The ratio, and the ratio ÷ its null's median, when words are drawn again within their tiers.

    Each resample has its own null. Every call draws alike, so two probes' values pair up.
    """
    random, found, medians = np.random.default_rng(0), [], []
    starts, sizes = words.starts[words.tiers], words.sizes[words.tiers]
    for count in _batches(RESAMPLES, DRAWS_PER_RESAMPLE * len(sizes)):
        chosen = starts + random.integers(sizes, size=(count, len(sizes)))
        values = words.predictions[chosen]
        null = ratios(_symmetric(values, words.scores[chosen], DRAWS_PER_RESAMPLE, random), words)
        found.append(ratios(values, words))
        medians.append(np.median(null.reshape(count, -1), axis=1))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.concatenate(found), np.concatenate(found) / np.concatenate(medians)


def interval(resamples: np.ndarray) -> tuple[float, float]:
    low, high = np.nanquantile(resamples, [0.025, 0.975], method="nearest")
    return low, high


def relative_interval(words: Words) -> tuple[float, float]:
    """95%, for the ratio ÷ its null's median."""
    return interval(resampled(words)[1])


def top_share(observed: np.ndarray, nulls: np.ndarray) -> dict[str, Any]:
    """The five leading heads' share of all excess over the null's median. `nulls` is (draw, head).

    A head below its null has no excess, so that the share lies between 0 and 1.
    """
    if len(observed) <= TOP_HEADS:
        raise Undefined(f"it needs more than {TOP_HEADS} heads with a ratio")
    excess = np.sort((np.vstack([observed, nulls]) - np.nanmedian(nulls, axis=0)).clip(0), axis=1)
    if not excess[0].any():
        raise Undefined("no head's ratio exceeds its null")
    with np.errstate(invalid="ignore"):
        share, *null = excess[:, -TOP_HEADS:].sum(axis=1) / excess.sum(axis=1)
    return {"value": share, "null_median": np.nanmedian(null), "p": p_value(share, np.array(null))}
