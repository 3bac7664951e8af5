"""Every kind of run has a report, of as much as its data allows."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny_models as tiny
from analysis.planted import layered, lexicon_rows, probed
from reported import Page, lexicon_run, numbers
from sharing import servers

import aqstore
from aqstore.analysis import samples
from aqstore.store.importing import Computed, store_computed

ARCHIVE = Path(__file__).parents[1] / "store/archive"
NEED_THE_STORE = {"First two principal components", "The activations in 3-D"}


@pytest.mark.parametrize("run", ["v1/results", "results-v2/heads", "results-v2/mlp"])
def test_archived_runs(run):
    page, best = Page(ARCHIVE / run), aqstore.open_results(ARCHIVE / run).scores.query("best")
    assert f"{best['value'].iloc[0]:z.3f} on" in page.summary
    assert "Worst failures" in page.titles


@pytest.mark.parametrize("trouble", ["cannot be opened", "has changed"])
def test_without_its_store_a_run_shows_its_scores_and_names_no_folder(trouble):
    results = lexicon_run()
    shutil.rmtree("run.zarr")
    if trouble == "has changed":
        lexicon_run(seed=1, out="other")
    page = Page(results)
    assert trouble in page.summary
    assert {"R² by layer", "Prompts through the layers", "Worst failures"} < {*page.titles}
    assert not NEED_THE_STORE & {*page.titles}
    assert str(Path.cwd()) not in page.html


def test_a_run_on_a_server_reads_as_it_does_at_home(monkeypatch):
    monkeypatch.setenv("AQSTORE_CACHE", "cache")
    home = Page(results := lexicon_run(layers="2-3"))
    aqstore.push("run.zarr", "www/run.zarr", results=[results])
    with servers.Files("www") as server:
        away = Page(f"{server.url}/run.zarr/_results/run?key=secret")
    assert (away.summary, away.texts("figure")) == (home.summary, home.texts("figure"))
    assert "key=secret" not in away.html


def test_each_test_set_has_its_own_curve_and_verdict():
    rows = lexicon_rows(each=10, templates=2)
    rows["split"] = np.array(["train", "train", "train", "dev", "test"])[rows["word_id"] % 5]
    results = probed("run", layered(rows), rows, controls=True, by="template_id")
    page = Page(results, csv=True)
    for part in ("dev", "test"):
        scores = results.scores.query(f"metric == 'r2' and test == 'split={part}'")
        curve = numbers(f"r2-by-layer-on-split-{part}").query("series == 'resid, last pool'")
        np.testing.assert_allclose(curve["value"], scores["value"])
        assert f"its baselines on split={part} in R²" in page.summary


def test_heads_are_mapped():
    rows = lexicon_rows(each=6, templates=2)
    values = np.concatenate([layered(rows, (0.1, 0.2), 2, head) for head in range(4)], axis=2)
    values[0, :, :2] = 0
    part = Computed("heads", "last", [1, 2], 8, lambda span: values[:, span], heads=4)
    options = {"text_column": "text", "target": "score", "group": None, "overwrite": False}
    store = store_computed([part], rows, Path("s.zarr"), **options)
    results = aqstore.probe(store, per_head=True, by="template_id", controls=False)
    page = Page(results, csv=True)
    place = "head {head} of layer {layer}, last pool".format(**results.scores.query("best").iloc[0])
    assert f"At {place}, the low tiers" in page.summary
    expected = results.scores.query("metric == 'r2'")[["layer", "head", "value"]]
    np.testing.assert_allclose(numbers("r2-by-head")[[*expected]], expected)
    assert len(numbers("negativity-ratio-by-head")) == 7
    best = results.scores.query("best and metric == 'r2'")["by"].item()
    assert numbers("r2-by-template_id")["value"].tolist() == pytest.approx([*best.values()])


def test_tokens_are_shown_as_tokens():
    texts = [f"the w{n} was {['good', 'bad'][n % 2]}" for n in range(12)]
    rows = pd.DataFrame({"text": texts, "tag": [["a", "b", "a", "c"]] * 12})
    options = {"tokenizer": tiny.tokenizer(), "pool": "tokens", "layers": "1-2"}
    store = aqstore.extract(tiny.model(), rows, out="s.zarr", **options)
    page = Page(aqstore.probe(store, target="tag"))
    assert "a: the" in page.texts("svg text")
    assert {*page.titles} > NEED_THE_STORE


def test_rows_with_no_text_many_classes_and_activations_that_never_vary(store_of):
    values = np.random.default_rng(0).normal(size=(2, 150, 4))
    kinds = [f"kind {n % 30}" for n in range(150)]
    many = aqstore.probe(store_of(values, kind=kinds, half=[0, 1] * 75), target="kind,half")
    flat = aqstore.probe(store_of(0 * values, score=values[0, :, 0]), controls=False)
    page = Page(many, flat)
    assert page.titles.count("Prompts through the layers") == 3
    assert page.summary.count("The rows have no texts") == 1


def test_languages_frequencies_and_samples(monkeypatch):
    monkeypatch.setattr(samples, "MOST_UNITS", 50)
    rows = lexicon_rows(each=12, templates=2)
    rows["language"] = np.where(rows["word_id"] % 2, "fr", "en")
    rows["word"] = rows["word"].mask(rows["word_id"] % 3 == 0, "chat")
    page = Page(probed("run", layered(rows, [0.1]), rows))
    assert {"Negativity ratio by language", "Error against frequency (H6)"} < {*page.titles}
    assert any("a sample of 100 of 120 rows" in note for note in page.texts(".notes li"))
    assert "analyses use samples" in page.summary
