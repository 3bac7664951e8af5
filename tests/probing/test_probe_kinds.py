"""The difference of means and the MLP."""

import pickle

import numpy as np
import pytest
from layers import fitted, folds_of, layer, outputs
from references import classes_of, problem, value
from sklearn.base import clone
from sklearn.cross_decomposition import PLSRegression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict, cross_val_score
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from test_cluster import lab, shared_lab  # noqa: F401
from test_devices import EVERY_DEVICE, strict_tensors  # noqa: F401

import aqstore
from aqstore.probing import learners, mlp, networks, plans
from aqstore.probing.footprints import Learner
from aqstore.probing.probes import predict
from aqstore.probing.scales import Regressed, Scales
from aqstore.probing.sketches import Gram
from aqstore.probing.windows import sampled
from aqstore.store.shards import Tile

pytestmark = pytest.mark.filterwarnings("ignore:self.within_class_std_dev_")

X, Y, GROUPS = problem(0, 200, 12)
FIVE = folds_of(GROUPS % 5)
CODES = np.digitize(Y, np.quantile(Y, [0.15, 0.6]))
NOISE = np.random.default_rng(0).normal(size=(600, 10))


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(mlp, "MOST_STEPS", 15)


def scaled(model):
    return make_pipeline(StandardScaler(), model)


@pytest.mark.parametrize(
    ("y", "model"),
    [
        (Y > 1, NearestCentroid()),
        (np.array(list("cab"))[CODES], NearestCentroid()),
        (Y + 1e3, PLSRegression(1, scale=False)),
    ],
)
def test_means_match_scikit_learn(store_of, y, model):
    x = np.delete(X, 5, axis=1)  # scikit-learn gives it a distance where it never varied
    found = aqstore.probe(store_of(x, y=y, group=GROUPS), target="y", probe="means").predictions(0)
    expected = cross_val_predict(scaled(model), x, y, groups=found["fold"], cv=LeaveOneGroupOut())
    assert found["prediction"].tolist() == pytest.approx(expected.tolist(), abs=1e-4)


def test_the_odds_of_two_means_are_those_of_gaussians_along_their_difference(store_of):
    y = (Y > 1).astype(int)
    probe, z = (
        fitted(store_of, X, y, FIVE, kind="means").probes[-1],
        StandardScaler().fit_transform(X),
    )
    along = z @ (z[y == 1].mean(axis=0) - z[y == 0].mean(axis=0))
    low, high = along[y == 0].mean(), along[y == 1].mean()
    within = np.mean((along - np.where(y, high, low)) ** 2)
    expected = (high - low) * (along - (low + high) / 2) / within
    np.testing.assert_allclose(np.diff(outputs(probe, X))[:, 0], expected, atol=1e-4)


def test_many_means_give_the_odds_of_the_gaussians_that_made_them(store_of):
    random = np.random.default_rng(0)
    y = random.integers(3, size=6000)
    x = np.eye(3)[y] + random.normal(size=(6000, 3))
    probe = fitted(store_of, x, y, folds_of(np.arange(6000) % 5), kind="means").probes[-1]
    expected = LinearDiscriminantAnalysis(priors=[1 / 3] * 3).fit(x, y).predict_proba(x)
    np.testing.assert_allclose(np.exp(outputs(probe, x)), expected, atol=0.05)


def test_merits_of_means_are_the_inner_balanced_accuracy(store_of):
    merits = fitted(store_of, X, CODES, FIVE, kind="means", ranked=True).merits
    train = FIVE.of_row != 2
    given = X[train], CODES[train]
    folds = {"groups": FIVE.of_row[train], "cv": LeaveOneGroupOut()}
    inner = cross_val_score(scaled(NearestCentroid()), *given, scoring="balanced_accuracy", **folds)
    assert merits[2] == pytest.approx(inner.mean())


@pytest.mark.parametrize(
    ("y", "metric", "least", "most"),
    [
        (NOISE[:, 0] * NOISE[:, 1] > 0, "accuracy", 0.9, 1),
        (1e4 + 50 * NOISE[:, 0] ** 2, "r2", 0.9, 1),
        (np.random.default_rng(1).random(600) < 0.5, "accuracy", 0.44, 0.56),
        (np.random.default_rng(1).random(600), "r2", -0.05, 0.02),
    ],
)
def test_an_mlp_finds_what_is_planted_beyond_a_line(store_of, y, metric, least, most):
    order = np.argsort(y)
    store = store_of(NOISE[order], y=y[order])
    linear, found = (
        value(aqstore.probe(store, target="y", probe=kind, controls=False), metric)
        for kind in ("linear", "mlp")
    )
    assert least < found <= most
    assert linear < {"accuracy": 0.6, "r2": 0.05}[metric]


def test_an_mlp_is_as_good_as_a_line_on_few_words_with_many_features(store_of):
    random = np.random.default_rng(0)
    meanings, word = random.normal(size=(100, 8)), np.repeat(np.arange(100), 4)
    x = (meanings @ random.normal(size=(8, 150)) + 2 * random.normal(size=(100, 150)))[word]
    score = (meanings[:, 0] + 0.3 * random.normal(size=100))[word]
    store = store_of(x + random.normal(size=x.shape), score=score, label=score > 0, word_id=word)
    linear, found = (aqstore.probe(store, probe=k, controls=False) for k in ("linear", "mlp"))
    for metric in ("r2", "auroc"):
        assert value(found, metric) > value(linear, metric) - 0.03 > 0.5


@pytest.mark.parametrize("truth", [Y, CODES])
def test_a_networks_gradient_is_torchs(store_of, monkeypatch, truth):
    torch = pytest.importorskip("torch")
    features, _ = layer(store_of, X, [truth], FIVE)
    gram, found = Gram.of(Scales.gather(features, FIVE, Regressed()), frozenset([1, 3])), []
    train = gram.trains[FIVE.of_row]
    network = networks.Network(gram, truth[train], 3 * (truth is CODES), [0])
    monkeypatch.setattr(network, "step", found.extend)
    networks.step(features, 0, [network])

    given = [torch.tensor(p, dtype=float, requires_grad=True) for p in network.parameters]
    z, y = torch.tensor(StandardScaler().fit_transform(X[train])), torch.tensor(truth[train])
    logits = (z @ given[0].T + given[1]).relu() @ given[2].T + given[3]
    if truth is CODES:
        torch.nn.functional.cross_entropy(logits, y).backward()
    else:
        ((logits[:, 0] - (y - y.mean()) / y.std(correction=0)) ** 2 / 2).mean().backward()
    for gradient, parameter in zip(found, given, strict=True):
        np.testing.assert_allclose(gradient, parameter.grad, atol=1e-6)


@pytest.mark.parametrize("count", [3, 7])
def test_a_folds_mlp_is_repeatable_and_owes_nothing_to_the_fold(store_of, count):
    folds, x, y = folds_of(GROUPS % count), X.copy(), Y.copy()
    mine = folds.of_row == 1
    x[mine, 7:], y[mine] = 3 * x[mine, :6:-1], 100 - y[mine]
    first, again, changed = (
        [outputs(probe, X) for probe in fitted(store_of, *given, folds, kind="mlp").probes]
        for given in [(X, Y), (X, Y), (x, y)]
    )
    np.testing.assert_array_equal(first, again)
    np.testing.assert_allclose(changed[1], first[1], atol=0.02)
    assert np.abs(changed[0] - first[0]).max() > 1


def test_a_pass_predicts_what_the_tensors_do(store_of, brief):
    folds, truths = folds_of(GROUPS % 7), [CODES, Y, CODES // 2]
    features, method = layer(store_of, X, truths, folds)
    found = learners.fit(features, folds, [True, False, True], Learner("mlp"), method).values()
    for each, predicted in zip(found, predict(features, [f.probes for f in found]), strict=True):
        expected = np.array([outputs(probe, X) for probe in each.probes])[folds.of_row, range(200)]
        np.testing.assert_allclose(predicted, expected, atol=1e-4)


def test_windows_cover_a_sorted_layer_evenly_and_read_only_their_tiles(store_of, monkeypatch):
    row, reads, read = np.arange(20_000), [], Tile.read
    features, _ = layer(store_of, row[:, None] * 1.0, [row], folds_of(row % 5), tile_rows=100)
    monkeypatch.setattr(Tile, "read", lambda tile: reads.append(tile) or read(tile))

    def met(turn):
        found = sampled(features, 1280, turn).joined(list)
        for part, values in found:
            np.testing.assert_array_equal(values[:, 0] + features.origin, part.truths[0])
        return np.concatenate([part.truths[0] for part, _ in found])

    assert np.bincount(met(1) // 2000).tolist() == [128] * 10
    assert len(reads) <= 30
    assert len(np.unique([met(turn) for turn in range(40)])) == len(row)


def test_an_mlp_learns_from_windows_of_a_sorted_store(store_of, monkeypatch):
    monkeypatch.setattr(mlp, "STEP_ROWS", 1024)
    monkeypatch.setattr(mlp, "CHECK_ROWS", 2048)
    monkeypatch.setattr(mlp, "MOST_STEPS", 40)
    x = np.random.default_rng(0).normal(size=(6000, 4))
    x = x[np.argsort(x[:, 0] * x[:, 1] > 0, kind="stable")]
    store = store_of(x, label=x[:, 0] * x[:, 1] > 0)
    assert value(aqstore.probe(store, probe="mlp", controls=False), "accuracy") > 0.95


@pytest.mark.parametrize("kind", ["means", "mlp"])
@pytest.mark.parametrize("y", [Y, classes_of(Y, 3), np.where(Y > 1, 0.5, 1.5)])
def test_a_pipeline_predicts_what_the_probe_does(store_of, brief, kind, y):
    results = aqstore.probe(store_of(X, y=y), target="y", probe=kind, controls=False)
    pipeline = pickle.loads(pickle.dumps(results.pipeline(0)))
    expected = pytest.approx(results.predict(X, 0)["prediction"].tolist(), abs=1e-4)
    assert pipeline.predict(X).tolist() == expected
    assert np.isnan(results.probe(0)["penalty"]).all()
    if kind == "means" and len(set(y)) > 2:
        assert clone(pipeline).fit(X, y).predict(X).tolist() == expected


@pytest.mark.parametrize("kind", ["means", "mlp"])
def test_a_layer_that_never_varies_gives_no_probe_a_score(store_of, brief, kind):
    store = store_of(np.full((200, 8), 0.3), score=Y, label=Y > 1, group=GROUPS)
    results = aqstore.probe(store, probe=kind)
    assert value(results, "auroc") == 0.5
    assert value(results, "r2") < 0
    assert np.ptp(results.pipeline(0, "score").predict(NOISE[:, :8])) == 0


@pytest.mark.parametrize("device", EVERY_DEVICE)
@pytest.mark.parametrize("options", [{"probe": "means"}, {"probe": "mlp"}, {"c": "0.1,1"}])
def test_torch_fits_what_numpy_does(store_of, brief, monkeypatch, device, options):
    monkeypatch.setattr(mlp, "STEP_ROWS", 150)
    x = X * np.where(np.arange(12) == 7, 1e25, 1)
    store = store_of(np.stack([x, x**2 % 1]), score=Y, label=CODES, group=GROUPS)
    expected, found = (aqstore.probe(store, device=d, out=d, **options) for d in ("cpu", device))
    for column in ("value", "headline"):
        np.testing.assert_allclose(found.scores[column], expected.scores[column], atol=0.01)


@pytest.mark.parametrize("options", [{"probe": "means"}, {"probe": "mlp"}, {"c": "0.1,1"}])
def test_rows_spread_over_a_cluster_fit_as_on_threads(lab, store_of, brief, monkeypatch, options):  # noqa: F811
    monkeypatch.setattr(plans, "TILE_BYTES", 0)  # tiles of 1,024 rows
    monkeypatch.setattr(mlp, "STEP_ROWS", 256)
    x, y, groups = problem(0, 2500, 8)
    store, options = store_of(x, label=y > 0, group=groups), options | {"device": "cpu"}
    with lab.counting_reads() as rows:
        found = aqstore.probe(store, scheduler=lab.client, out="cluster", **options).scores
    assert min(rows) > 1000
    expected = aqstore.probe(store, **options).scores
    np.testing.assert_allclose(found["value"], expected["value"], atol=0.002)
