"""Probing against scikit-learn, himalaya and dask-ml.

aqstore starts from the store on disk and ends with its results folder written. The others start
from an array in memory and write nothing. Each fits five folds and a final probe.
"""

from functools import cache, partial

import dask.array as da
import numpy as np
import pandas as pd
from harness import main
from joblib import Parallel, delayed
from scipy.special import expit, log_softmax
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import aqstore
from aqstore.probing.ridge import PENALTIES
from aqstore.throughput import plain

LAYER = 9
# With n_jobs=-1, joblib gives each of its processes one BLAS thread.
THREADING = {"scikit-learn, default threads": None, "scikit-learn, a job a core": -1}


@cache
def gpt2_store(bench):
    return aqstore.extract(
        "openai-community/gpt2",
        bench.options.dataset,
        templates=bench.options.templates,
        pool="last",
        out=bench.scratch / "gpt2.zarr",
    )


def ours(store, out, **options):
    return aqstore.probe(store.path, controls=False, out=out, **options)


def race(bench, contenders):
    for contender in contenders.values():  # imports, and joblib's processes
        contender(bench.scratch / f"warm-{id(contender)}-{np.random.default_rng().integers(2**32)}")
    return bench.race(contenders)


def speed_up(seconds, peers):
    return min(seconds[name] for name in peers) / seconds["aqstore"]


def grid_search(layers, y, groups, jobs, _):
    return plain.grid_search(layers, y, groups, jobs)


def himalaya(x, y, groups, _):
    """It cannot z-score inside each fold, so it is spared that."""
    from himalaya.ridge import RidgeCV

    folds = list(GroupKFold(5).split(x, y, groups))
    model = RidgeCV(alphas=np.array(PENALTIES, x.dtype), fit_intercept=True, cv=folds)
    return model.fit(StandardScaler().fit_transform(x), y.astype(x.dtype))


def layer_choices(store):
    """One layer, where fixed costs weigh most, then a sweep."""
    for layers in ([LAYER], range(1, 13)):
        print(f" {len(layers)} of GPT-2's layers")
        yield layers, [store.activations(layer).compute() for layer in layers]


def p1(bench):
    """Ridge, 2,000 × 768, 9 penalties × 5 folds, same-folds."""
    store = gpt2_store(bench)
    y, groups = store.rows["score"].to_numpy(), store.rows["word_id"].to_numpy()
    for layers, xs in layer_choices(store):
        contenders = {
            "aqstore": partial(ours, store, target="score", layers=layers, select="same-folds"),
            **{name: partial(grid_search, xs, y, groups, jobs) for name, jobs in THREADING.items()},
            "himalaya": lambda out, xs=xs: [himalaya(x, y, groups, out) for x in xs],
        }
        seconds, results = race(bench, contenders)
        r2 = results["aqstore"].scores.query("metric == 'r2'")["value"]
        difference = (r2 - results["scikit-learn, a job a core"]).abs().max()
        bench.require("largest difference in R²", difference, most=1e-4)
        bench.require("times scikit-learn", speed_up(seconds, THREADING), least=5)
        bench.require("times himalaya", speed_up(seconds, ["himalaya"]), least=10)


def fit_and_predict(x, y, train, test):
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(max_iter=10_000))
    pipeline.fit(x[train], y[train]).predict_proba(x[test])
    scaler, model = pipeline
    return {
        "mean": scaler.mean_,
        "scale": scaler.scale_,
        "coef": model.coef_,
        "intercept": model.intercept_,
    }


def logistic_folds(layers, y, groups, jobs, _):
    """Each layer's final probe."""
    splits = [(slice(None), slice(1)), *GroupKFold(5).split(y, y, groups)]
    fits = (delayed(fit_and_predict)(x, y, *split) for x in layers for split in splits)
    return Parallel(jobs)(fits)[:: len(splits)]


def objective(probe, x, y):
    logits = (x - probe["mean"]) / probe["scale"] @ probe["coef"].T + probe["intercept"]
    logits = np.pad(logits.astype(float), [(0, 0), (int(logits.shape[1] == 1), 0)])
    losses = -log_softmax(logits, axis=1)[np.arange(len(y)), y]
    return losses.sum() + (probe["coef"].astype(float) ** 2).sum() / 2


def p2(bench):
    """Five-class logistic regression on the same data."""
    store = gpt2_store(bench)
    y, groups = store.rows["tier"].to_numpy(), store.rows["word_id"].to_numpy()
    for layers, xs in layer_choices(store):
        contenders = {
            "aqstore": partial(ours, store, target="tier", layers=layers),
            **{name: partial(logistic_folds, xs, y, groups, n) for name, n in THREADING.items()},
        }
        seconds, results = race(bench, contenders)
        ratios = [
            objective(results["aqstore"].probe(layer), x, y) / objective(theirs, x, y)
            for layer, x, theirs in zip(
                layers, xs, results["scikit-learn, a job a core"], strict=True
            )
        ]
        bench.require("objective over scikit-learn's, less 1, at worst", max(ratios) - 1, most=0)
        bench.require("times scikit-learn", speed_up(seconds, THREADING), least=2)


def correlated(rows, width):
    """Gaussian features whose variances fall as a power law in random directions, noisy labels."""
    random = np.random.default_rng(0)
    latent = random.standard_normal((rows, width), np.float32)
    rotation = np.linalg.qr(random.standard_normal((width, width)))[0]
    mixing = (rotation / np.arange(1, width + 1)[:, None] ** 0.75).astype(np.float32)
    logits = latent @ random.standard_normal(width) * 2 / np.sqrt(width)
    return latent @ mixing, (random.random(rows) < expit(logits)).astype(int)


def dask_ml(x, y, _):
    """The final fit alone, by L-BFGS: a sixth of the work."""
    from dask_ml.linear_model import LogisticRegression

    scaler = StandardScaler().fit(x)
    z = da.from_array(scaler.transform(x), chunks=(25_000, -1))
    model = LogisticRegression(solver="lbfgs", max_iter=1000).fit(z, da.from_array(y, 25_000))
    coef, intercept = model.coef_[None], model.intercept_
    return {"mean": scaler.mean_, "scale": scaler.scale_, "coef": coef, "intercept": intercept}


def p3(bench):
    """Binary logistic regression, 200,000 × 768 correlated features, 5 folds."""
    x, y = correlated(200_000, 768)
    groups = np.arange(len(y)) // 10
    rows = pd.DataFrame({"label": y, "group": groups})
    store = aqstore.from_arrays(x[None], rows, bench.scratch / "large.zarr")
    seconds, results = bench.race(
        {
            "aqstore": partial(ours, store),
            "aqstore, streamed within 200MB": partial(ours, store, memory="200MB"),
            **{name: partial(logistic_folds, [x], y, groups, n) for name, n in THREADING.items()},
            "dask-ml, one fit of the six": partial(dask_ml, x, y),
        }
    )
    reached = objective(results["aqstore"].probe(0), x, y)
    theirs = objective(results["scikit-learn, a job a core"][0], x, y)
    bench.require("objective over scikit-learn's, less 1", reached / theirs - 1, most=0)
    theirs = objective(results["dask-ml, one fit of the six"], x, y)
    print(f"  objective over dask-ml's, less 1: {reached / theirs - 1:.3g}")
    bench.require("times scikit-learn", speed_up(seconds, THREADING), least=20)
    bench.require("times dask-ml", speed_up(seconds, ["dask-ml, one fit of the six"]), least=40)


if __name__ == "__main__":
    main({"P1": p1, "P2": p2, "P3": p3}, __doc__)
