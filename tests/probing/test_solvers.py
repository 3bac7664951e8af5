"""Ridge and logistic probes, through `aqstore.probe`, against scikit-learn in float64."""

import threading
from concurrent.futures import CancelledError

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from references import (
    ALPHAS,
    applied,
    assert_logistic,
    classes_of,
    logistic,
    problem,
    ridge_search,
    value,
)
from scipy.special import softmax
from sklearn import metrics
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import aqstore
from aqstore.probing import lbfgs, plans, ridge, sweep
from aqstore.probing.workers import Workers, blas_threads
from aqstore.store.shards import Tile

PROBLEMS = st.builds(
    problem, st.integers(0, 999), st.sampled_from([60, 200]), st.sampled_from([8, 55, 120])
)


@given(PROBLEMS)
def test_same_folds_ridge_is_grid_search(store_of, data):
    x, y, groups = data
    results = aqstore.probe(store_of(x, score=y, group=groups), alphas=ALPHAS, select="same-folds")
    search = ridge_search(GroupKFold(5)).fit(x, y, groups=groups)
    assert value(results, "r2") == pytest.approx(search.best_score_, abs=1e-5)
    assert results.probe(0)["penalty"] == search.best_params_["ridge__alpha"]
    np.testing.assert_allclose(applied(results.probe(0), x)[:, 0], search.predict(x), atol=1e-4)


@given(PROBLEMS)
def test_nested_ridge_chooses_on_the_other_folds(store_of, data):
    x, y, groups = data
    results = aqstore.probe(store_of(x, score=y, group=groups), alphas=ALPHAS)
    found = results.predictions(0)
    folds, scores = found["fold"].to_numpy(), []
    for train, test in GroupKFold(5).split(x, y, groups):
        search = ridge_search(LeaveOneGroupOut()).fit(x[train], y[train], groups=folds[train])
        np.testing.assert_allclose(found["prediction"][test], search.predict(x[test]), atol=1e-3)
        scores.append(search.score(x[test], y[test]))
    r2 = results.scores.set_index("metric").loc["r2"]
    assert (r2["value"], r2["std"]) == pytest.approx((np.mean(scores), np.std(scores)), abs=1e-4)


@given(PROBLEMS, st.integers(2, 4))
def test_logistic_reaches_the_optimum(store_of, data, count):
    x, signal, groups = data
    y = classes_of(signal, count)
    results = aqstore.probe(store_of(x, label=y, group=groups))
    found = results.predictions(0)
    assert_logistic(results, x, y)
    final = logistic().fit(x, y)
    np.testing.assert_allclose(results.probe(0)["coef"], final[1].coef_, atol=0.02)
    by_fold = [
        metrics.accuracy_score(f["truth"], f["prediction"]) for _, f in found.groupby("fold")
    ]
    assert value(results, "accuracy") == pytest.approx(np.mean(by_fold))


def awkward(kind):
    random = np.random.default_rng(1)
    x = random.normal(size=(20_000 if kind == "rare class" else 600, 20))
    y = (x[:, 0] + random.normal(size=len(x)) > 0).astype(int)
    if kind == "rare class":
        y[np.argsort(x[:, 1] + random.normal(size=len(x)))[:10]] = 2
    x[7] *= 1000 if kind == "outlier" else 1
    x[:, :5] *= {"huge": 1e25, "tiny": 1e-25}.get(kind, 1)
    return x.astype(np.float32).astype(float), y


@pytest.mark.parametrize("kind", ["rare class", "outlier", "huge", "tiny"])
def test_logistic_reaches_the_optimum_on_awkward_data(store_of, kind):
    x, y = awkward(kind)
    probe = aqstore.probe(store_of(x, label=y)).probe(0)
    best = logistic().fit(x, y)[1]

    def objective(fit):
        logits = applied(probe | fit, x)
        chances = softmax(np.pad(logits, [(0, 0), (int(logits.shape[1] == 1), 0)]), axis=1)
        return metrics.log_loss(y, chances, normalize=False) + (fit["coef"] ** 2).sum() / 2

    optimum = objective({"coef": best.coef_, "intercept": best.intercept_})
    assert objective(probe) == pytest.approx(optimum, abs=0.01)


@pytest.mark.parametrize(("words", "each", "width"), [(100, 5, 256), (40, 100, 64), (60, 2, 512)])
def test_logistic_reaches_the_optimum_where_held_out_words_point_anew(store_of, words, each, width):
    """Each word has one vector, as at layer 0, so a training set spans only its own."""
    random = np.random.default_rng(0)
    vectors = random.normal(size=(words, width)).astype(np.float32).astype(float)
    labels = classes_of(vectors[:, :8].sum(axis=1) + random.normal(size=words), 3)
    word = np.repeat(np.arange(words), each)
    results = aqstore.probe(store_of(vectors[word], label=labels[word], word_id=word))
    assert_logistic(results, vectors[word], labels[word], atol=0.03)


@pytest.mark.parametrize("width", [8, 120])
def test_a_logistic_fold_owes_nothing_to_its_other_held_out_rows(store_of, width):
    x, y, groups = problem(0, 200, width)
    labels = classes_of(y, 3)
    first = aqstore.probe(store_of(x, label=labels, group=groups)).predictions(0)
    kept, *changed = np.flatnonzero(first["fold"] == first["fold"][1])
    x[changed] = 30 * x[changed, ::-1]
    second = aqstore.probe(store_of(x, label=labels, group=groups)).predictions(0)
    assert second["p(low)"][kept] == pytest.approx(first["p(low)"][kept], abs=2e-5)


def test_logistic_fits_many_classes(store_of):
    x, y, groups = problem(4, 1200, 16)
    labels = y.argsort().argsort() * 14 // len(y)
    assert_logistic(aqstore.probe(store_of(x, label=labels, group=groups)), x, labels)


def test_logistic_fits_many_rows_of_low_rank(store_of):
    random = np.random.default_rng(0)
    kind = random.integers(3, size=20_000)
    x, y = random.normal(size=(3, 512))[kind], random.random(len(kind)) < 0.2 + 0.3 * kind
    found = aqstore.probe(store_of(x, label=y)).predictions(0)["p(True)"]
    np.testing.assert_allclose(found, 0.2 + 0.3 * kind, atol=0.03)


def test_one_failing_task_stops_the_others():
    workers, running = Workers(2), threading.Event()

    def task(fails):
        running.wait(10) if fails else running.set()
        if fails:
            raise KeyboardInterrupt
        workers.stopped.wait(10)

    with pytest.raises(KeyboardInterrupt):
        workers.map(task, [False, True])
    with pytest.raises(CancelledError):
        workers.only(1).map(str, [1])


def test_targets_probed_together_equal_each_alone(store_of):
    x, y, groups = problem(0, 200, 20)
    gappy = np.where(np.arange(200) % 7, y, np.nan)
    store = store_of(x, a=y, b=1e6 + x[:, 3] ** 3, c=gappy, d=y > 0, group=groups)
    together = aqstore.probe(store, target="a,b,c,d").scores
    alone = [
        value for name in "abcd" for value in aqstore.probe(store, target=name).scores["value"]
    ]
    np.testing.assert_allclose(together["value"], alone, rtol=1e-6)


@pytest.mark.parametrize("width", [8, 120])
def test_leave_one_out_pools_r2(store_of, width):
    x, y, groups = problem(1, 60, width)
    results = aqstore.probe(store_of(x, score=y, group=groups), alphas=ALPHAS, folds="loo")
    expected = np.empty(60)
    for train, test in LeaveOneGroupOut().split(x, y, groups):
        candidates = [make_pipeline(StandardScaler(), Ridge(alpha)) for alpha in ALPHAS]
        inner = {"X": x[train], "y": y[train], "groups": groups[train], "cv": LeaveOneGroupOut()}
        best = min(
            candidates, key=lambda m: ((cross_val_predict(m, **inner) - inner["y"]) ** 2).sum()
        )
        expected[test] = best.fit(x[train], y[train]).predict(x[test])
    assert value(results, "r2") == pytest.approx(metrics.r2_score(y, expected), abs=1e-5)


def test_many_folds_choose_their_penalty_on_five_bundles(store_of, monkeypatch):
    monkeypatch.setattr(ridge, "MOST_INNER_FOLDS", 10)
    x, y, groups = problem(2, 60, 30)
    results = aqstore.probe(store_of(x, score=y, group=groups), alphas=ALPHAS, folds="loo")
    folds = results.folds()["fold"].to_numpy()
    train = folds != 0
    total_error = metrics.make_scorer(lambda truth, guess: -((truth - guess) ** 2).sum())
    search = ridge_search(LeaveOneGroupOut(), scoring=total_error)
    search.fit(x[train], y[train], groups=(folds[train] - 1) % 5)
    found = results.predictions(0)["prediction"][~train]
    np.testing.assert_allclose(found, search.predict(x[~train]), atol=1e-4)


def test_leave_one_out_never_pools_auroc(store_of):
    x = np.random.default_rng(0).normal(size=(40, 3))
    single = aqstore.probe(store_of(x, label=[0, 1] * 20), folds="loo")
    auroc = single.scores.set_index("metric").loc["auroc"]
    assert np.isnan(auroc["value"])
    assert "one class" in auroc["reason"]

    paired = aqstore.probe(store_of(x, label=[0, 1] * 20, pair_id=np.arange(40) // 2), folds="loo")
    chances = paired.predictions(0)["p(1)"].to_numpy()
    assert value(paired, "auroc") == pytest.approx(np.mean(chances[1::2] > chances[::2]))
    assert value(paired, "accuracy") == pytest.approx(np.mean((chances > 0.5) == [0, 1] * 20))


@pytest.mark.parametrize("target", ["score", "label"])
@pytest.mark.parametrize("cores", [1, 3])
def test_a_streamed_layer_gives_the_same_scores(
    target, cores, store_of, small_segments, monkeypatch
):
    x, y, groups = problem(3, 4000, 64)
    store = store_of(x, score=y, label=classes_of(y, 3), group=groups)
    expected = aqstore.probe(store, target=target, out="whole").scores["value"]

    rows_read, read = [], Tile.read
    monkeypatch.setattr(Tile, "read", lambda tile: rows_read.append(len(tile)) or read(tile))
    monkeypatch.setattr(sweep, "CPU_COUNT", cores)
    monkeypatch.setattr(sweep, "blas_threads", lambda _: blas_threads(1))
    monkeypatch.setattr(plans, "TILE_BYTES", 0)
    streamed = aqstore.probe(store, target=target, memory="1MB", device="cpu", out="streamed")
    np.testing.assert_allclose(
        streamed.scores["value"], expected, atol=1e-3 if target == "label" else 1e-6
    )
    passes = sum(rows_read) / 4000
    assert 1.1 < passes < 2.01 if target == "score" else 2 < passes < 25
    assert max(rows_read) <= 512


@pytest.mark.parametrize("counts", [(29, 29, 2), (100, 100, 3), (300, 10, 5), (500, 400, 2)])
def test_a_constant_layer_scores_chance_beside_a_rare_class(store_of, counts):
    labels = np.repeat(["a", "b", "c"], counts)
    results = aqstore.probe(store_of(np.ones((len(labels), 8)), label=labels), controls=False)
    final = results.probe(0)["intercept"]
    assert results.scores.set_index("metric").loc["auroc", "value"] == 0.5
    np.testing.assert_allclose(
        np.exp(final) / np.exp(final).sum(), np.divide(counts, len(labels)), 1e-4
    )


def test_a_fit_that_did_not_converge_is_no_score(store_of, monkeypatch):
    monkeypatch.setattr(lbfgs, "MOST_EVALUATIONS", 2)
    x, y, groups = problem(0, 60, 8)
    results = aqstore.probe(store_of(x, label=y > 0, group=groups))
    assert results.scores["value"].isna().all()
    assert set(results.scores["reason"]) == {"the fit did not converge"}
    with pytest.raises(aqstore.AqstoreError, match="did not converge"):
        results.probe(0)


def test_a_layer_that_never_varies_scores_as_chance(store_of):
    _, y, groups = problem(0, 200, 8)
    scores = aqstore.probe(
        store_of(np.full((200, 8), 0.3), score=y, label=y > 1, group=groups)
    ).scores
    np.testing.assert_allclose(scores["value"], scores["chance"].astype(float), atol=1e-6)
    assert scores.query("metric == 'auroc'")["value"].item() == 0.5


def test_one_random_label_per_word_is_not_learnt(store_of):
    random = np.random.default_rng(0)
    words = np.repeat(np.arange(200), 5)
    x = random.normal(size=(200, 256))[words] + 0.01 * random.normal(size=(1000, 256))
    results = aqstore.probe(store_of(x, label=random.integers(0, 2, 200)[words], word_id=words))
    assert 0.4 < value(results, "auroc") < 0.6
