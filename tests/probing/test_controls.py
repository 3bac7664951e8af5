"""Baselines, intervals, the headline and what a run says of them."""

import re

import numpy as np
import pandas as pd
import pytest
import tiny_models as tiny
from references import ALPHAS, ridge_search
from scipy.stats import spearmanr
from sklearn import metrics as sk
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import aqstore
from aqstore.probing.controls import baselines, bootstrap
from aqstore.probing.controls.bootstrap import Draws
from aqstore.probing.metrics import METRICS

RANDOM = np.random.default_rng(0)
ROWS = 200
GROUPS = np.arange(ROWS) // 2
WORDS = np.array([f"{'w' * (2 + n % 7)}{n}" for n in range(40)])
PICKS = [RANDOM.integers(0, 40, RANDOM.integers(4, 9)) for _ in range(ROWS)]
TEXTS = np.array([" ".join([*WORDS[picks], f"only{n}"]) for n, picks in enumerate(PICKS)])
FROM_WORDS = np.array([(picks < 12).sum() - 0.2 * len(picks) for picks in PICKS])
NOISE = RANDOM.normal(size=(ROWS, 6))
METRIC = {metric.name: metric for task in METRICS.values() for metric in task}


def record(results, metric):
    return next(own for own in results.records if own["metric"] == metric)


def lengths(texts):
    return [[len(text), len(text.split())] for text in texts]


@pytest.mark.parametrize("metric", ["r2", "auroc"])
def test_baselines_are_scikit_learns_on_the_same_folds(store_of, metric):
    y = FROM_WORDS if metric == "r2" else FROM_WORDS > 0.5
    results = aqstore.probe(
        store_of(NOISE, text=TEXTS, score=y, group=GROUPS),
        task=None if metric == "r2" else "classify",
    )

    def expected(*steps, c=1):
        model = make_pipeline(*steps, Ridge() if metric == "r2" else LogisticRegression(C=c))
        folds = {"groups": results.folds()["fold"], "cv": LeaveOneGroupOut()}
        scoring = "r2" if metric == "r2" else "roc_auc"
        return pytest.approx(
            cross_val_score(model, TEXTS, y, scoring=scoring, **folds).mean(), abs=2e-3
        )

    found = record(results, metric)
    assert found["tfidf"] == expected(TfidfVectorizer(), c=10)
    assert found["bow"] == expected(CountVectorizer())
    assert found["length"] == expected(FunctionTransformer(lengths), StandardScaler())


def test_baselines_read_every_segment_and_script(store_of, small_segments):
    label = RANDOM.integers(0, 2, ROWS)
    texts = [f"这个作品很{'好' if good else '差'}呀{n}" for n, good in enumerate(label)]
    store = store_of(NOISE, text=texts, label=label, kept=np.arange(ROWS) % 3)
    assert record(aqstore.probe(store, where="kept=0,2"), "accuracy")["bow"] == 1


def test_baselines_of_many_rows_learn_from_a_sample_and_say_so(store_of, monkeypatch):
    monkeypatch.setattr(baselines, "MOST_ROWS", 150)
    results = aqstore.probe(store_of(NOISE, text=TEXTS, score=FROM_WORDS))
    assert record(results, "r2")["bow"] > 0.8
    assert any("a sample of 150 rows" in remark for remark in results.remarks)


def test_words_keep_their_vowel_signs_and_accents():
    words = ["किताब", "अच्छी", "كِتَاب", "cafe\u0301s", "好", "的", "!"]
    assert re.findall(baselines.TOKEN, "किताब अच्छी كِتَاب cafe\u0301s好的!") == words


def test_baselines_of_many_folds_hold_out_bundles(store_of):
    results = aqstore.probe(store_of(NOISE, text=TEXTS, score=FROM_WORDS), folds="loo", alphas=1)
    bundles = {"groups": results.folds()["fold"] % 10, "cv": LeaveOneGroupOut()}
    model = make_pipeline(CountVectorizer(), Ridge())
    expected = sk.r2_score(FROM_WORDS, cross_val_predict(model, TEXTS, FROM_WORDS, **bundles))
    assert record(results, "r2")["bow"] == pytest.approx(expected, abs=2e-3)
    assert any("in 10 bundles" in remark for remark in results.remarks)


def test_many_small_classes_bring_no_warning(store_of, recwarn):
    aqstore.probe(store_of(NOISE[:60], text=TEXTS[:60], label=GROUPS[:60].astype(str)))
    assert not [str(each.message) for each in recwarn]


def reference_score(name, truth, predicted):
    if name == "auroc":
        present = np.unique(truth)
        return np.mean([sk.roc_auc_score(truth == c, predicted[:, c]) for c in present])
    scorer = {
        "r2": sk.r2_score,
        "mae": sk.mean_absolute_error,
        "spearman": lambda a, b: spearmanr(a, b).statistic,
        "accuracy": sk.accuracy_score,
        "balanced_accuracy": sk.balanced_accuracy_score,
    }[name]
    return scorer(truth, predicted.argmax(axis=1) if predicted.ndim == 2 else predicted)


def predictions_for(name, rows, random):
    if METRIC[name] in METRICS["regress"]:
        truth = random.normal(size=rows).round(1)
        return truth, (truth + random.normal(size=rows)).round(1)
    truth = random.integers(0, 3, rows)
    return truth, (np.eye(3)[truth] + random.normal(size=(rows, 3))).round(1)


@pytest.mark.parametrize("name", METRIC)
def test_each_draw_scores_as_the_repeated_rows_would(name):
    groups = RANDOM.integers(0, 60, 300)
    (truth, predicted), fold = predictions_for(name, 300, RANDOM), groups % 2
    folds, draws = [np.flatnonzero(fold == n) for n in (0, 1)], Draws.of(groups, fold)
    found = draws.scores(METRIC[name], truth, predicted, folds, pooled=False)
    assert all(len(set(draws.unit[groups == group])) == 1 for group in set(groups))
    for draw in range(4):
        repeated = [
            np.repeat(rows, draws.weights[draw, draws.unit[rows]].astype(int)) for rows in folds
        ]
        values = [reference_score(name, truth[rows], predicted[rows]) for rows in repeated]
        shares = [len(drawn) / len(rows) for drawn, rows in zip(repeated, folds, strict=True)]
        assert found[draw] == pytest.approx(np.average(values, weights=shares))


@pytest.mark.parametrize("name", ["spearman", "auroc", "accuracy"])
def test_bundled_groups_and_ranks_give_the_same_interval(name, monkeypatch):
    truth, predicted = predictions_for(name, 3000, np.random.default_rng(1))
    predicted = predicted + RANDOM.normal(size=predicted.shape) / 100

    def interval():
        draws = Draws.of(np.arange(3000) // 2, np.zeros(3000))
        return draws.interval(
            0, draws.scores(METRIC[name], truth, predicted, [np.arange(3000)], True)
        )

    monkeypatch.setattr(bootstrap, "MOST_UNITS", 1500)
    exact = interval()
    monkeypatch.setattr(bootstrap, "MOST_UNITS", 500)
    monkeypatch.setattr(bootstrap, "MOST_RANKS", 1000)
    assert np.ptp(interval()) == pytest.approx(np.ptp(exact), rel=0.15)


def test_an_interval_ends_at_a_perfect_score():
    truth, rows = (np.arange(3000) % 100 == 0).astype(int), np.arange(3000)
    draws, predicted = Draws.of(rows, 0 * rows), np.column_stack([0 * rows, truth + rows / 3000])
    assert draws.interval(1, draws.scores(METRIC["auroc"], truth, predicted, [rows], True))[1] == 1


@pytest.mark.parametrize("count", [8, 60])
def test_intervals_cover_the_truth_when_rows_of_a_group_are_alike(count):
    groups, random, covered = np.arange(count * 10) // 10, np.random.default_rng(2), []
    draws = Draws.of(groups, np.zeros(len(groups)))
    for _ in range(300):
        errors = 5 + random.normal(size=count)[groups]
        drawn = draws.scores(METRIC["mae"], errors, 0 * errors, [np.arange(len(groups))], True)
        low, high = draws.interval(drawn[0], drawn)
        covered.append(low < 5 < high)
    assert 0.91 < np.mean(covered) < 0.98


@pytest.mark.parametrize(("count", "noise"), [(200, 3), (200, 0.7)])
def test_intervals_cover_the_true_r2_though_it_is_a_mean_over_folds(count, noise):
    groups, random, covered, true = (
        np.arange(count),
        np.random.default_rng(2),
        [],
        1 / (1 + noise**2),
    )
    draws, folds = Draws.of(groups, groups % 5), [groups[fold::5] for fold in range(5)]
    for _ in range(200):
        truth = random.normal(size=count)
        predicted = true * (truth + noise * random.normal(size=count))
        drawn = draws.scores(METRIC["r2"], truth, predicted, folds, False)
        low, high = draws.interval(drawn[0], drawn)
        covered.append(low < true < high)
    assert 0.9 < np.mean(covered) < 0.99


@pytest.mark.parametrize(("signal", "fewest", "most"), [(12, 10, 10), (0, 0, 1)])
def test_thirty_groups_are_enough_to_judge_a_regression(store_of, signal, fewest, most):
    groups, beaten = np.arange(150) // 5, 0
    for random in map(np.random.default_rng, range(10)):
        y, x = random.random(30)[groups], random.normal(size=(150, 8))
        x[:, 0] += signal * y
        store = store_of(x, score=y, group=groups, text=[f"p{n % 5} w{n // 5}" for n in range(150)])
        beaten += record(aqstore.probe(store), "r2")["beats_baselines"]
    assert fewest <= beaten <= most


def test_a_gain_in_r2_is_drawn_about_the_true_score_and_is_rarely_found_where_there_is_none():
    groups, random, found = np.arange(150) // 5, np.random.default_rng(2), []
    draws = Draws.of(groups, groups % 5)
    folds = [np.flatnonzero(groups % 5 == fold) for fold in range(5)]
    for _ in range(400):
        truth, *noises = random.normal(size=(3, 30))[:, groups]
        ours, theirs = (draws.steady_r2(truth, truth + noise, folds) for noise in noises)
        found.append(draws.interval(ours[0] - theirs[0], ours - theirs)[0] > 0)
    scores = [sk.r2_score(truth[rows], (truth + noises[0])[rows]) for rows in folds]
    assert ours[0] == pytest.approx(np.mean(scores))
    assert np.mean(found) < 0.04


def test_intervals_cover_the_truth_when_a_few_groups_have_most_rows():
    groups, random = np.repeat(np.arange(40), [60] * 5 + [2] * 35), np.random.default_rng(2)
    draws, covered = Draws.of(groups, np.zeros(len(groups))), []
    for _ in range(300):
        errors = 5 + random.normal(size=40)[groups]
        drawn = draws.scores(METRIC["mae"], errors, 0 * errors, [np.arange(len(groups))], True)
        low, high = draws.interval(drawn[0], drawn)
        covered.append(low < 5 < high)
    assert np.mean(covered) > 0.92


@pytest.mark.parametrize(("rare", "judged"), [(2, False), (3, False), (5, True)])
def test_a_class_of_a_few_groups_gives_auroc_no_interval(store_of, rare, judged):
    results = aqstore.probe(store_of(NOISE, label=np.arange(ROWS) < rare))
    assert record(results, "accuracy")["ci_low"] is not None
    for field in ("ci_low", "headline_low", "beats_baselines"):
        assert (record(results, "auroc")[field] is not None) == judged
    assert any("cannot be judged" in remark for remark in results.remarks) != judged


def test_the_headline_is_a_nested_search_over_layers(store_of):
    y = NOISE[:, 0] + np.random.default_rng(4).normal(size=ROWS)
    layers = (NOISE + np.random.default_rng(3).normal(size=(6, *NOISE.shape)) / 5).astype(
        np.float32
    )
    results = aqstore.probe(store_of(layers, score=y, group=GROUPS), alphas=ALPHAS)
    folds, scores, chosen = results.folds()["fold"].to_numpy(), [], []
    for train, test in LeaveOneGroupOut().split(y, y, folds):
        searches = [
            ridge_search(LeaveOneGroupOut()).fit(x[train], y[train], groups=folds[train])
            for x in layers.astype(float)
        ]
        chosen.append(best := int(np.argmax([search.best_score_ for search in searches])))
        scores.append(searches[best].score(layers[best][test], y[test]))
    found = record(results, "r2")
    assert len(set(chosen)) > 1
    assert [own["layer"] for own in results.findings["chosen"][:5]] == chosen
    assert found["headline"] == pytest.approx(np.mean(scores), abs=1e-5)
    assert found["headline_low"] < found["headline"] < found["headline_high"]


def test_on_noise_the_best_layer_reads_high_and_the_headline_does_not(store_of):
    random = np.random.default_rng(0)
    labels = {f"y{n}": random.permutation(60) % 2 for n in range(40)}
    store = store_of(random.normal(size=(6, 60, 3)), **labels)
    scores = aqstore.probe(store, target=list(labels)).scores.query("metric == 'accuracy' and best")
    assert scores["value"].mean() > 0.57
    assert scores["headline"].mean() == pytest.approx(0.5, abs=0.03)
    assert scores["beats_baselines"].mean() <= 0.1


@pytest.mark.parametrize(
    ("options", "width"),
    [({}, 100), ({}, 2), ({"probe": "means"}, 20), ({"probe": "mlp"}, 4), ({"folds": "loo"}, 2)],
)
def test_with_a_rare_class_the_layer_that_knows_nothing_is_not_chosen(store_of, options, width):
    rows, random = 60 if "folds" in options else 600, np.random.default_rng(0)
    label = np.arange(rows) % 11 == 0
    x = random.normal(size=(2, rows, width))
    x[0], x[1, :, 0] = 1, x[1, :, 0] + (1 + (width > 2 or rows < 600)) * label
    results = aqstore.probe(store_of(x, label=label), **options)
    assert {own["layer"] for own in results.findings["chosen"]} == {1}
    assert set(results.scores.query("best")["layer"]) == {1}


def test_a_test_sets_headline_is_the_layer_that_training_prefers(store_of):
    y, training = NOISE[:, 0], np.arange(ROWS)[:, None] < 150
    other = RANDOM.normal(size=NOISE.shape)
    layers = [np.where(training, NOISE, other), np.where(training, NOISE + other, NOISE)]
    store = store_of(layers, score=y, split=np.where(training[:, 0], "train", "test"))
    first, second = aqstore.probe(store).scores.query("metric == 'r2'").to_dict("records")
    assert first["headline"] == first["value"] < 0 < second["value"]


@pytest.mark.parametrize(
    ("features", "target", "verdict"),
    [
        (NOISE, NOISE[:, 0], "beats its baselines: R²"),
        (NOISE + FROM_WORDS[:, None], FROM_WORDS, "does not beat its baselines.*for bag-of-words"),
        (NOISE, RANDOM.normal(size=ROWS), "does not beat its baselines.*a constant guess"),
    ],
)
def test_the_verdict_is_said_in_words(store_of, said, features, target, verdict):
    results = aqstore.probe(store_of(features, text=TEXTS, score=target))
    assert pd.Series(said().splitlines()).str.contains(verdict).sum() == 1
    assert record(results, "r2")["beats_baselines"] == verdict.startswith("beats")
    assert record(results, "mae")["beats_baselines"] == verdict.startswith("beats")
    assert aqstore.open_results(results.path).remarks == results.remarks


def test_a_baseline_that_only_equals_a_constant_guess_is_not_named(store_of):
    store = store_of(NOISE, text=[f"only{n}" for n in range(ROWS)], label=np.arange(ROWS) % 8 == 0)
    found = aqstore.probe(store).controls.iloc[0]
    assert (found["bow"], found["rival"]) == (found["constant"], "constant")


def test_mae_must_beat_guessing_the_median(store_of):
    y = np.where(np.arange(ROWS) % 7, 0.0, 10.0) + NOISE[:, 1] / 100
    controls = aqstore.probe(store_of(NOISE, score=y), folds="loo", alphas=1).controls
    found = controls.set_index("metric")["constant"]
    assert found["mae"] == pytest.approx(np.abs(y - np.median(y)).mean())
    assert found["r2"] == pytest.approx(0)


def test_no_controls_leaves_only_the_scores(store_of):
    results = aqstore.probe(store_of(NOISE, text=TEXTS, score=FROM_WORDS), controls=False)
    assert not {"chance", "tfidf", "ci_low", "headline"} & set(results.scores)
    assert not results.remarks


def extracted(ends, **columns):
    random = np.random.default_rng(0)
    starts = random.choice(["the", "work", "was", "very", "good", "bad"], (len(ends), 5))
    texts = [" ".join([*start, end]) for start, end in zip(starts, ends, strict=True)]
    rows = pd.DataFrame({"text": texts, **columns})
    return aqstore.extract(tiny.model(), rows, tokenizer=tiny.tokenizer(), layers=1, pool="last")


ODD = np.arange(120) % 2
each_ending = pytest.mark.parametrize(
    ("ends", "count", "last"),
    [
        (["good", "very good"], True, False),
        (["good", "bad"], False, True),
        (["good"] * 2, False, False),
    ],
)


@each_ending
def test_a_run_says_when_token_count_or_the_last_token_gives_the_label(said, ends, count, last):
    aqstore.probe(extracted(np.array(ends)[ODD], label=ODD))
    assert ("Token count alone predicts label" in said()) == count
    assert ("The last token alone predicts label" in said()) == last


@each_ending
def test_a_run_says_when_a_test_set_differs_in_them(said, ends, count, last):
    split = np.array(["train", "test"])[ODD]
    aqstore.probe(extracted(np.array(ends)[ODD], label=np.arange(120) // 2 % 2, split=split))
    assert ("differs from the training rows in token count" in said()) == count
    assert ("differs from the training rows in the last token" in said()) == last
