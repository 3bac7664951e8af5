"""docs/format.md against the writer, and the archived samples against the reader."""

import json
import re
from pathlib import Path

import made_stores as made
import numpy as np
import pandas as pd
import pytest
import tiny_models as tiny
import xarray as xr

import aqstore
from aqstore.store.appending import append, staging

PAGE = (Path(__file__).parents[2] / "docs/format.md").read_text(encoding="utf-8")
ARCHIVE = Path(__file__).parent / "archive"


def table(heading):
    """The first table under a heading: each line's first name, and the other names in it."""
    lines = re.search(rf"# {heading}\n.*?\n((?:\|[^\n]*\n)+)", PAGE, re.S)[1].splitlines()[2:]
    return {first: rest for first, *rest in (re.findall("`(.+?)`", line) for line in lines)}


def assert_files_are_those_of(heading, *folders):
    files = [p.relative_to(at).as_posix() for at in folders for p in at.rglob("*") if p.is_file()]
    names = [re.escape(name).replace(r"\{file\}", ".+") for name in table(heading)]
    patterns = [re.sub(r"\\{\w+\\}", "[^/]+", name) for name in names]
    assert [name for name in files if not any(re.fullmatch(p, name) for p in patterns)] == []
    assert [p for p in patterns if not any(re.fullmatch(p, name) for name in files)] == []


@pytest.fixture
def store(small_segments):
    rows = pd.DataFrame({"text": tiny.sentences(38), "score": np.arange(38) / 38})
    return aqstore.extract(tiny.model(), rows, tokenizer=tiny.tokenizer(), layers="1,3")


@pytest.fixture
def appended():
    """With the pool `tokens`."""
    folder = made.extract(made.prompts(9)).path
    append(folder, made.extract(made.prompts(12, 9), staging(folder)))
    return aqstore.open(folder)


def test_the_page_lists_what_tokens_and_appends_add(appended):
    assert list(aqstore.info(appended)["appended"][0]) == table("The manifest")["appended"]
    assert (
        appended.tables.read("_tokens", 0).column_names
        == table("Files")["_tokens/{segment}.parquet"]
    )
    plain = xr.open_zarr(appended.path, group="ragged/1")["resid_tokens"]
    assert plain.dims == ("resid_layer", "token", "resid_feature")
    assert set(plain.coords) == {"resid_layer", *table("Tokens")}


def test_the_page_lists_the_stores_files_and_fields(store, appended):
    aqstore.push(store, "sent.zarr", results=aqstore.probe(store, layers=1))
    assert_files_are_those_of("Files", Path("sent.zarr"), appended.path)
    manifest, fields = json.loads((store.path / "manifest.json").read_text()), table("The manifest")
    assert list(manifest) == list(fields)
    for name in ("recipe", "provenance"):
        assert list(manifest[name]) == fields[name]
    for name in ("arrays", "segments"):
        assert list(manifest[name][0]) == fields[name]
    assert list(store.token_stats) == table("Files")["_token_stats/{segment}.parquet"]


def test_the_pages_reader_agrees_with_zarr(store):
    page = {}
    exec(re.search(r"```python\n(import json.*?)```", PAGE, re.S)[1], page)
    found = [page["read_row"](store.path, 1, 3, row) for row in range(38)]
    np.testing.assert_array_equal(found, xr.open_zarr(store.path)["resid_last"].sel(resid_layer=3))


def test_the_page_lists_the_results_files_and_fields(store):
    results, files = aqstore.probe(store, pool="last"), table("The results folder")
    assert_files_are_those_of("The results folder", results.path)
    assert list(results.records[0]) == list(table("Score records"))
    assert list(results.run) == files["run.json"]
    assert list(results.folds()) == files["folds/{target}.parquet"]
    assert set(results.probe(1)) == set(files["probes/{target}/{array}/{layer}.safetensors"])


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_an_archived_store_opens_whole(version):
    store = aqstore.open(ARCHIVE / version / "store.zarr")
    expected = json.loads((ARCHIVE / version / "expected.json").read_text(encoding="utf-8"))
    aqstore.verify(store)
    assert (
        store.manifest.digest == json.loads((store.path / "manifest.json").read_bytes())["digest"]
    )
    assert store.rows.to_dict("list") == expected["rows"]
    assert store.token_stats.to_dict("list") == expected["token_stats"]
    if "tokens" in expected:
        assert store.tokens.rows[list(expected["tokens"])].to_dict("list") == expected["tokens"]
    for pool, values in expected["activations"].items():
        np.testing.assert_array_equal(tiny.stored(store, pool), np.float32(values))
        group = "ragged/0" if pool == "tokens" else None
        plain = xr.open_zarr(store.path, group=group)[f"resid_{pool}"].values.swapaxes(0, 1)
        np.testing.assert_array_equal(plain, np.float32(values))


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_archived_results_open_whole(version):
    results = aqstore.open_results(ARCHIVE / version / "results")
    expected = json.loads((ARCHIVE / version / "expected.json").read_text(encoding="utf-8"))
    assert not results.stale
    assert results.scores["value"].tolist() == expected["scores"]
    assert results.predictions(2)["prediction"].tolist() == expected["predictions"]
    assert results.probe(2)["coef"].tolist() == expected["coef"]


@pytest.mark.parametrize("run", ["heads", "mlp"])
def test_archived_results_with_controls_open_whole(run):
    results = aqstore.open_results(ARCHIVE / "results-v2" / run)
    expected = json.loads((ARCHIVE / "results-v2/expected.json").read_text(encoding="utf-8"))[run]
    cell, store = expected["cell"], aqstore.open(results.store_path)
    assert not results.stale
    assert results.scores["value"].dropna().tolist() == expected["scores"]
    assert results.controls["headline"].dropna().tolist() == expected["headlines"]
    assert results.remarks == expected["remarks"]
    assert results.predictions(**cell)["prediction"].tolist() == expected["predictions"]
    found = results.predict(store.activations(**cell).compute(), **cell)["prediction"]
    assert found.tolist() == pytest.approx(expected["in_sample"])


def test_an_archived_store_keeps_its_sources_labels_and_results():
    store = ARCHIVE / "v3/store.zarr"
    summary, fields = aqstore.info(store), table("The manifest")
    assert [(s["address"], s["rows"]) for s in summary["sources"]] == [("a.zarr", 8), ("b.zarr", 6)]
    assert summary["labels"] == [{"file": "lengths.csv", "key": ["word"], "columns": ["length"]}]
    assert set(summary["sources"][0]) == set(fields["sources"])
    assert set(summary["labels"][0]) == set(fields["labels"]) - {"aqstore label"}
    sent = aqstore.open_results(store / "_results/results")
    assert sent.records == aqstore.open_results(ARCHIVE / "v3/results").records
