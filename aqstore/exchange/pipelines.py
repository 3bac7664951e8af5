"""A stored probe as scikit-learn's own estimators."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler


def as_pipeline(probe: Mapping[str, np.ndarray], classes: Sequence[Any], rows: int) -> Pipeline:
    """Fitted, and with the settings under which fitting it again would give the same probe."""
    scaler, (penalty,) = StandardScaler(), probe["penalty"].tolist()
    scaler.mean_, scaler.scale_, scaler.n_samples_seen_ = probe["mean"], probe["scale"], rows
    scaler.var_ = probe["scale"] ** 2
    if classes:
        # Its default tolerance stops well short of the optimum.
        model = LogisticRegression(C=1 / penalty, tol=1e-6, max_iter=10_000)
        model.coef_, model.intercept_ = probe["coef"], probe["intercept"]
        model.classes_ = np.array(classes)
    else:
        model = Ridge(alpha=penalty)
        (model.coef_,), (model.intercept_,) = probe["coef"], probe["intercept"]
    scaler.n_features_in_ = model.n_features_in_ = len(probe["mean"])
    return make_pipeline(scaler, model)
