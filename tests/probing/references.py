"""Awkward problems, and scikit-learn's answers to them."""

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

ALPHAS = [0.01, 1, 30, 1000]


def problem(seed, rows, width):
    """Unequal groups, correlated features, and each awkward kind of feature."""
    random = np.random.default_rng(seed)
    groups = np.concatenate([np.arange(20), random.integers(0, 20, rows - 20) // 2])
    x = random.normal(size=(rows, width)) + random.normal(size=(rows, 1))
    signal = x[:, :4] @ random.normal(size=4) + random.normal(size=rows)
    x[:, 0] += 1e4
    x[:, 1] *= 1e-6
    x[:, 4] = 7.3  # constant
    x[:, 5] = np.where(groups == 3, 5.1, 0.2)  # constant in one training set alone
    x[:, 6] = x[:, 2]
    return x.astype(np.float32).astype(float), signal, groups


def classes_of(signal, count):
    edges = np.quantile(signal, np.linspace(0, 1, count + 1)[1:-1])
    return np.array(["low", "high", "mid", "odd"])[np.digitize(signal, edges)]


def ridge_search(cv, **options):
    pipeline = make_pipeline(StandardScaler(), Ridge())
    return GridSearchCV(pipeline, {"ridge__alpha": ALPHAS}, cv=cv, **options)


def logistic():
    return make_pipeline(StandardScaler(), LogisticRegression(solver="newton-cg", tol=1e-10))


def value(results, metric):
    return results.scores.set_index("metric").loc[metric, "value"]


def applied(probe, x):
    return (x - probe["mean"]) / probe["scale"] @ probe["coef"].T + probe["intercept"]


@threadpool_limits.wrap(1)
def assert_nested_ridge(results, x, y, target=None, layer=0, head=None):
    """Each fold's predictions, and the final probe's, are those of a search over `ALPHAS`."""
    found = results.predictions(layer, target, head=head)
    folds = found["fold"].to_numpy()
    for train, test in LeaveOneGroupOut().split(x, y, folds):
        search = ridge_search(LeaveOneGroupOut()).fit(x[train], y[train], groups=folds[train])
        np.testing.assert_allclose(found["prediction"][test], search.predict(x[test]), atol=1e-4)
    search = ridge_search(LeaveOneGroupOut()).fit(x, y, groups=folds)
    final = applied(results.probe(layer, target, head=head), x)[:, 0]
    np.testing.assert_allclose(final, search.predict(x), atol=1e-4)


@threadpool_limits.wrap(1)
def assert_logistic(results, x, y, target=None, layer=0, atol=0.01):
    found = results.predictions(layer, target)
    expected = cross_val_predict(
        logistic(), x, y, groups=found["fold"], cv=LeaveOneGroupOut(), method="predict_proba"
    )
    np.testing.assert_allclose(found[[f"p({c})" for c in np.unique(y)]], expected, atol=atol)
