"""Merits and the choice of C, against scikit-learn's cross-validation inside each training set."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from layers import fitted, folds_of, layer, outputs
from references import ALPHAS, classes_of, logistic, problem, ridge_search
from sklearn import metrics
from sklearn.linear_model import Ridge
from sklearn.model_selection import (
    GridSearchCV,
    LeaveOneGroupOut,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from aqstore.probing import learners
from aqstore.probing.footprints import Effort, Learner, Shape

X, Y, GROUPS = problem(0, 200, 12)
LABELS = np.unique(classes_of(Y, 3), return_inverse=True)[1]
FIVE = folds_of(GROUPS % 5)
CS = (0.01, 0.3, 10)


@pytest.fixture(autouse=True)
def one_thread():
    with threadpool_limits(1):
        yield


@pytest.fixture
def fit(store_of):
    return partial(fitted, store_of)


def inside(folds, fold, truth):
    """The arguments of a cross-validation that lacks `fold`, and whatever is bundled with it."""
    train = folds.of_row % 5 != fold % 5
    return {"X": X[train], "y": truth[train], "groups": folds.of_row[train] % 5}


@pytest.mark.parametrize("rank", [0, 8])
@pytest.mark.parametrize("nested", [True, False])
def test_ridge_merits_are_the_best_inner_r2(fit, nested, rank):
    found = fit(X, Y, FIVE, alphas=ALPHAS, nested=nested, ranked=True, effort=Effort(4, rank))
    searches = [ridge_search(LeaveOneGroupOut()).fit(**inside(FIVE, f, Y)) for f in range(5)]
    np.testing.assert_allclose(found.merits, [each.best_score_ for each in searches], atol=1e-5)


def test_leave_one_out_merits_pool_bundles(fit):
    folds, model = folds_of(GROUPS, "leave-one-out"), make_pipeline(StandardScaler(), Ridge(3))
    numbers = fit(X, Y, folds, alphas=[3], ranked=True).merits
    classes = fit(X, LABELS, folds, ranked=True).merits
    for fold in (0, 7):
        given = inside(folds, fold, Y)
        predicted = cross_val_predict(model, **given, cv=LeaveOneGroupOut())
        assert numbers[fold] == pytest.approx(metrics.r2_score(given["y"], predicted), abs=1e-5)
        given = inside(folds, fold, LABELS)
        predicted = cross_val_predict(logistic(), **given, cv=LeaveOneGroupOut())
        assert classes[fold] == pytest.approx(np.mean(given["y"] == predicted), abs=0.015)


@pytest.mark.parametrize("effort", [Effort(16), Effort(3), Effort(4, 8)])
def test_logistic_merits_are_the_inner_accuracy(fit, effort):
    found = fit(X, LABELS, FIVE, ranked=True, effort=effort)
    expected = [
        cross_val_score(logistic(), **inside(FIVE, fold, LABELS), cv=LeaveOneGroupOut()).mean()
        for fold in range(5)
    ]
    np.testing.assert_allclose(found.merits, expected, atol=0.015)


def test_merits_of_uneven_classes_are_balanced_accuracy_under_equal_priors(fit):
    labels, expected = (np.quantile(Y, 0.75) < Y).astype(int), []
    for fold in range(5):
        given = inside(FIVE, fold, labels)
        x, y, scores = given["X"], given["y"], []
        for train, test in LeaveOneGroupOut().split(**given):
            chances = logistic().fit(x[train], y[train]).predict_proba(x[test])
            guessed = (chances / np.bincount(y[train])).argmax(axis=1)
            scores.append(metrics.balanced_accuracy_score(y[test], guessed))
        expected.append(np.mean(scores))
    np.testing.assert_allclose(fit(X, labels, FIVE, ranked=True).merits, expected, atol=0.015)


def test_ranking_changes_no_probe_and_takes_ten_more_fits_at_most(fit, monkeypatch):
    counts, real = [], learners.fit_logistic
    monkeypatch.setattr(learners, "fit_logistic", lambda *a: counts.append(len(a[-1])) or real(*a))
    plain, ranked = (fit(X, LABELS, folds_of(GROUPS), ranked=r) for r in (False, True))
    assert (counts, plain.merits) == ([21, 31], None)
    for one, other in zip(plain.probes, ranked.probes, strict=True):
        np.testing.assert_allclose(one.weights, other.weights, atol=5e-3)


@pytest.mark.parametrize("count", [5, 7])
@pytest.mark.parametrize(
    ("truth", "options"),
    [
        (Y, {"alphas": ALPHAS}),
        (Y, {"alphas": ALPHAS, "nested": False}),
        (LABELS, {}),
        (LABELS, {"c": CS, "nested": False}),
        (LABELS, {"kind": "means"}),
        (Y, {"kind": "means"}),
        (LABELS, {"kind": "mlp"}),
    ],
)
def test_a_fold_has_no_say_in_its_own_merit(fit, truth, options, count):
    folds, x, changed = folds_of(GROUPS % count), X.copy(), truth.copy()
    mine = folds.of_row == 1
    x[mine, 7:], changed[mine] = 3 * x[mine, :6:-1], changed[mine][::-1]
    before = fit(X, truth, folds, ranked=True, **options).merits
    after = fit(x, changed, folds, ranked=True, **options).merits
    assert after[1] == pytest.approx(before[1], abs=1e-6)
    assert abs(after[0] - before[0]) > 0.01


def test_an_inner_set_that_lacks_a_class_is_skipped(fit):
    folds, labels = folds_of(GROUPS % 3), (Y > 0).astype(int)
    for label, fold in [(2, 0), (2, 1), (3, 0), (3, 2)]:
        labels[np.flatnonzero((folds.of_row == fold) & (labels < 2))[:2]] = label
    found = fit(X, labels, folds, ranked=True, c=(100, 1))
    # Only fold 0 has every class, so only it can train an inner fit.
    assert np.isnan(found.merits).tolist() == [True, False, False]
    assert found.probes[0].penalty == 1


def test_a_fold_whose_target_is_constant_does_not_count(fit):
    y = np.where(FIVE.of_row == 0, 0.1, Y)
    model = make_pipeline(StandardScaler(), Ridge(1))
    scores = cross_val_score(model, **inside(FIVE, 4, y), cv=LeaveOneGroupOut())
    assert fit(X, y, FIVE, ranked=True).merits[4] == pytest.approx(scores[1:].mean(), abs=1e-5)


@pytest.mark.parametrize("nested", [True, False])
def test_c_is_chosen_as_a_grid_search_does(fit, nested):
    grid = (0.01, 0.1, 0.3, 0.5, 1, 3, 100)

    def search(**given):
        options = {"cv": LeaveOneGroupOut(), "scoring": "neg_log_loss"}
        return GridSearchCV(logistic(), {"logisticregression__C": grid}, **options).fit(**given)

    found = fit(X, LABELS, FIVE, c=grid, nested=nested)
    final = search(X=X, y=LABELS, groups=FIVE.of_row)
    searches = [search(**inside(FIVE, fold, LABELS)) if nested else final for fold in range(5)]
    expected = [each.best_estimator_[1].C for each in [*searches, final]]
    assert [1 / probe.penalty for probe in found.probes] == pytest.approx(expected)
    assert len(set(expected)) > nested
    chances = np.exp(outputs(found.probes[-1], X))
    np.testing.assert_allclose(chances, final.predict_proba(X), atol=0.01)


@pytest.mark.parametrize("c", [1e-4, 100])
def test_one_c_is_used_as_it_is(fit, c):
    expected = logistic().set_params(logisticregression__C=c).fit(X, LABELS).predict_proba(X)
    final = fit(X, LABELS, FIVE, c=[c]).probes[-1]
    np.testing.assert_allclose(np.exp(outputs(final, X)), expected, atol=0.01)


@pytest.mark.parametrize("kind", ["linear", "means", "mlp"])
@pytest.mark.parametrize("effort", [Effort(16), Effort(4, 32)])
def test_inner_fits_take_no_more_memory_than_is_planned(store_of, kind, effort):
    x, labels = np.random.default_rng(0).normal(size=(200, 400)), np.arange(200) // 7 % 4
    folds, learner = folds_of(np.arange(200) % 7), Learner(kind, c=(0.01, 0.1), ranked=True)
    features, method = layer(store_of, x, [labels], folds, effort)
    features.joined(list)  # the tiles are kept now, and not while it is measured
    tracemalloc.start()
    learners.fit(features, folds, [True], learner, method)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    needs = [need(method) for need in Shape(200, 400, 7, 0, 4, 4, 800, learner).solvers]
    assert peak < max(need.host + need.device for need in needs) < 5 * peak
