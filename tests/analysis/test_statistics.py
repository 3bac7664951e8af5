"""Each statistic against SciPy, scikit-learn or its definition written out."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression
from sklearn.metrics.pairwise import cosine_similarity

from aqstore.analysis import depth, geometry, prompts, statistics, surface
from aqstore.analysis.statistics import Undefined


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_correlation_is_scipys_with_ties_and_gaps(random):
    x = pd.Series(random.integers(4, size=80), dtype=float)
    y = x + 3 * random.normal(size=80)
    x[[3, 9]] = np.nan
    expected = stats.spearmanr(x, y, nan_policy="omit")
    found = statistics.correlation(x, y)
    assert found == pytest.approx({"value": expected.statistic, "p": expected.pvalue, "n": 78})
    with pytest.raises(Undefined, match="does not vary"):
        statistics.correlation(0 * y, y)


def test_controlling_for_tier_removes_what_tier_explains(random):
    tiers = pd.Series(random.integers(5, size=400))
    x, y = (abs(tiers - 2) + 0.5 * random.normal(size=400) for _ in range(2))
    dummies = pd.get_dummies(tiers)
    left = [r - LinearRegression().fit(dummies, r).predict(dummies) for r in (x.rank(), y.rank())]
    found = statistics.correlation(x, y, tiers)["value"]
    assert found == pytest.approx(stats.pearsonr(*left).statistic)
    assert abs(found) < 0.1 < 0.5 < statistics.correlation(x, y)["value"]


def test_eta_squared_follows_from_the_anova(random):
    levels = pd.Series(random.integers(6, size=90))
    values = levels + 2 * random.normal(size=90)
    f = stats.f_oneway(*(own for _, own in values.groupby(levels))).statistic
    assert statistics.eta_squared(values, levels) == pytest.approx(5 * f / (5 * f + 84))


def test_cliffs_delta_follows_from_mann_whitney(random):
    tiers = pd.Series(random.integers(4, size=70))
    values = (tiers + random.normal(size=70)).round()
    table = statistics.tier_deltas(values, tiers)
    assert len(table) == 6
    for low, high, delta, large in table.itertuples(index=False):
        a, b = values[tiers == low], values[tiers == high]
        assert delta == pytest.approx(2 * stats.mannwhitneyu(b, a).statistic / len(a) / len(b) - 1)
        assert large == (delta >= 0.474)


def test_the_first_components_share_is_scikit_learns(random):
    matrix = pd.DataFrame(random.normal(size=(40, 1)) + random.normal(size=(40, 5)) + range(5))
    expected = PCA().fit(matrix).explained_variance_ratio_[0]
    assert depth.first_component_share(matrix) == pytest.approx(expected)


def test_a_jump_needs_consecutive_layers_and_a_clear_gain(random):
    scores = pd.Series([0.1, 0.2, 0.7, 0.6, 0.9])
    losses = pd.DataFrame(1 - scores.to_numpy() + 0.1 * random.normal(size=(50, 5)))
    expected = {"ratio": 0.5 / (0.8 / 4), "share": 0.5 / 0.8, "layer": 2, "total": 0.8}
    assert depth.largest_jump(scores, losses) == pytest.approx(expected)
    with pytest.raises(Undefined, match="consecutive"):
        depth.largest_jump(scores.drop(1), losses)
    noise = random.normal(size=(50, 5))
    noise += [0.01, 0, 0, 0, 0] - noise.mean(axis=0)
    with pytest.raises(Undefined, match="not clearly positive"):
        depth.largest_jump(pd.Series([0.5, 0.4, 0.6, 0.5, 0.51]), pd.DataFrame(noise))


def test_rounding_does_not_hide_equal_vectors_nor_an_offset_different_ones(random):
    def share(vectors, truth):
        return geometry.confused_share(geometry.equal_pairs(vectors, np.arange(len(truth))), truth)

    kinds, truth = np.arange(200) % 5, random.normal(size=200)
    few = random.normal(size=(5, 64))[kinds] * (1 + 1e-6 * random.normal(size=(200, 64)))
    assert (share(few, truth), share(few, kinds)) == (1, 0)
    assert share(random.normal(size=(200, 64)) + 1e4 * (np.arange(64) == 3), truth) == 0


def test_twins_are_pairs_of_two_with_different_labels():
    pairs = pd.Series(["a", "b", "a", "b", "c", "c", "d", None], index=range(10, 18))
    positive = np.array([0.9, 0.6, 0.2, 0.5, 0.1, 0.2, 0.3, 0.4])
    truth = np.array([1, 0, 0, 1, 1, 1, 0, 1])
    for outputs in (np.column_stack([1 - positive, positive]), positive):
        found = prompts.twin_gaps(outputs, truth, pairs)
        assert found["twin"].to_dict() == {10: 12, 11: 13, 12: 10, 13: 11}
        assert found["twin_gap"].tolist() == pytest.approx([0.7, -0.1, 0.7, -0.1])


def test_contexts_are_of_whole_words_and_phrases():
    texts = ["A GOOD day, and goodness.", "so first-rate it was", "first of all, good"]
    assert surface.contexts(["good", "first-rate", "absent"], texts) == {
        "good": [["a", "day", "and", "goodness"], ["first", "of", "all"]],
        "first-rate": [["so", "it", "was"]],
    }


def test_a_long_corpus_is_sampled_evenly():
    (kept,) = surface.contexts(["good"], (f"good {n}" for n in range(5000))).values()
    assert len(kept) == surface.MOST_CONTEXTS
    assert stats.kstest([int(n) / 5000 for (n,) in kept], "uniform").pvalue > 0.01


def test_constraint_is_the_mean_cosine_of_all_pairs(random):
    vocabulary = [f"t{n}" for n in range(30)]
    by_word = {w: random.choice(vocabulary[:k], (6, 5)).tolist() for w, k in (("a", 4), ("b", 30))}
    texts = [" ".join(context) for own in by_word.values() for context in own]
    cosines, above = (
        cosine_similarity(TfidfVectorizer().fit_transform(texts)),
        np.triu_indices(6, 1),
    )
    expected = {"a": cosines[:6, :6][above].mean(), "b": cosines[6:, 6:][above].mean()}
    found = surface.constraint(by_word | {"rare": [["t1"]], "alone": [[], []]})
    assert found.to_dict() == pytest.approx(expected)


def test_a_frequency_is_in_its_words_language():
    english, french = surface.frequencies(pd.Series(["mauvais"] * 2), pd.Series(["en", "fr"]))
    assert french > 5 > 3 > english
    with pytest.raises(Undefined, match="codes that wordfreq knows"):
        surface.frequencies(pd.Series(["x"]), pd.Series(["my own language"]))


def test_a_forest_finds_a_planted_cause_and_not_noise(random):
    features = pd.DataFrame(random.normal(size=(150, 3)))
    assert surface.forest_r2(features, abs(features[0])) > 0.7
    assert surface.forest_r2(features, pd.Series(random.normal(size=150))) < 0.05
