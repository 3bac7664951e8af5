"""`analyze` on small stores, against a plain recomputation."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from planted import QUICK, layered, lexicon_rows, one, probed
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score

import aqstore
from aqstore import AqstoreError
from aqstore.analysis import samples
from aqstore.cli import main

ROWS = lexicon_rows()
VALUES = layered(ROWS)


pytestmark = pytest.mark.usefixtures("few_draws")


@pytest.fixture
def results():
    return probed("run", VALUES, ROWS)


def contents(*folders):
    return {p: p.read_bytes() for folder in folders for p in Path(folder).rglob("*") if p.is_file()}


def test_the_quantities_are_those_of_a_plain_recomputation(results):
    analysis = aqstore.analyze(results, **QUICK)
    r2 = results.scores.query("metric == 'r2'")["value"].to_numpy()
    by_row = np.array([results.predictions(layer)["prediction"] for layer in range(4)])
    by_word, tiers = by_row.reshape(4, -1, 3).mean(axis=2), ROWS["tier"].to_numpy()[::3]

    def delta(a, b):
        return np.sign(np.subtract.outer(by_word[3, tiers == b], by_word[3, tiers == a])).mean()

    low, high = ([abs(delta(a + n, b + n)) for a, b in [(0, 1), (0, 2), (1, 2)]] for n in (0, 2))
    pc1 = PCA(1).fit_transform(VALUES[3])[:, 0]
    expected = {
        ("H1", "tau"): stats.kendalltau(range(4), r2).statistic,
        ("H4", "pc1_share"): PCA().fit(by_word.T).explained_variance_ratio_[0],
        ("H5", "ratio"): sum(low) / sum(high),
        ("H7", "ratio"): (r2[2] - r2[1]) / ((r2[3] - r2[0]) / 3),
        ("H7", "depth"): 2 / 3,
        ("Geometry", "silhouette"): silhouette_score(VALUES[3], ROWS["tier"], metric="cosine"),
        ("Geometry", "pc1_rho"): abs(stats.spearmanr(pc1, ROWS["score"]).statistic),
        ("Geometry", "pca_2d_share"): PCA(2).fit(VALUES[3]).explained_variance_ratio_.sum(),
        ("Geometry", "pca_3d_share"): PCA(3).fit(VALUES[3]).explained_variance_ratio_.sum(),
        ("H3", "large_pairs"): sum(abs(delta(a, b)) >= 0.474 for b in range(5) for a in range(b)),
        ("Variance", "eta2_word"): by_word[3].var() / by_row[3].var(),
        ("Variance", "eta2_template"): by_row[3].reshape(-1, 3).mean(0).var() / by_row[3].var(),
        ("Sensitivity", "mean_range"): np.ptp(by_row, axis=0).mean(),
    }
    assert {key: one(analysis, *key)["value"] for key in expected} == pytest.approx(expected, 1e-4)
    assert one(analysis, "H3", "delta", low_tier=3, high_tier=4)["value"] == pytest.approx(
        delta(3, 4)
    )
    assert one(analysis, "H5", "ratio")["layer"] == 3
    assert analysis.tables["layers"]["ratio"][3] == one(analysis, "H5", "ratio")["value"]
    assert analysis.tables["words"]["prediction"].tolist() == pytest.approx(by_word[3])
    errors = abs(by_row[3] - ROWS["score"])
    assert analysis.tables["failures"]["row"].tolist() == (
        errors[errors.groupby(ROWS["word"]).idxmax()].nlargest(20).index.tolist()
    )
    assert not [record for record in analysis.records if record["id"] == "Flag"]


def test_the_json_is_strict_and_nothing_else_is_written(results):
    before = contents("run", "run.zarr")
    Path("saved").mkdir()
    Path("saved/analysis.json.partial").touch()  # as a kill leaves it
    arguments = ["analyze", "run", "--permutations", "0", "--seeds", "0"]
    printed = CliRunner().invoke(main, [*arguments, "--json", "--out", "saved"]).stdout
    records = json.loads(printed, parse_constant=pytest.fail)
    assert contents("run", "run.zarr") == before
    assert all((record["value"] is None) == bool(record["reason"]) for record in records)
    ids = {f"H{n}" for n in range(1, 8)} | {"Geometry", "Variance", "Seeds", *"AEHIO"}
    assert {record["id"] for record in records} == ids | {"Failures", "Sensitivity"}
    assert json.loads(Path("saved/analysis.json").read_bytes())["records"] == records
    assert pd.read_parquet("saved/pca.parquet")["text"].tolist() == ROWS["text"].tolist()

    shown = CliRunner().invoke(main, [*arguments, "--layer", "2", "--out", "saved"]).stdout
    assert "at layer 2" in shown
    assert "ratio ÷ null" in shown
    assert "No H, I: it runs the model, so it needs --stability." in shown


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "run/analysis"}, "inside a store or a probe run"),
        ({"out": "run.zarr"}, "inside a store or a probe run"),
        ({"out": "."}, "already holds something else"),
        ({"pool": "mean"}, "has no pool 'mean'. It has last"),
        ({"layer": 9}, "no layer 9"),
        ({"seeds": 1}, "2 or more"),
        ({"corpus": "absent.txt"}, "absent.txt"),
    ],
)
def test_a_mistake_is_named(results, options, message):
    with pytest.raises(AqstoreError, match=message):
        aqstore.analyze("run", **options)


@pytest.mark.parametrize("fate", ["has changed", "cannot be opened"])
def test_a_changed_or_missing_store_gives_no_wrong_number(results, fate):
    whole = aqstore.analyze(results, **QUICK)
    shutil.rmtree("run.zarr")
    if fate == "has changed":
        aqstore.from_arrays(VALUES[:, ::-1], ROWS[::-1], "run.zarr", pool="last")
    left = aqstore.analyze(results)
    for id, quantity in [("H5", "ratio"), ("Geometry", "silhouette"), ("Seeds", "sd"), ("O", "r2")]:
        assert fate in one(left, id, quantity)["reason"]
    for record in left.records:
        if record["value"] is not None and record["id"] != "Failures":
            assert record["value"] == one(whole, record["id"], record["quantity"])["value"]
    assert one(left, "H7", "ratio")["value"] > 1
    assert one(left, "H7", "ratio")["blind"] is None
    assert fate in left.remarks[0]


def test_a_layer_that_knows_only_the_template_is_flagged():
    values = VALUES.copy()
    values[0] = VALUES[0, ROWS["template_id"]]
    results = probed("run", values, ROWS)
    analysis = aqstore.analyze(results, **QUICK)
    r2 = results.scores.query("metric == 'r2'")["value"].to_numpy()
    assert one(analysis, "Flag", "blind_layer")["layer"] == 0
    assert one(analysis, "H7", "ratio_without_blind_layers")["value"] == pytest.approx(
        (r2[2] - r2[1]) / ((r2[3] - r2[1]) / 2)
    )
    assert (
        "does not vary" in one(aqstore.analyze(results, layer=0, **QUICK), "H5", "ratio")["reason"]
    )


def test_an_asymmetry_is_found_in_the_one_language_that_has_it():
    english = lexicon_rows(each=40, templates=1)
    french = english.assign(language="fr", text="le " + english["text"])
    flattened = french.assign(score=french["score"].clip(upper=0.6))
    values = np.hstack([layered(own, [0.1], seed=n) for n, own in enumerate([english, flattened])])
    analysis = aqstore.analyze(probed("run", values, pd.concat([english, french])), **QUICK)
    assert one(analysis, "N", "ratio", language="fr")["p"] < 0.01
    assert one(analysis, "N", "ratio", language="en")["p"] > 0.05
    assert one(analysis, "H5", "ratio")["n"] == 400
    assert "translations count as independent" in " ".join(analysis.remarks)


def test_matched_prompts_are_set_against_their_twins():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"pair_id": np.arange(80) // 2, "label": ["real", "unreal"] * 40})
    rows = rows.assign(tier="matched", text=[f"[bold]prompt {n}" for n in range(80)])
    values = random.normal(size=(2, 40, 4)).repeat(2, axis=1)
    values[1, 1::2, 0] += 1
    values[1, [6, 7], 0] = [5, -5]
    results = probed("run", values, rows, target="label")
    analysis = aqstore.analyze(results, **QUICK)
    chances = results.predictions(1)["p(unreal)"].to_numpy()
    table = analysis.tables["sensitivity"]
    assert table["twin"].tolist() == (np.arange(80) ^ 1).tolist()
    assert table["twin_gap"].tolist() == pytest.approx((chances[1::2] - chances[::2]).repeat(2))
    assert one(analysis, "Sensitivity", "twins_ordered")["value"] == pytest.approx(39 / 40)
    failures = analysis.tables["failures"]
    assert set(failures["text"][:2]) == {"[bold]prompt 6", "[bold]prompt 7"}
    assert (failures["truth"] != failures["prediction"]).all()
    assert "regressed target" in one(analysis, "H5", "ratio")["reason"]
    shown = CliRunner().invoke(main, ["analyze", "run", "--permutations", "0", "--seeds", "0"])
    assert "real read as unreal: [bold]prompt 6" in shown.stdout


def test_a_store_with_only_a_target_gives_what_it_can():
    rows = pd.DataFrame({"size": 10 * ROWS["score"]})
    analysis = aqstore.analyze(probed("run", VALUES, rows, target="size"), **QUICK)
    assert one(analysis, "H5", "ratio")["reason"] == "the store has no `tier` column"
    assert one(analysis, "H6", "rho_frequency")["reason"] == "the store has no `word` column"
    assert one(analysis, "Geometry", "pc1_rho")["value"] > 0.8


def test_test_rows_and_rows_left_out_play_no_part():
    rows = ROWS.assign(split=np.where(ROWS["word_id"] % 4, "train", "test"))
    kept = ((rows["split"] == "train") & (rows["template_id"] > 0)).to_numpy()
    found = aqstore.analyze(probed("all", VALUES, rows, where="template_id!=0"), **QUICK)
    alone = aqstore.analyze(probed("some", VALUES[:, kept], ROWS[kept]), **QUICK)
    np.testing.assert_allclose(found.frame["value"], alone.frame["value"], atol=1e-5)
    assert found.tables["failures"]["text"].equals(alone.tables["failures"]["text"])


def test_a_large_run_is_sampled_by_whole_words_and_says_so(results, monkeypatch):
    whole = aqstore.analyze(results, **QUICK).tables
    monkeypatch.setattr(samples, "MOST_UNITS", 40)
    analysis = aqstore.analyze(results, **QUICK)
    words = analysis.tables["words"].set_index("word")["prediction"]
    assert words.equals(whole["words"].set_index("word")["prediction"][words.index])
    assert one(analysis, "H5", "ratio").items() >= {"n": 40, "sampled": True}.items()
    assert analysis.tables["failures"].equals(whole["failures"])
    assert "120 of 180 rows, from 40 of 60 words" in " ".join(analysis.remarks)


def test_words_in_narrow_contexts_are_found_in_a_corpus(results):
    random, words = np.random.default_rng(0), ROWS.drop_duplicates("word")
    lines = [
        " ".join([word, *(f"t{n}" for n in random.integers(2 + 8 * tier, size=8))])
        for word, tier in zip(words["word"], words["tier"], strict=True)
        for _ in range(8)
    ]
    Path("corpus.txt").write_text("\r\n\r\n".join(lines), encoding="utf-8-sig")
    record = one(aqstore.analyze(results, corpus="corpus.txt", **QUICK), "A", "rho")
    assert record["value"] < -0.8
    assert record["n"] == 60


def test_a_run_is_analysed_without_torch(results):
    check = "aqstore.analyze('run', seeds=0, permutations=0); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", f"import sys, aqstore; {check}"], check=True)


def test_with_uneven_classes_the_layer_is_the_one_that_the_run_marks(store_of):
    random = np.random.default_rng(0)
    label, x = np.arange(300) < 20, random.normal(size=(300, 40))
    run = aqstore.probe(store_of([0 * x, x + 0.3 * label[:, None]], label=label), controls=False)
    assert run.scores.query("metric == 'accuracy'")["value"].is_monotonic_decreasing
    found = aqstore.analyze(run, permutations=0, seeds=0).frame
    assert set(found.query("id == 'Failures'")["layer"]) == {1}
