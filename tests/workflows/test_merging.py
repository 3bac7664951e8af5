"""A merge has its stores' rows end to end, and refuses stores that were made otherwise."""

import shutil
import threading
import tracemalloc
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny_models as tiny
import xarray as xr
from store import made_stores as made

import aqstore
from aqstore import AqstoreError, DamagedStoreError
from aqstore.store.places import cache
from aqstore.workflows import merging

ALL = made.prompts(60, label=np.arange(60) % 2)


def assert_holds(store, rows):
    aqstore.verify(store)
    pd.testing.assert_frame_equal(store.rows, rows.reset_index(drop=True))
    for pool in ("last", "tokens"):
        expected = made.values(rows["text"], pool)[1]
        np.testing.assert_array_equal(store.activations(2, pool), expected)
    tokens = [token for text in rows["text"] for token, *_ in made.tokens(text)]
    assert store.tokens.rows["token"].tolist() == tokens


@pytest.fixture
def two():
    return made.extract(ALL[:11], "a"), made.extract(ALL[11:40], "b", segment_rows=4)


@pytest.fixture
def served(monkeypatch, tmp_path):
    monkeypatch.setenv(cache.FOLDER, str(tmp_path / "cache"))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_folders_zips_urls_and_selections_are_put_end_to_end(two, served, tmp_path):
    made.extract(ALL[40:50], "c", stream=True)
    odd = made.extract(ALL[50:], "d").select(label=1)
    stores = [tmp_path / "a", shutil.make_archive("b", "zip", "b"), f"{served}/c", odd]
    merged = aqstore.merge(stores, "m")
    rows = pd.concat([ALL[:50], ALL[51::2]])
    assert_holds(merged, rows)
    plain = xr.open_zarr("m")["resid_last"].sel(resid_layer=2)
    np.testing.assert_array_equal(plain, made.values(rows["text"])[1])
    assert plain["text"].values.tolist() == rows["text"].tolist()
    sources = [(s["address"], s["rows"], s["digest"]) for s in aqstore.info("m")["sources"]]
    digests = [aqstore.info(name)["digest"] for name in "abcd"]
    assert sources == [
        *zip(["a", "b.zip", f"{served}/c", "d"], [11, 29, 10, 5], digests, strict=True)
    ]
    assert str(tmp_path) not in Path("m/manifest.json").read_text()


def test_every_difference_is_named_at_once(two):
    made.extract(ALL[40:], "c", weights="v", dtype="bfloat16", pools=("last",))
    made.extract(ALL[40:], "d", chat="c")
    with pytest.raises(AqstoreError) as refusal:
        aqstore.merge(["a", "c", "b", "d"], "m")
    assert str(refusal.value).splitlines()[:2] == [
        "a and c differ in model weights (w against v); dtype (float32 against bfloat16); "
        "pools (last,tokens against last).",
        "a and d differ in chat template (none against c).",
    ]
    assert not Path("m").exists()


def test_a_selection_of_pools_merges_with_a_store_of_just_those(two):
    merged = aqstore.merge([two[0].pooled, made.extract(ALL[40:], "c", pools=("last",))], "m")
    assert (merged.manifest.recipe.pools, len(merged)) == (("last",), 31)


def test_one_side_of_truncation_goes_with_none_but_not_with_the_other(two):
    for side, start in (("left", 40), ("right", 50)):
        made.extract(ALL[start : start + 10], side, truncate=side)
    assert aqstore.merge(["a", "left"], "m").manifest.recipe.truncate == "left"
    with pytest.raises(AqstoreError, match=r"left and right differ in truncate"):
        aqstore.merge(["a", "left", "right"], "n")


def test_imported_stores_merge_if_their_shapes_agree(store_of, two, said):
    values = np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32)
    first, second = store_of(values[:10], n=range(10)), store_of(values[10:], n=range(10, 30))
    merged = aqstore.merge([first, second], "m")
    np.testing.assert_array_equal(merged.activations(0), values)
    assert merged.rows["n"].tolist() == list(range(30))
    assert "nothing shows that one model made them" in said()
    with pytest.raises(AqstoreError, match=r"\(store 2\) differ in .* width 4 against .* width 3"):
        aqstore.merge([first, store_of(values[:, :3], n=range(30))], "n")
    with pytest.raises(AqstoreError, match=r"s\.zarr was made from arrays"):
        aqstore.merge(["a", first], "n")


def test_a_row_may_come_only_once_but_a_prompt_more_often(two, said):
    a, _ = two
    for stores in (["a", "b", shutil.copytree("a", "copy")], [a, a.select(label=1)]):
        with pytest.raises(AqstoreError, match="are the same store"):
            aqstore.merge(stores, "m")
    merged = aqstore.merge([a.select(label=1), a.select(label=0)], "m")
    assert_holds(merged, pd.concat([ALL[1:11:2], ALL[:11:2]]))
    other = ALL[8:14].assign(label=5)
    assert_holds(aqstore.merge([a, made.extract(other, "c")], "n"), pd.concat([ALL[:11], other]))
    assert "3 rows repeat a prompt" in said()


def test_columns_are_joined_without_loss(two, said):
    other = ALL[40:43].assign(label=[0.5, 1, 0], n=[2**60 + 1, 2, 3], tags=[["x"], [], ["y"]])
    rows = aqstore.merge(["a", made.extract(other, "c")], "m").rows
    assert rows["label"].tolist() == [*ALL["label"][:11], 0.5, 1, 0]
    assert rows["n"].tolist() == [pd.NA] * 11 + [2**60 + 1, 2, 3]
    assert rows["tags"][13].tolist() == ["y"]
    assert "The rows of a have no n, tags" in said()


@pytest.mark.parametrize("other", ["yes", True])
def test_targets_of_different_kinds_are_refused(two, other):
    made.extract(ALL[40:].assign(label=other), "c")
    with pytest.raises(AqstoreError, match="'label' holds int64 in a, "):
        aqstore.merge(["a", "c"], "m")


def test_prompts_under_another_name_join_the_first_stores_column(folder):
    texts = tiny.sentences(10)
    for name, part in (("text", texts[:6]), ("prompt", texts[6:])):
        aqstore.extract(folder, pd.DataFrame({name: part}), out=name)
    assert aqstore.merge(["text", "prompt"], "m").rows.to_dict("list") == {"text": texts}


def test_out_may_be_an_input_and_is_replaced_only_if_asked(two, command):
    before = made.contents("a")
    assert "--overwrite" in command("merge", "a", "b", "--out", "a", code=1)
    assert made.contents("a") == before
    command("merge", "a", "b", "--out", "a", "--overwrite")
    assert_holds(aqstore.open("a"), ALL[:40])
    again = command("merge", "a", "b", "--out", "a", "--overwrite", code=1)
    assert "a already has 29 rows that were copied from b" in again
    with pytest.raises(AqstoreError, match="changed since it was opened"):
        aqstore.merge([two[0], made.extract(ALL[40:], "c")], "a", overwrite=True)


def test_mistakes_leave_nothing_behind(two):
    Path("mine").mkdir()
    Path("mine/thesis.tex").write_text("mine")
    for stores, out, message in [
        (["a", "b"], "mine", "not a store"),
        (["a", "b"], "m.zip", "not a folder on this machine"),
        ("ab", "m", "two or more"),
        (["a", "none"], "m", "no such folder"),
        (["a", two[1].tokens], "m", "not its `tokens`"),
        (["a", two[1].select(label=7)], "m", "has no rows"),
    ]:
        with pytest.raises(AqstoreError, match=message):
            aqstore.merge(stores, out, overwrite=True)
    assert sorted(path.name for path in Path().iterdir()) == ["a", "b", "mine"]
    assert list(made.contents("mine")) == ["thesis.tex"]


def test_damage_is_not_copied_and_the_merge_then_resumes(two, monkeypatch):
    Path("b/resid_last/c/0/6/0").write_bytes(b"")
    with pytest.raises(DamagedStoreError, match="b/resid_last/c/0/6/0"):
        aqstore.merge(["a", "b"], "m")
    with pytest.raises(AqstoreError, match="unfinished"):
        aqstore.open("m")
    made.extract(ALL[11:40], "b")
    copied, copy = [], merging.copy_segment
    monkeypatch.setattr(merging, "copy_segment", lambda *a: (copied.append(a[4]), copy(*a)))
    assert_holds(aqstore.merge(["a", "b"], "m"), ALL[:40])
    assert copied == [2]


def test_extract_does_not_take_a_merge_for_its_own_but_appends_to_it(folder):
    rows = pd.DataFrame({"text": tiny.sentences(30), "label": np.arange(30) % 2})
    parts = rows[:10], rows[10:20].assign(lab="b")
    aqstore.merge([aqstore.extract(folder, p, out=f"{len(p.columns)}") for p in parts], "m")
    before = made.contents("m")
    for dataset, streaming in ((rows[:10], False), (rows[:20], False), (rows[:20], True)):
        with pytest.raises(AqstoreError, match=r"copied from 2, 3, and --append"):
            aqstore.extract(folder, dataset, out="m", streaming=streaming)
    aqstore.extract(folder, parts[1], out="m", append=True)
    assert made.contents("m") == before
    with pytest.raises(AqstoreError, match=r"columns that they lack \(label\)"):
        aqstore.extract(folder, rows[20:][["text"]], out="m", append=True)
    store = aqstore.extract(folder, rows[20:], out="m", append=True)
    pd.testing.assert_frame_equal(store.rows[["text", "label"]], rows)
    assert tiny.worst_distance(store, tiny.model(), tiny.tokenizer()) < 1e-4


@pytest.mark.usefixtures("small_segments")
def test_memory_does_not_grow_with_the_stores(store_of, monkeypatch):
    monkeypatch.setattr("aqstore.store.layout.CHUNK_BYTES", 2**18)
    values = np.random.default_rng(0).normal(size=(320, 8192)).astype(np.float32)
    stores = [store_of(values + shift, n=range(320)) for shift in (0, 1)]
    tracemalloc.start()
    aqstore.merge(stores, "m")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 3
