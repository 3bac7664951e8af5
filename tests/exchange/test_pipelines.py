import pickle

import numpy as np
import pytest
from probing import references
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import aqstore
from aqstore.exchange.pipelines import as_pipeline

X, SIGNAL, _ = references.problem(0, 160, 12)
SPLIT = np.where(np.arange(160) < 120, "train", "test")


def probed(store_of, y):
    store = store_of(X, y=y, split=SPLIT)
    results = aqstore.probe(store, target="y", train="split=train", test="split=test")
    return results, results.predictions(0).dropna(subset="test")


def test_ridge(store_of):
    results, stored = probed(store_of, SIGNAL)
    pipeline = pickle.loads(pickle.dumps(aqstore.open_results(results.path).pipeline(0)))
    own = make_pipeline(StandardScaler(), Ridge(results.scores["alpha"][0]))
    predicted = pipeline.predict(X[120:])
    np.testing.assert_allclose(predicted, stored["prediction"], atol=1e-5)
    for reference in (own, clone(pipeline)):
        expected = reference.fit(X[:120], SIGNAL[:120]).predict(X[120:])
        np.testing.assert_allclose(predicted, expected, atol=1e-4, strict=True)


@pytest.mark.parametrize(
    "y",
    [
        references.classes_of(SIGNAL, 2),
        references.classes_of(SIGNAL, 4),
        SIGNAL > 0,
        np.array([10, -1, 2])[np.digitize(SIGNAL, [-1, 1])],
    ],
    ids=["two words", "four words", "booleans", "integers"],
)
def test_logistic_regression_gives_the_true_labels(store_of, y):
    results, stored = probed(store_of, y)
    pipeline = results.pipeline(0)
    chances = pipeline.predict_proba(X[120:])
    assert pipeline.predict(X[120:]).tolist() == stored["prediction"].tolist()
    np.testing.assert_allclose(chances, stored[[f"p({c})" for c in pipeline.classes_]], atol=1e-5)
    for reference in (references.logistic(), clone(pipeline)):
        reference.fit(X[:120], y[:120])
        np.testing.assert_array_equal(pipeline.classes_, reference.classes_, strict=True)
        np.testing.assert_allclose(chances, reference.predict_proba(X[120:]), atol=0.01)


@pytest.mark.filterwarnings("error::FutureWarning")
def test_a_logistic_refit_has_the_probes_penalty_and_no_warning():
    penalty, y = 50.0, SIGNAL > 0
    probe = {"mean": np.zeros(12), "scale": np.ones(12), "penalty": np.array([penalty])}
    probe |= {"coef": np.zeros((1, 12)), "intercept": np.zeros(1)}
    refit = clone(as_pipeline(probe, [False, True], len(y))).fit(X.astype(float), y)
    # At the optimum, the gradient of the summed loss cancels that of the penalty.
    errors = y - refit.predict_proba(X)[:, 1]
    np.testing.assert_allclose(
        refit[0].transform(X).T @ errors, penalty * refit[1].coef_[0], atol=0.01
    )


def test_the_target_and_layer_are_chosen(store_of):
    results = aqstore.probe(store_of([X[::-1], X], score=SIGNAL, label=SIGNAL > 0))
    with pytest.raises(aqstore.AqstoreError, match="`target`"):
        results.pipeline(1)
    label = [results.pipeline(n, "label").score(X, SIGNAL > 0) for n in (0, 1)]
    assert label[0] < 0.7 < label[1]
    assert results.pipeline(1, "score").score(X, SIGNAL) > 0.5
