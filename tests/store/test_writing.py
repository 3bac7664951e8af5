"""Segments from many threads, streams of unknown length, and columns that change on the way."""

import pickle
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import made_stores as made
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import aqstore
from aqstore import AqstoreError
from aqstore.cli.tables import print_info
from aqstore.errors import NotFiniteError
from aqstore.store import layout, zarr_view
from aqstore.store.appending import append
from aqstore.store.files import ROWS, digest_of
from aqstore.store.segment_writer import SegmentWriter, read_records
from aqstore.store.tables import as_table
from aqstore.store.writer import writing

FOLDER = Path("s.zarr")


def interrupted_stream(rows):
    with suppress(KeyboardInterrupt), writing(FOLDER, made.plan()) as draft:
        for number, start in enumerate(range(0, len(rows), 8)):
            made.write(draft, number, rows[start : start + 8])
        raise KeyboardInterrupt


def test_layers_come_in_any_order_and_the_last_makes_the_record():
    rows = made.prompts(8)
    plan = made.plan(rows)
    last, *others = [
        (array, layer, values)
        for array in plan.arrays
        for layer, values in zip(array.layers, made.values(rows["text"], array.pool), strict=True)
    ]
    with writing(FOLDER, plan), ThreadPoolExecutor(3) as threads:
        writer = SegmentWriter(FOLDER, plan, 0, made.tables(rows), digest_of(list(rows["text"])))
        list(threads.map(lambda shard: writer.add(*shard), reversed(others)))
        assert not read_records(FOLDER)
        writer.add(*last)
    assert made.contents(FOLDER) == made.contents(made.extract(rows, "in-order.zarr"))


@pytest.mark.parametrize(("array", "line", "row"), [(0, 3, 11), (1, 3, 9), (1, 2, 8)])
def test_values_that_are_not_finite_are_refused_by_row(array, line, row):
    rows = made.prompts(16)
    plan, rows = made.plan(rows), rows[8:]  # of which the first has three tokens
    values = made.values(rows["text"], plan.arrays[array].pool)[0]
    values[line, 1] = np.inf
    with pytest.raises(NotFiniteError, match=f"layer 2 .* row {row + 1} ") as caught:
        SegmentWriter(FOLDER, plan, 1, made.tables(rows)).add(plan.arrays[array], 2, values)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.rows, error.layer, error.array) == ([row], 2, plan.arrays[array].name)


def test_sites_have_their_own_layers_and_heads_and_may_be_module_paths():
    rows, values = made.prompts(5), np.random.default_rng(0).normal(size=(2, 5, 6)).astype("f4")
    path = "model.layers.3.mlp.act_fn"
    arrays = (
        layout.new_array("heads", "last", [1, 2], 6, 8, heads=3),
        layout.new_array(path, "last", [4], 6, 8),
    )
    plan = made.plan(rows).model_copy(update={"arrays": arrays})
    with writing(FOLDER, plan):
        activations = {"heads_last": values, f"{path}_last": -values[:1]}
        made.write_segment(FOLDER, plan, 0, {ROWS: as_table(rows)}, activations)
    store, plain = aqstore.open(FOLDER), xr.open_zarr(FOLDER)
    np.testing.assert_array_equal(plain[f"{path}_last"].sel({f"{path}_layer": 4}), -values[0])
    head = store.activations(2, site="heads", head=1)
    np.testing.assert_array_equal(head, values[1].reshape(5, 3, 2)[:, 1])
    with pytest.raises(AqstoreError, match="heads are 0-2"):
        store.activations(2, site="heads", head=3)
    with pytest.raises(AqstoreError, match="has no heads"):
        store.activations(4, site=path, head=0)


@pytest.mark.parametrize(("limit", "again"), [(10, [1]), (16, []), (20, []), (27, [2, 3])])
def test_a_stream_resumed_with_any_limit_is_as_if_unbroken(limit, again, capsys):
    interrupted_stream(made.prompts(20))
    print_info(aqstore.info(FOLDER))
    assert "unknown length" in capsys.readouterr().out
    made.extract(made.prompts(limit), stream=True, written=(written := []))
    assert written == again
    unbroken = made.extract(made.prompts(limit), "unbroken.zarr", stream=True)
    assert made.contents(FOLDER) == made.contents(unbroken)


def test_a_stream_does_not_finish_on_a_segment_that_failed_its_check():
    interrupted_stream(made.prompts(16))
    (FOLDER / "resid_last/c/0/1/0").write_bytes(b"")
    with (
        pytest.raises(AqstoreError, match="lacks segment 1"),
        writing(FOLDER, made.plan()) as draft,
    ):
        draft.close_stream(16)


def test_a_finished_stream_is_repaired_and_keeps_its_length():
    before = made.contents(made.extract(made.prompts(20), stream=True))
    for limit in (16, 19, 24, 30):
        with pytest.raises(AqstoreError, match="finished with 20 rows"):
            made.extract(made.prompts(limit), stream=True)
    assert made.contents(FOLDER) == before
    (FOLDER / "ragged/1/resid_tokens/c/1/0/0").unlink()
    made.extract(made.prompts(20), stream=True, written=(written := []))
    assert (written, made.contents(FOLDER)) == ([1], before)


def test_an_empty_stream_leaves_no_store():
    with pytest.raises(AqstoreError, match="no rows"):
        made.extract([], stream=True)
    assert not made.contents(FOLDER)


BIG = 2**60 + 1
CHANGES = {  # in the first segment, in the second, and as they are read
    "late": (None, [BIG, 2], [None, None, BIG, 2]),
    "early": ([True, False], None, [True, False, None, None]),
    "blank": ([np.nan, np.nan], ["a", "b"], [None, None, "a", "b"]),
    "never": ([None, None], [np.nan, np.nan], [None] * 4),
    "floats": (pd.array([1, None], "Int64"), [0.5, 2.0], [1, None, 0.5, 2]),
    "gaps": ([BIG, 1], pd.array([None, 3], "Int64"), [BIG, 1, None, 3]),
    "too_large": ([BIG, 1], [0.5, 2.5], [str(BIG), "1", "0.5", "2.5"]),
    "unsigned": (np.array([2**63, 1], "u8"), [-1, 2], [str(2**63), "1", "-1", "2"]),
    "exact": ([Decimal("0.1"), None], [0.5, 2.5], ["0.1", None, "0.5", "2.5"]),
    "words": ([7, 8], ["007", None], ["7", "8", "007", None]),
    "truths": ([True, False], [2, 3], ["True", "False", "2", "3"]),
    "kinds": (pd.Categorical(["a", "b"]), ["c", "a"], ["a", "b", "c", "a"]),
    "more_kinds": (pd.Categorical(["a", "b"]), pd.Categorical(["c", "a"]), ["a", "b", "c", "a"]),
    "late_kinds": (None, pd.Categorical(["c", "a"]), [None, None, "c", "a"]),
    "lists": ([[1], []], [[0.5], [2, 3]], [[1], [], [0.5], [2, 3]]),
    "some_lists": ([["a"], []], ["b", "c"], ['["a"]', "[]", "b", "c"]),
    "records": (
        [{"a": 1}, None],
        [{"b": "x"}, None],
        [{"a": 1, "b": None}, None, {"a": None, "b": "x"}, None],
    ),
}


def test_segments_that_differ_read_as_one_table(monkeypatch):
    monkeypatch.setattr(zarr_view, "LEAST_COORDINATE_ROWS", 1)
    parts = [
        made.prompts(
            2, **{name: cells[n] for name, cells in CHANGES.items() if cells[n] is not None}
        )
        for n in (0, 1)
    ]
    store = made.extract(parts, stream=True, segment_rows=2, pools=["last"])
    assert sorted(store.manifest.columns) == sorted(["text", *CHANGES])
    for name, (*_, expected) in CHANGES.items():
        cells = store.rows[name].astype(object)
        found = [
            list(c) if isinstance(c, np.ndarray) else c for c in cells.where(cells.notna(), None)
        ]
        assert found == expected, name
    plain = xr.open_zarr(FOLDER)
    np.testing.assert_array_equal(plain["floats"], [1, np.nan, 0.5, 2])
    np.testing.assert_array_equal(plain["early"], [1, 0, np.nan, np.nan])
    assert plain["words"].values.tolist() == ["7", "8", "007", ""]


def test_resuming_finishing_and_appending_take_flat_memory(monkeypatch):
    monkeypatch.setattr(zarr_view, "LEAST_COORDINATE_ROWS", 1)
    noise = np.random.default_rng(0).bytes

    def peak(segments):
        folder = Path(f"{segments}.zarr")
        with suppress(KeyboardInterrupt), writing(folder, made.plan(pools=["last"])) as draft:
            for number in range(segments):
                made.write(
                    draft, number, made.prompts(8, note=[noise(2**14).hex() for _ in range(8)])
                )
            raise KeyboardInterrupt
        tracemalloc.start()
        with writing(folder, draft.manifest) as draft:
            draft.close_stream(8 * segments)
        append(
            made.extract(made.prompts(9, 8, note="n"), f"to-{folder}", pools=["last"]).path, folder
        )
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(30) < 1.5 * peak(3)


def test_the_space_check_counts_tokens_and_skips_a_stream(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    plan = made.plan(made.prompts(10))
    assert layout.most_bytes(plan, tokens_per_row=4) == 4 * 2 * 6 * (10 + 40)
    with pytest.raises(AqstoreError, match=r"needs up to 2\.40kB"), writing(FOLDER, plan, 4):
        pass
    assert len(made.extract(made.prompts(30), stream=True)) == 30
