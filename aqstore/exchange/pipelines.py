"""A stored probe as scikit-learn's own estimators."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.cross_decomposition import PLSRegression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

Tensors = Mapping[str, np.ndarray]


def as_pipeline(probe: Tensors, classes: Sequence[Any], rows: int) -> Pipeline:
    """Fitted. Unless it has a hidden layer, fitting it again would give the same predictions."""
    scaler = StandardScaler()
    scaler.mean_, scaler.scale_, scaler.n_samples_seen_ = probe["mean"], probe["scale"], rows
    scaler.var_ = probe["scale"] ** 2
    if "hidden_coef" in probe:
        model = _network(probe, classes)
    else:
        model = _classifier(probe, classes) if classes else _regressor(probe)
    scaler.n_features_in_ = model.n_features_in_ = len(probe["mean"])
    return make_pipeline(scaler, model)


def _classifier(probe: Tensors, classes: Sequence[Any]) -> Any:
    (penalty,) = probe["penalty"].tolist()
    if np.isnan(penalty):  # shrunk all the way, it takes the nearest centroid
        priors = np.full(len(classes), 1 / len(classes))
        model = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=1.0, priors=priors)
    else:  # its default tolerance stops well short of the optimum
        model = LogisticRegression(tol=1e-6, max_iter=10_000)
        renamed = "alpha" in model.get_params()  # from scikit-learn 1.10 on
        model.set_params(**{"alpha": penalty} if renamed else {"C": 1 / penalty})
    model.coef_, model.intercept_ = probe["coef"], probe["intercept"]
    model.classes_ = np.array(classes)
    return model


def _regressor(probe: Tensors) -> Any:
    (penalty,), (coef,), (intercept,) = probe["penalty"].tolist(), probe["coef"], probe["intercept"]
    if np.isnan(penalty):  # its first component is the covariance direction
        ends = np.outer([-1, 1], coef if coef.any() else np.ones(len(coef)))
        model = PLSRegression(1, scale=False).fit(ends / np.abs(ends).max(), [-1, 1])
        model.coef_, model.intercept_ = probe["coef"], probe["intercept"]
        return model
    model = Ridge(alpha=penalty)
    model.coef_, model.intercept_ = coef, intercept
    return model


def _network(probe: Tensors, classes: Sequence[Any]) -> Any:
    """A step on one blank row gives the estimator the private state that it predicts with."""
    units, width = probe["hidden_coef"].shape
    blank = np.zeros((1, width)), [0]
    if classes:
        model = MLPClassifier(hidden_layer_sizes=(units,), random_state=0)
        model.partial_fit(*blank, classes=range(len(classes)))
        model.classes_ = model._label_binarizer.classes_ = np.array(classes)
    else:
        model = MLPRegressor(hidden_layer_sizes=(units,), random_state=0).partial_fit(*blank)
    model.coefs_ = [probe["hidden_coef"].T.copy(), probe["coef"].T.copy()]
    model.intercepts_ = [probe["hidden_intercept"].copy(), probe["intercept"].copy()]
    return model
