from pathlib import Path

import made_stores as made
import numpy as np
import pandas as pd
import pytest
import tiny_models as tiny
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import aqstore
from aqstore import AqstoreError
from aqstore.console import byte_size

ROWS = made.prompts(30, n=range(30))


@given(
    rows=st.sets(st.integers(0, 29), min_size=1),
    layers=st.sets(st.sampled_from(made.LAYERS), min_size=1),
    pools=st.sets(st.sampled_from(["last", "tokens"]), min_size=1),
)
def test_a_subset_is_a_whole_store_of_just_those_values(rows, layers, pools):
    source, rows = made.extract(ROWS), sorted(rows)
    options = {"layers": layers, "pool": pools, "where": {"n": rows}, "overwrite": True}
    part = aqstore.pull(source.path, "part.zarr", **options)
    assert aqstore.verify(part) == len(made.contents(part)) - 1
    assert {(a.pool, *a.layers) for a in part.arrays()} == {(p, *sorted(layers)) for p in pools}
    assert part.rows.to_dict("list") == ROWS.iloc[rows].to_dict("list")
    assert xr.open_zarr(part.path)["n"].values.tolist() == rows
    for pool in pools:
        expected = made.values(ROWS["text"][rows], pool)
        for layer in layers:
            found = part.activations(layer, pool)
            np.testing.assert_array_equal(found, expected[made.LAYERS.index(layer)])
    if "tokens" in pools:
        tokens = [token for text in part.rows["text"] for token, *_ in made.tokens(text)]
        assert part.tokens.rows["token"].tolist() == tokens


@pytest.mark.parametrize("ranges", [True, False])
def test_it_states_its_size_fetches_only_that_and_records_its_origin(store, http, said, ranges):
    http.ranges, url = ranges, f"{http.url}/s.zarr"
    part = aqstore.pull(url, "part.zarr", layers="1-2", where="word_id=0,7")
    origin = {"address": url, "digest": store.manifest.digest, "dataset": None, "rows": 6}
    (source,) = aqstore.info(part)["sources"]
    assert source.items() > (origin | {"where": ["word_id=0,7"]}).items()
    shards = [f"resid_last/c/{layer}/{segment}/0" for layer in (1, 2) for segment in (0, 1)]
    assert {path for path, _ in http.sent if "resid" in path} == {f"/s.zarr/{s}" for s in shards}
    whole = sum((store.path / shard).stat().st_size for shard in shards)
    assert f"Fetching about {byte_size(whole / 4)[:3]}" in said()
    assert http.bytes_sent("resid") == pytest.approx(whole / 4 + 400 if ranges else whole, rel=0.03)


def test_the_same_pull_again_mends_and_another_is_refused(store, said):
    part = aqstore.pull(store.path, "part.zarr", layers=1)
    before = made.contents(part)
    aqstore.pull(store.path, "part.zarr", layers=1)
    assert "already" in said()
    (part.path / "resid_last/c/0/2/0").unlink()
    aqstore.pull(store.path, "part.zarr", layers=1)
    for other in ({"layers": 2}, {"layers": 1, "where": "tier=0"}, {}):
        with pytest.raises(AqstoreError, match="--overwrite"):
            aqstore.pull(store.path, "part.zarr", **other)
    assert made.contents(part) == before


@pytest.mark.parametrize("target", ["folder", "zip", "s3"], indirect=True)
def test_pushing_a_selection_sends_no_other_rows(store, values, target):
    aqstore.push(store.select(tier=2), target.address)
    there = aqstore.open(target.address)
    np.testing.assert_array_equal(there.activations(0), values[0, store.rows["tier"] == 2])


def test_rows_that_are_left_out_leave_no_category_behind(store_of, values):
    grades = pd.Categorical(["low", "secret", "high"] * 20, ["low", "secret", "high"], ordered=True)
    store = store_of(values, grade=grades)
    part = aqstore.pull(store, "part.zarr", where="grade!=secret")
    assert part.rows["grade"].cat.categories.tolist() == ["low", "high"]
    assert part.rows["grade"].tolist() == ["low", "high"] * 20
    assert "secret" not in str(aqstore.info(part))
    exported = pd.read_parquet(aqstore.export(store, "part.parquet", where="grade!=secret"))
    pd.testing.assert_series_equal(exported["grade"], part.rows["grade"])
    halves = [store.select(grade="low"), store.select(grade="high")]
    assert set(aqstore.merge(halves, "merged.zarr").rows["grade"].cat.categories) == {"low", "high"}


def test_a_store_can_be_cut_down_where_it_lies(store, values):
    part = aqstore.pull(store.path, store.path, layers=2, overwrite=True)
    np.testing.assert_array_equal(xr.open_zarr(part.path)["resid_last"], values[2:])
    assert aqstore.verify(part) == len(made.contents(part)) - 1


def test_extract_knows_a_subset_of_layers_and_not_one_of_rows(small_segments):
    rows = pd.DataFrame({"text": tiny.sentences(20), "n": range(20)})
    options = {"model": tiny.saved("tiny"), "dataset": rows}
    store = aqstore.extract(**options, site="resid,mlp")
    part = aqstore.pull(store, "layers.zarr", layers="0-1", pool="last")
    assert [(a.site, a.layers) for a in part.arrays()] == [("resid", (0, 1)), ("mlp", (1,))]
    options |= {"site": "resid,mlp", "layers": "0-1", "pool": "last"}
    Path("layers.zarr/mlp_last/c/0/1/0").unlink()
    mended = aqstore.extract(**options, out="layers.zarr").activations(1, site="mlp")
    np.testing.assert_allclose(mended, store.activations(1, "last", "mlp"), atol=1e-6)
    aqstore.pull(part.path, "rows.zarr", where={"n": range(5)})
    with pytest.raises(AqstoreError):
        aqstore.extract(**options, out="rows.zarr")
    assert len(aqstore.open("rows.zarr")) == 5


def test_tokens_are_not_copied_without_their_prompts():
    with pytest.raises(AqstoreError, match="Select rows"):
        aqstore.push(made.extract(ROWS).tokens, "copy.zarr")
