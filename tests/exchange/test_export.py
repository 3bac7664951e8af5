import os
import subprocess
import sys
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from exchanged import ROWS, VALUES, plain, with_tokens
from safetensors.torch import load_file
from store import made_stores

import aqstore
from aqstore import AqstoreError, DamagedStoreError
from aqstore.cli import main
from aqstore.exchange import rows as row_tables
from aqstore.exchange import writers

pytestmark = pytest.mark.usefixtures("small_segments")
FORMATS = pytest.mark.parametrize("out", ["a.safetensors", "a.npy", "a.npz", "a.parquet"])


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(writers, "TILE_BYTES", 200)
    monkeypatch.setattr(writers, "ROW_GROUP_BYTES", 500)
    monkeypatch.setattr(row_tables, "TOKENS_AT_ONCE", 20)


def loaded(out, *keys):
    """(layer, row, feature) and the rows, by each format's own library."""
    if out.endswith(".parquet"):
        table = pd.read_parquet(out)
        return np.array([np.stack(table.pop(key)) for key in keys]), table
    found = load_file(out) if out.endswith(".safetensors") else np.load(out)
    if not out.endswith(".npy"):
        assert set(found) == set(keys)
        found = np.stack([found[key] for key in keys])
    return found, pd.read_parquet(f"{out}.rows.parquet")


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir() if not path.is_dir()}


@FORMATS
def test_a_selection_is_exported_with_its_rows(out):
    aqstore.export(plain().select(tier=[0, 1, 4]), out, layers="4,10", where="word_id!=3")
    kept = ROWS.query("tier in (0, 1, 4) and word_id != 3")
    values, rows = loaded(out, "resid_last_4", "resid_last_10")
    np.testing.assert_array_equal(values, VALUES[1:, kept.index], strict=True)
    pd.testing.assert_frame_equal(rows, kept.reset_index(names="store_row"))


@FORMATS
def test_import_reads_an_export_back(out):
    store = plain()
    again = aqstore.from_files(aqstore.export(store, out))
    assert again.path == Path("stores/a.zarr").absolute()
    assert again.manifest.digest == store.manifest.digest
    assert (again.manifest.targets, again.manifest.group) == (("tier",), "word_id")
    some = aqstore.from_files(out, list(range(50)), "some.zarr", layers=10, pool="last")
    np.testing.assert_array_equal(some.activations(10), VALUES[2])
    assert some.manifest.columns == (*ROWS, "label")


@pytest.mark.parametrize("out", ["a.safetensors", "a.npz", "a.parquet"])
def test_every_pool_but_tokens_goes_by_default(out, said):
    store = with_tokens()
    again = aqstore.from_files(aqstore.export(store, out))
    assert "--pool tokens" in said()
    assert [array.name for array in again.arrays()] == ["resid_last", "resid_mean"]
    np.testing.assert_array_equal(again.activations(2, "mean"), store.activations(2, "mean"))


@FORMATS
def test_tokens_are_exported_as_rows(out):
    store = with_tokens()
    aqstore.export(store.select(tier=1), out, pool="tokens", where="special=false")
    texts = store.rows["text"][1::3]
    tokens = [(row, t) for row, text in texts.items() for t, *_ in made_stores.tokens(text)]
    ordinary = [not token.startswith("<") for _, token in tokens]
    expected = made_stores.values(texts, "tokens")[:, ordinary]
    values, rows = loaded(out, "resid_tokens_0", "resid_tokens_2")
    np.testing.assert_array_equal(values, expected)
    assert list(zip(rows["row"], rows["token"], strict=True)) == [
        pair for pair, keep in zip(tokens, ordinary, strict=True) if keep
    ]
    prompts = pd.read_parquet(f"{out}.prompts.parquet").set_index("store_row")
    assert prompts["text"].to_dict() == texts.to_dict()

    again = aqstore.from_files(out)
    np.testing.assert_array_equal(again.activations(2, pool="token"), expected[1])
    folds = aqstore.probe(again, target="token_id", task="regress", layers=0).folds()
    assert folds.groupby(rows["row"])["fold"].nunique().eq(1).all()


def test_datasets_loads_parquet(tmp_path):
    aqstore.export(plain(), "a.parquet")
    data = datasets.Dataset.from_parquet("a.parquet", cache_dir=str(tmp_path / "cache"))
    np.testing.assert_array_equal(data.with_format("numpy")[:]["resid_last_4"], VALUES[1])
    assert (data[49]["text"], data[49]["kind"], data[49]["gaps"]) == ("NA", "007", None)


def test_segments_with_different_columns_share_a_schema():
    parts = [made_stores.prompts(8, y=range(8)), made_stores.prompts(11, 8, y="x", store_row=1)]
    store = made_stores.extract(parts, stream=True, pools=["last"])
    rows = pd.read_parquet(aqstore.export(store, "a.parquet"))
    assert rows["y"].tolist() == [*"01234567xxx"]
    assert rows["store_row_"].tolist() == list(range(11))
    pd.testing.assert_frame_equal(aqstore.from_files("a.parquet").rows, store.rows)


@pytest.mark.parametrize(
    ("out", "options", "message"),
    [
        ("a.pt", {}, "names no format"),
        ("a.npy", {}, "holds one array"),
        ("a.npz", {"pool": "last,tokens"}, "--pool tokens by itself"),
        ("a.npz", {"layers": 1}, "no layer 1"),
        ("a.npz", {"site": "mlp"}, "no site 'mlp'"),
        ("a.npz", {"where": ["tier=0", "tier=1"]}, "no rows"),
        ("t.zarr/_rows/0.parquet", {"overwrite": True}, "inside the store"),
    ],
)
def test_mistakes_write_nothing(out, options, message):
    with pytest.raises(AqstoreError, match=message):
        aqstore.export(with_tokens(), out, **options)
    assert os.listdir() == ["t.zarr"]  # noqa: PTH208


@pytest.mark.parametrize("name", ["a.npz", "a.npz.rows.parquet"])
def test_nothing_is_replaced_unasked_and_no_folder_ever(name):
    store = plain()
    Path(name).write_text("mine")
    with pytest.raises(AqstoreError, match="already exists"):
        aqstore.export(store, "a.npz")
    assert files() == {name: b"mine"}
    Path(name).unlink()
    Path(name).mkdir()
    with pytest.raises(AqstoreError, match="is a folder"):
        aqstore.export(store, "a.npz", overwrite=True)


def test_overwriting_leaves_nothing_of_the_old_export():
    aqstore.export(with_tokens(), "a.npz", pool="tokens")
    aqstore.export(plain(), "a.npz", layers=0, overwrite=True)
    assert set(files()) == {"a.npz", "a.npz.rows.parquet"}
    np.testing.assert_array_equal(loaded("a.npz", "resid_last_0")[0], VALUES[:1])


@FORMATS
def test_a_failed_export_keeps_the_old_one(out):
    store = plain()
    aqstore.export(store, out, where="tier=0")
    before = files()
    Path("s.zarr/resid_last/c/2/3/0").unlink()
    with pytest.raises(DamagedStoreError):
        aqstore.export(store, out, overwrite=True)
    assert files() == before
    assert not list(Path().glob(".partial*"))


def test_a_killed_export_leaves_no_file_that_looks_whole():
    plain()
    script = """
import os, aqstore
from aqstore.exchange.writers import Values
copy = Values.copy
Values.copy = lambda self, a, layer, file: os._exit(9) if layer else copy(self, a, layer, file)
aqstore.export("s.zarr", "a.npy")
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    assert not files()
    assert not list(Path().rglob("a.npy"))


def test_the_commands():
    plain()
    run = CliRunner().invoke
    command = ["export", "s.zarr", "--out", "a.npz", "--layers", "4", "--where", "tier=0,4"]
    assert run(main, command).exit_code == 0
    assert "--overwrite" in run(main, command).stderr
    assert run(main, [*command, "--overwrite"]).exit_code == 0
    assert run(main, ["import", "a.npz", "--out", "b.zarr"]).exit_code == 0
    kept = ROWS["tier"].isin([0, 4])
    np.testing.assert_array_equal(aqstore.open("b.zarr").activations(4), VALUES[1, kept])
