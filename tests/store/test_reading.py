import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from datetime import date
from decimal import Decimal
from multiprocessing import get_context
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from made_stores import write_segment

import aqstore
from aqstore import AqstoreError
from aqstore.store import layout
from aqstore.store.files import ROWS
from aqstore.store.tables import as_table
from aqstore.store.writer import writing

VALUES = np.random.default_rng(0).normal(size=(3, 50, 32)).astype(np.float32)
COLUMNS = pd.DataFrame(
    {
        "word_id": np.arange(50) // 5,
        "tier": np.arange(50) % 5,
        "word": ["null", "007", "", "好", None] * 10,
        "flag": [True, False] * 25,
        "share": np.float32(0.1) * (np.arange(50, dtype=np.float32) % 2),
        "some": pd.array([None] * 20 + [2**60 + 1] * 30, "Int64"),
        "kind": pd.Categorical(["a"] * 25 + ["b"] * 25),
        "when": pd.Timestamp("2024-02-29").as_unit("us"),
    }
)


@pytest.fixture
def store(small_segments):
    return aqstore.from_arrays(VALUES, COLUMNS, "s.zarr", pool="last", layers=[0, 4, 5])


def test_values_and_columns_come_back_exactly(store):
    opened = aqstore.open("s.zarr")
    pd.testing.assert_frame_equal(opened.rows, COLUMNS)
    layer = opened.activations(4)
    assert isinstance(layer, da.Array)
    assert layer.dtype == np.float32
    np.testing.assert_array_equal(layer, VALUES[1])


@given(st.lists(st.booleans(), min_size=50, max_size=50))
def test_any_selection_equals_numpy(store, mask):
    np.testing.assert_array_equal(store.filter(mask).activations(5), VALUES[2][mask])


@pytest.mark.parametrize(
    ("wanted", "rows"),
    [
        ({"word_id": 3, "tier": [0, 4]}, [15, 19]),
        ({"word_id": "3", "flag": "TRUE"}, [16, 18]),
        ({"word_id": range(2), "word": "007"}, [1, 6]),
        ({"word_id": 0, "word": None}, [4]),
        ({"word_id": 0, "share": 0.1}, [1, 3]),
        ({"kind": "b", "word": "null", "some": 2**60 + 1}, [25, 30, 35, 40, 45]),
        ({"word_id": 0, "when": "2024-02-29"}, [0, 1, 2, 3, 4]),
        ({"some": 2**60}, []),
        ({"tier": 0.5}, []),
    ],
)
def test_select(store, wanted, rows):
    chosen = store.select(**wanted)
    assert chosen.rows.index.tolist() == rows
    np.testing.assert_array_equal(chosen.activations(0), VALUES[0, rows])


def test_selections_chain_and_leave_the_store_whole(store):
    assert store.select(tier=1).select(word_id=[9, 2]).rows.index.tolist() == [11, 46]
    rows = store.rows
    rows["tier"] = 9
    assert len(store) == 50
    assert store.rows["tier"].max() == 4


def test_filter_aligns_a_series_and_takes_only_truth_values(store):
    assert set(store.filter(store.rows.sort_values("tier")["tier"] > 2).rows["tier"]) == {3, 4}
    assert len(store.filter(store.rows["some"] > 0)) == 30
    for mask in (np.arange(50), [True], store.rows["flag"][:9]):
        with pytest.raises(AqstoreError, match="truth values"):
            store.filter(mask)


@pytest.mark.parametrize(
    ("cells", "value"),
    [
        ([None, True, False], "true"),
        ([date(2020, 1, day) for day in (1, 2, 3)], "2020-01-02"),
        ([Decimal("0.1"), Decimal("0.2"), None], "0.2"),
        (pd.cut([1, 5, 9], [0, 3, 6, 9]), "(3, 6]"),
        ([1, "a", 2.5], "a"),
        ([None, {}, None], "{}"),
    ],
)
def test_odd_columns_are_stored_and_selected(store_of, cells, value):
    assert store_of(np.eye(3), odd=cells).select(odd=value).rows.index.tolist() == [1]


def test_a_named_index_and_a_list_of_layers_are_taken():
    store = aqstore.from_arrays(list(VALUES), COLUMNS.set_index("word_id"), "s.zarr")
    pd.testing.assert_frame_equal(store.rows, COLUMNS)
    np.testing.assert_array_equal(store.activations(1), VALUES[1])


def test_lazy_arrays_of_different_rows_or_stores_do_not_mix(store):
    other = aqstore.from_arrays(-VALUES, COLUMNS, "other.zarr")
    arrays = [s.select(tier=t).activations(0) for s in (store, other) for t in (0, 1)]
    expected = [sign * VALUES[0, t::5] for sign in (1, -1) for t in (0, 1)]
    np.testing.assert_array_equal(da.stack(arrays), expected)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda s: s.activations(1), "no layer 1. The layers are 0,4-5"),
        (lambda s: s.activations(0, pool="mean"), "no pool 'mean'. It has last"),
        (lambda s: s.activations([0, 4]), "one layer at a time"),
        (lambda s: s.select(teir=1), "no column 'teir'"),
        (lambda s: s.select(tier="high"), "holds numbers"),
        (lambda s: s.token_stats, "knows no tokens"),
        (lambda s: aqstore.open("nowhere"), "no such folder"),
    ],
)
def test_mistakes_are_named(store, use, message):
    with pytest.raises(AqstoreError, match=message):
        use(store)


def test_xarray_gives_true_values_and_coordinates(store):
    data = xr.open_zarr("s.zarr")
    np.testing.assert_array_equal(data["resid_last"], VALUES)
    np.testing.assert_array_equal(data["resid_last"].sel(resid_layer=4), VALUES[1])
    assert set(COLUMNS) <= set(data["resid_last"].coords)
    assert data["tier"].values.tolist() == COLUMNS["tier"].tolist()
    assert data["word"].values[:5].tolist() == ["null", "007", "", "好", ""]
    assert np.isnan(data["some"][0])


def test_awkward_column_names_are_escaped_and_restored():
    names = [
        "a/b",
        "a_b",
        "layer",
        "my col",
        "row",
        "Tier",
        "tier",
        "resid_last",
        "..",
        "好",
        "self",
    ]
    rows = pd.DataFrame({name: np.arange(50) + n for n, name in enumerate(names)})
    store = aqstore.from_arrays(VALUES, rows, "s.zarr", pool="last")
    pd.testing.assert_frame_equal(store.rows, rows)
    assert len(store.select({"a/b": 3}, self=13)) == 1
    coordinates = xr.open_zarr("s.zarr").coords.values()
    found = {c.attrs["column"]: c.values for c in coordinates if "column" in c.attrs}
    pd.testing.assert_frame_equal(pd.DataFrame(found)[names], rows)
    on_disk = [path.name.lower() for path in store.path.iterdir()]
    assert len(set(on_disk)) == len(on_disk)


def test_a_dask_array_is_stored(small_segments):
    store = aqstore.from_arrays(da.from_array(VALUES, chunks=(2, 7, 5)), COLUMNS, "s.zarr")
    np.testing.assert_array_equal(store.activations(2), VALUES[2])


def test_zeros_are_stored_and_not_left_to_the_fill_value():
    aqstore.from_arrays(np.zeros((1, 4, 2)), pd.DataFrame({"tier": [0] * 4}), "s.zarr", pool="last")
    assert (xr.open_zarr("s.zarr")["resid_last"].values == 0).all()


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (VALUES[0], {}, r"must be \(layer, 50, feature\)"),
        (VALUES[:, :9], {}, r"must be \(layer, 50, feature\)"),
        (VALUES, {"layers": [2, 1, 0]}, "ascending"),
        (VALUES, {"pool": "../x"}, "cannot name"),
        (np.where(np.arange(50)[:, None] == 40, np.nan, VALUES), {}, "not finite .* row 41"),
    ],
)
def test_a_bad_array_leaves_nothing_behind(array, options, message, small_segments):
    with pytest.raises(AqstoreError, match=message):
        aqstore.from_arrays(array, COLUMNS, "s.zarr", **options)
    assert not list(Path().iterdir())


def test_from_arrays_replaces_nothing(store):
    with pytest.raises(AqstoreError, match="already exists"):
        aqstore.from_arrays(-VALUES, COLUMNS, "s.zarr")
    np.testing.assert_array_equal(aqstore.open("s.zarr").activations(0), VALUES[0])


def test_several_processes_write_one_store(store):
    plan = store.manifest.model_copy(update={"finished": False, "segments": (), "files": {}})
    folder, table = Path("shared.zarr").absolute(), as_table(COLUMNS)
    with (
        writing(folder, plan) as draft,
        ProcessPoolExecutor(2, get_context("spawn")) as processes,
    ):
        for number in reversed(draft.missing):
            span = plan.span(number)
            contents = {ROWS: table[span]}, {"resid_last": VALUES[:, span]}
            processes.submit(write_segment, folder, plan, number, *contents)
    assert aqstore.open(folder).manifest.digest == store.manifest.digest


def test_ten_million_rows_make_few_files():
    assert 10**7 / layout.segment_rows(10**7, wanted=500) <= 1024


def test_reading_imports_no_torch_and_probing_no_transformers(store):
    script = """
import sys, aqstore
store = aqstore.open("s.zarr")
store.select(tier=1).activations(0).compute(), aqstore.info(store), aqstore.verify(store)
aqstore.probe(store, layers=0)
sys.exit(str({"torch", "transformers"} & set(sys.modules) or "") or None)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("positions", [[2, 1], [1, 1], [-1], [10**6]])
def test_positions_that_would_give_other_rows_are_refused(store, positions):
    with pytest.raises(AqstoreError, match="ascending and distinct"):
        store.at(positions)
