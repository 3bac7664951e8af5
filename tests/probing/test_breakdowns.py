"""Scores by a column's values, across them, for each head, and with groups ignored."""

import numpy as np
import pandas as pd
import pytest
import tiny_models as tiny
from click.testing import CliRunner
from references import ALPHAS, assert_nested_ridge, logistic, value
from scipy.optimize import minimize_scalar
from scipy.special import expit, softmax
from sklearn.linear_model import Ridge
from sklearn.metrics import accuracy_score, log_loss, r2_score
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import aqstore
from aqstore import AqstoreError
from aqstore.cli import main

RANDOM = np.random.default_rng(0)
CONCEPT, KIND = np.divmod(np.arange(180), 3)
LANGUAGE = np.array(["en", "es", "fr"])[KIND]
SCORE = RANDOM.normal(size=60)[CONCEPT]
X = RANDOM.normal(size=(180, 6)).astype(np.float32)
X[:, 0] += 2 * SCORE * np.where(LANGUAGE == "fr", -1, 1)
X[:, 1] += SCORE


@pytest.fixture
def store(store_of):
    return store_of(X, score=SCORE, label=SCORE > 0, group=CONCEPT, language=LANGUAGE)


def printed(*arguments):
    done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    return " ".join(done.stdout.split())


def test_by_scores_each_values_held_out_predictions(store):
    results = aqstore.probe(store, by="Language")
    for target, metric, scorer in [
        ("score", "r2", r2_score),
        ("label", "accuracy", accuracy_score),
    ]:
        by_language = results.predictions(0, target).groupby(LANGUAGE)
        expected = {name: scorer(rows["truth"], rows["prediction"]) for name, rows in by_language}
        for table, column in [(results.breakdown, "value"), (results.controls, "headline")]:
            found = table[table["metric"] == metric].dropna(subset="level")
            assert dict(zip(found["level"], found[column], strict=True)) == pytest.approx(expected)
    assert any("not beat its baselines within language=fr" in line for line in results.remarks)
    assert "The headline's AUROC by language" in printed("info", results.path)


def test_a_probe_is_not_judged_within_a_band_of_its_own_target(store_of):
    tier = np.digitize(SCORE, np.quantile(SCORE, [0.25, 0.5, 0.75]))
    score = tier + SCORE / 9
    results = aqstore.probe(store_of(X / 4 + score[:, None], score=score, tier=tier), by="tier")
    assert results.controls.dropna(subset="level")["beats_baselines"].isna().all()
    shown = printed("info", results.path)
    assert "does not beat" not in shown
    assert "score varies little or not at all within tier=0, 1, 2, 3" in shown
    assert [f"{name} by tier" in shown for name in ("R²", "MAE", "accuracy", "AUROC")] == [
        0,
        1,
        1,
        0,
    ]


def test_many_values_that_fall_short_share_a_sentence(store_of):
    results = aqstore.probe(store_of(0 * X, score=SCORE, part=np.arange(180) % 10), by="part")
    (said,) = [remark for remark in results.remarks if "within" in remark]
    assert "in R² within 10 of the 10 values of part" in said


def test_by_needs_its_column_in_a_test_set(store, store_of):
    with pytest.raises(AqstoreError, match="No test set has the column 'language'"):
        aqstore.probe(store, target="score", test=store_of(X, score=SCORE), by="language")


def test_by_takes_a_column_of_one_value_but_not_of_none():
    rows = pd.DataFrame({"score": np.arange(12.0), "one": "a", "none": ""})
    store = aqstore.from_arrays(np.arange(24.0).reshape(1, 12, 2), rows, "s.zarr")
    assert set(aqstore.probe(store, by="one", controls=False).breakdown["level"]) == {"a"}
    with pytest.raises(AqstoreError, match="1 to 1,000 values, and 'none' has 0"):
        aqstore.probe(store, by="none")


def test_by_is_shown_without_controls(store):
    results = aqstore.probe(store, target="score", by="language", controls=False)
    assert f"fr {results.records[0]['by']['fr']:.3f}" in printed("info", results.path)


def test_a_wide_transfer_matrix_breaks_no_name_or_number(store_of):
    names = [f"language_{n}" for n in range(9)]
    results = aqstore.probe(store_of(X, score=SCORE, part=names * 20), transfer="part", alphas=1)
    words = printed("info", results.path).split()
    assert {*names, *(f"{v:.3f}" for v in results.transfer.query("metric == 'r2'")["value"])} <= {
        *words
    }


@pytest.mark.parametrize("options", [{"select": "same-folds"}, {"ignore_groups": True}, {}])
def test_a_biased_headline_is_marked_and_not_recommended(store, options):
    shown = printed("info", aqstore.probe(store, target="score", **options).path)
    assert ("report the headline" in shown) == (not options)
    assert ("its baselines (biased)" in shown) == bool(options)


def test_only_the_layers_that_made_the_headline_are_named(store_of):
    x = X + np.random.default_rng(1).normal(size=(8, *X.shape)) / 9
    results = aqstore.probe(store_of(x, score=SCORE, split=np.where(KIND, "train", "test")))
    *others, final = [own["layer"] for own in results.findings["chosen"]]
    assert set(others) - {final}
    assert f"pool, layer {final}." in printed("info", results.path)


def test_transfer_trains_on_one_value_and_holds_out_each_tested_group(store):
    results = aqstore.probe(store, target="score", transfer="language", alphas=1)
    found = results.transfer.query("metric == 'r2'").set_index(["train", "test"])["value"]
    x, y = X.reshape(60, 3, 6).astype(float), SCORE[::3]
    model = make_pipeline(StandardScaler(), Ridge())
    folds = list(GroupKFold(5).split(y, groups=np.arange(60)))
    for (train, test), score in found.items():
        ours, theirs = (x[:, ["en", "es", "fr"].index(name)] for name in (train, test))
        predicted = np.empty(60)
        for kept, held in folds:
            predicted[held] = model.fit(ours[kept], y[kept]).predict(theirs[held])
        within = cross_val_score(model, ours, y, cv=folds).mean()
        assert score == pytest.approx(within if train == test else r2_score(y, predicted), abs=1e-5)
    assert len(found) == 9
    assert found["en", "fr"] < 0 < 0.5 < found["en", "es"]
    assert len(results.records) == 3
    assert "R² at layer 0, from each language to each" in printed("info", results.path)


def test_transfer_passes_over_a_value_that_cannot_train(store_of, said):
    label = np.where(LANGUAGE == "fr", True, SCORE > 0)
    results = aqstore.probe(store_of(X, label=label, language=LANGUAGE), transfer="language")
    assert set(results.transfer["train"]) == {"en", "es"}
    assert set(results.transfer["test"]) == {"en", "es", "fr"}
    assert "No probe of label is trained on language=fr" in said()


def test_splitting_pairs_falls_below_chance_and_is_labelled(store_of):
    pair, label = np.divmod(np.arange(120), 2)
    x = RANDOM.normal(size=(60, 100))[pair] + RANDOM.normal(size=(120, 100)) / 5
    store = store_of(x, label=label, pair_id=pair)
    together, split = aqstore.probe(store), aqstore.probe(store, ignore_groups=True)
    assert split.folds().groupby(pair)["fold"].nunique().mean() > 1.5
    assert value(split, "auroc") < 0.2 < 0.4 < value(together, "auroc")
    assert split.scores["grouped"].tolist() == together.scores["value"].tolist()
    shown = printed("info", split.path)
    assert "with groups and pairs split (biased)" in shown
    assert "pair-splitting protocol" in shown


def test_a_seed_deals_whole_groups_anew(store):
    folds = [aqstore.probe(store, target="score", seed=seed).folds() for seed in (None, 0, 1, 1)]
    assert len({tuple(own["fold"]) for own in folds}) == 3
    for own in folds:
        assert own.groupby(CONCEPT)["fold"].nunique().max() == 1
        assert set(own["fold"].value_counts()) == {36}


def extract(model, texts=None, **options):
    rows = pd.DataFrame({"text": texts or tiny.sentences(60), "score": SCORE[::3]})
    return aqstore.extract(model, rows, tokenizer=tiny.tokenizer(), pool="mean", **options)


def test_each_head_is_probed_on_its_own_features(small_segments):
    store = extract(tiny.model(), site="resid,heads", layers="1-2")
    results = aqstore.probe(store, per_head=True, alphas=ALPHAS)
    (array,) = store.arrays("heads")
    scores = results.scores.query("metric == 'r2'").set_index(["layer", "head"])
    assert list(scores.index) == [(layer, head) for layer in (1, 2) for head in range(array.heads)]
    assert scores.index[scores["best"]].tolist() == [scores["value"].idxmax()]
    x = store.activations(2, site="heads", head=1).compute().astype(float)
    assert_nested_ridge(results, x, SCORE[::3], layer=2, head=1)
    aqstore.push(store, "sent.zarr", results=results)
    sent = aqstore.open_results(f"sent.zarr/_results/{results.path.name}")
    assert sent.predictions(2, head=1).equals(results.predictions(2, head=1))
    assert sent.findings == results.findings
    with pytest.raises(AqstoreError, match="Give `head` one of 0, 1"):
        results.probe(2)


def test_another_models_store_is_a_test_set_only_by_force():
    changed = tiny.model()
    next(changed.parameters()).data.mul_(1.1)
    store = extract(tiny.model(), layers=1, out="a")
    other = extract(changed, [f"very {text}" for text in tiny.sentences(60)], layers=1, out="b")
    with pytest.raises(AqstoreError, match=r"different models or revisions.*--force"):
        aqstore.probe(store, test=other)
    assert "another model or revision" in aqstore.probe(store, test=other, force=True).remarks[0]


def test_a_prompt_in_another_case_is_predicted_by_the_probe_that_never_saw_it(store_of):
    texts = [f"straße {n}" for n in range(180)]
    upper = store_of(X[::-1], text=[text.upper() for text in texts[::-1]], score=SCORE[::-1])
    folds = aqstore.probe(store_of(X, text=texts, score=SCORE), test=upper).folds()["fold"]
    assert folds[:180].tolist() == folds[180:].tolist()[::-1]


def test_calibration_is_temperature_scaling_on_other_folds(store_of):
    x = RANDOM.normal(size=(300, 120)).astype(np.float32)
    label = (x[:, :3] + RANDOM.normal(size=(300, 3)) + [1, 0, 0]).argmax(axis=1)
    results, names = aqstore.probe(store_of(x, label=label)), ["p(0)", "p(1)", "p(2)"]
    raw, shares = results.predictions(0), np.bincount(label) / 300

    def scaled(chances, sharpness):
        return softmax(sharpness * np.log(chances / shares) + np.log(shares), axis=1)

    def best(rows):
        chances = raw[names].to_numpy()[rows]
        return minimize_scalar(lambda s: log_loss(label[rows], scaled(chances, s)), bounds=(0, 4)).x

    found, first = results.predictions(0, calibrated=True)[names], (raw["fold"] == 0).to_numpy()
    np.testing.assert_allclose(
        found[first], scaled(raw[names].to_numpy()[first], best(~first)), atol=1e-3
    )
    assert log_loss(label, found) < log_loss(label, raw[names]) - 0.3
    new = RANDOM.normal(size=(20, 120))
    expected = scaled(logistic().fit(x.astype(float), label).predict_proba(new), best(slice(None)))
    np.testing.assert_allclose(results.predict(new, 0)[names], expected, atol=0.01)


def test_a_difference_of_means_is_calibrated_to_uneven_classes(store_of):
    random = np.random.default_rng(0)
    label = random.random(3000) < 0.1
    x = random.normal(size=3000) + 2 * label
    results = aqstore.probe(store_of(x[:, None], label=label), probe="means", controls=False)
    true = expit(2 * x - 2 + np.log(1 / 9))
    np.testing.assert_allclose(results.predictions(0, calibrated=True)["p(True)"], true, atol=0.08)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "lang"}, "lang"),
        ({"transfer": "group"}, "2 to 30 values, and 'group' has 60"),
        ({"transfer": "label", "target": "label"}, "No probe can be trained"),
        ({"per_head": True}, "Extract with --site heads"),
        ({"probe": "forest"}, "linear, means"),
        ({"c": "0"}, "--c takes positive numbers"),
    ],
)
def test_mistakes_are_named(store, options, message):
    with pytest.raises(AqstoreError, match=message):
        aqstore.probe(store, **options)
