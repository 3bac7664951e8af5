"""H5 on planted word predictions."""

import numpy as np
import pandas as pd
import pytest
from planted import EVEN, UNEVEN, graded

from aqstore.analysis import asymmetry
from aqstore.analysis.asymmetry import Words
from aqstore.analysis.statistics import Undefined


def words(seed, spans, bend=0.0, each=40):
    """A line with noise. With `bend`, the upper half is that much flatter."""
    random = np.random.default_rng(seed)
    scores, tiers = graded(random, spans, each)
    line = 0.7 * (scores - bend * (scores - 0.55).clip(0))
    return Words.of(line + 0.12 * random.normal(size=len(scores)), scores, tiers)


def outcome(own, **options):
    return asymmetry.against_null(*asymmetry.ratio_and_null(own, **options))


@pytest.mark.parametrize("decimals", [0, 9], ids=["ties", "none"])
def test_the_ratio_is_its_definition_with_unequal_tiers(decimals):
    random = np.random.default_rng(0)
    tiers = pd.Series(random.integers(5, size=90))
    values = (tiers + 2 * random.normal(size=90)).round(decimals)

    def delta(a, b):
        return abs(
            np.sign(np.subtract.outer(*(values[tiers == t].to_numpy() for t in (a, b)))).mean()
        )

    expected = (delta(0, 1) + delta(0, 2) + delta(1, 2)) / (delta(2, 3) + delta(2, 4) + delta(3, 4))
    assert outcome(Words.of(values, tiers / 4, tiers))["ratio"] == pytest.approx(expected)


@pytest.mark.parametrize("spans", [EVEN, UNEVEN])
def test_a_planted_asymmetry_is_found(spans):
    own = words(0, spans, bend=0.8)
    found, (low, high) = outcome(own), asymmetry.relative_interval(own)
    assert found["p"] < 0.01
    assert 1 < low < found["relative"] < high
    assert outcome(own, equalise=True)["p"] < 0.01


@pytest.mark.parametrize("equalise", [False, True])
@pytest.mark.parametrize(("spans", "usual"), [(EVEN, 1), (UNEVEN, 1.25)])
def test_symmetric_predictions_pass_one_time_in_twenty(spans, usual, equalise, monkeypatch):
    monkeypatch.setattr(asymmetry, "DRAWS", 99)
    found = pd.DataFrame(outcome(words(s, spans, each=20), equalise=equalise) for s in range(300))
    assert found["ratio"].median() == pytest.approx(usual, abs=0.06)
    assert found["relative"].median() == pytest.approx(1, abs=0.03)
    assert 0.02 <= (found["p"] <= 0.05).mean() <= 0.08


def test_the_interval_usually_holds_one_without_an_asymmetry(monkeypatch):
    monkeypatch.setattr(asymmetry, "RESAMPLES", 80)
    intervals = np.array(
        [asymmetry.relative_interval(words(s, UNEVEN, each=12)) for s in range(40)]
    )
    assert ((intervals[:, 0] < 1) & (intervals[:, 1] > 1)).mean() >= 0.85
    assert np.median(intervals[:, 1] / intervals[:, 0]) < 2.5


def test_equal_spreads_remove_an_asymmetry_that_only_spread_made():
    random = np.random.default_rng(0)
    scores, tiers = graded(random, EVEN, 200)
    own = Words.of(scores + 0.08 * (tiers + 0.5) * random.normal(size=1000), scores, tiers)
    even = pd.Series(asymmetry.equalised(own.predictions[None], own)[0]).groupby(tiers)
    assert even.std().to_numpy() == pytest.approx(even.std()[0])
    assert even.mean().to_numpy() == pytest.approx(own.predictions.reshape(5, -1).mean(axis=1))
    assert outcome(own)["ratio"] > 1.5
    assert outcome(own, equalise=True)["ratio"] == pytest.approx(1, abs=0.15)


def test_the_ratio_needs_five_tiers_that_differ():
    scores, tiers = graded(np.random.default_rng(0))
    with pytest.raises(Undefined, match="5 consecutive tiers"):
        Words.of(scores, scores, tiers.clip(0, 3))
    with pytest.raises(Undefined, match="do not separate"):
        outcome(Words.of(0 * scores, scores, tiers))


def test_the_top_share_counts_only_excess():
    observed, nulls = np.array([2, 3, 1.5, 1.5, 1.5, 1.25, 1.25, 0.1]), np.ones((9, 8))
    nulls[0] = 1.5
    assert asymmetry.top_share(observed, nulls)["value"] == pytest.approx(4.5 / 5)
