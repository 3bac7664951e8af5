"""Resuming, refusing and repairing, with a tiny random model."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tiny_models as tiny
import torch
from filelock import FileLock
from safetensors.torch import load_file, save_file

import aqstore
from aqstore import AqstoreError
from aqstore.models import placement

pytestmark = pytest.mark.usefixtures("small_segments")

ROWS = pd.DataFrame({"text": tiny.sentences(60), "label": np.arange(60) % 2})


@pytest.fixture
def extract(folder):
    def run(**options):
        return aqstore.extract(**{"model": folder, "dataset": ROWS, "out": "s.zarr"} | options)

    return run


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def assert_whole(store):
    aqstore.verify(store)
    pd.testing.assert_frame_equal(store.rows, ROWS)
    assert tiny.worst_distance(store, tiny.model(), tiny.tokenizer()) < 1e-4


def test_an_interrupted_run_is_unfinished_and_then_resumes(extract, writes):
    writes.fail_at = 2
    with pytest.raises(OSError, match="No space"):
        extract()
    with pytest.raises(AqstoreError, match="unfinished"):
        aqstore.open("s.zarr")
    assert not aqstore.info("s.zarr")["finished"]
    writes.fail_at = None
    assert_whole(extract())
    assert writes.numbers == [0, 1, 2, 3]


def test_a_killed_process_leaves_no_lock_and_resumes(extract, folder, writes):
    ROWS.to_parquet("rows.parquet")
    script = f"""
import os, signal, aqstore
from aqstore.store import layout, segment_writer as writer
layout.segment_rows, write = lambda *_: 16, writer.write_table
def dying(path, table):
    if path.stem == "2":
        os.kill(os.getpid(), signal.SIGKILL)
    return write(path, table)
writer.write_table = dying
aqstore.extract({str(folder)!r}, "rows.parquet", out="s.zarr")
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert_whole(extract())
    assert writes.numbers == [2, 3]


def test_a_finished_store_is_not_touched_and_needs_no_weights(extract, monkeypatch):
    before = contents(extract())
    monkeypatch.setattr("aqstore.models.loading.load", None)
    assert contents(extract(pool=["last", "mean"], layers="0-3", device="cpu")) == before


def test_only_damaged_segments_are_computed_again(extract, writes):
    store = extract()
    (store.path / "resid_last/c/1/2/0").write_bytes(b"")
    (store.path / "label/zarr.json").unlink()
    assert_whole(extract())
    assert writes.numbers == [0, 1, 2, 2, 3]


def test_resuming_keeps_the_dtype_and_the_remembered_columns(extract):
    first = extract(dtype="bfloat16", target="label")
    again = extract(group="label").manifest
    assert (again.recipe.dtype, again.targets, again.group) == ("bfloat16", ("label",), "label")
    assert again.digest == first.manifest.digest


def test_a_copy_of_the_model_elsewhere_is_the_same_model(extract, folder, writes):
    extract()
    extract(model=shutil.copytree(folder, "copy"))
    assert writes.numbers == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda: {"pool": "max"}, r"pools \(stored mean,last, asked max\)"),
        (lambda: {"layers": "1-2"}, "layers"),
        (lambda: {"dtype": "bfloat16"}, "dtype"),
        (lambda: {"model": tiny.saved("other", seed=1)}, "model weights"),
        (lambda: {"model": tiny.saved("other", rms_norm_eps=0.1)}, "model weights"),
        (lambda: {"tokenizer": tiny.tokenizer("$A </s>")}, "tokenizer"),
        (lambda: {"dataset": ROWS.replace({"text": {"good": "bad"}})}, "the prompts"),
        (lambda: {"dataset": ROWS[::-1]}, "the prompts"),
        (lambda: {"dataset": ROWS.assign(label=1)}, "column 'label'"),
    ],
)
def test_another_recipe_is_refused_by_name(extract, change, named):
    before = contents(extract())
    with pytest.raises(AqstoreError, match=f"different recipe: {named}"):
        extract(**change())
    assert contents(Path("s.zarr").absolute()) == before


def test_loaded_models_are_told_apart_by_their_weights(extract, writes):
    for _ in range(2):
        extract(model=tiny.model(), tokenizer=tiny.tokenizer())
    assert writes.numbers == [0, 1, 2, 3]
    with pytest.raises(AqstoreError, match="model weights"):
        extract(model=tiny.model(seed=1), tokenizer=tiny.tokenizer())


def test_a_model_with_its_own_hooks_matches_no_earlier_run(extract):
    model = tiny.model()
    tiny.hidden_states(model, [5])  # which leaves transformers' own hooks on it
    for loaded in (tiny.model(), model):
        extract(model=loaded, tokenizer=tiny.tokenizer())
    model.layers[0].register_forward_hook(lambda module, inputs, output: output + 1)
    with pytest.raises(AqstoreError, match="hooked"):
        extract(model=model, tokenizer=tiny.tokenizer())


def test_broken_weights_are_one_message(extract):
    Path(tiny.saved("cut"), "model.safetensors").write_bytes(b"version https://git-lfs")
    with pytest.raises(AqstoreError, match="Cannot load the model"):
        extract(model="cut")
    tiny.model(intermediate_size=8).config.save_pretrained(tiny.saved("unlike"))
    with pytest.raises(AqstoreError, match="in the shapes"):
        extract(model="unlike")


@pytest.mark.parametrize("family", ["xlm", "albert", "big_bird"])
def test_a_model_without_a_plain_stack_of_blocks_is_refused(extract, family):
    with pytest.raises(AqstoreError, match=f"cannot read this {family} model"):
        extract(model=tiny.model(family), tokenizer=tiny.tokenizer())


def test_a_second_writer_is_refused(extract):
    with FileLock(extract().path / ".lock"), pytest.raises(AqstoreError, match="Another process"):
        extract()


def test_a_folder_that_is_no_store_is_left_alone(extract):
    Path("s.zarr").mkdir()
    Path("s.zarr/thesis.tex").write_text("mine")
    with pytest.raises(AqstoreError, match="not a store"):
        extract()
    assert contents("s.zarr") == {Path("s.zarr/thesis.tex"): b"mine"}


def test_the_size_is_stated_and_checked_first(extract, monkeypatch, said, writes):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
        with pytest.raises(AqstoreError, match=r"needs up to 61.4kB .* 1.00kB free"):
            extract()
    assert not writes.numbers
    extract(pool="last")  # the refusal left no recipe behind
    assert "up to 30.7kB" in said()


def test_large_segments_wait_on_disk(extract, monkeypatch):
    monkeypatch.setattr(placement, "WAITING_BYTES", 0)
    assert_whole(extract())


def test_provenance_names_no_path(extract, folder, tmp_path):
    ROWS.to_csv(tmp_path / "mine.csv", index=False)
    store = extract(dataset=tmp_path / "mine.csv", out=None)
    assert store.path == tmp_path / "stores/tiny-llama-mine.zarr"
    origin = json.loads((store.path / "manifest.json").read_text())["provenance"]
    assert (origin["model"], origin["dataset"]) == ("tiny-llama", "mine")
    assert torch.__version__.startswith(origin["libraries"]["torch"])
    for content in contents(store).values():
        assert str(folder.parent.parent).encode() not in content


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pool": "median"}, "--pool cannot be 'median'"),
        ({"pool": []}, "--pool cannot be"),
        ({"site": "brain"}, "no site 'brain'"),
        ({"layers": "4"}, "no layer 4. The layers are 0-3"),
        ({"layers": "3-1"}, "Cannot read '3-1'"),
        ({"dtype": "int8"}, "--dtype"),
        ({"device": "cuda:99"}, "not available"),
        ({"target": "lable"}, "no column 'lable'"),
        ({"revision": "main"}, "local folder"),
        ({"model": "./no/such/folder"}, "Cannot load the model"),
        ({"dataset": ["good", "</s>"], "pool": "content"}, "row 2 .* finds no token"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(extract, options, message):
    with pytest.raises(AqstoreError, match=message):
        extract(**options)
    assert not Path("s.zarr").exists()


@pytest.mark.parametrize(("family", "context"), [("gpt2", 20), ("xlm-roberta", 18)])
def test_a_prompt_beyond_the_context_is_refused_by_row(extract, family, context):
    model = tiny.saved("short", family, max_position_embeddings=20)
    fits = "good " * (context - 1)
    with pytest.raises(AqstoreError, match=f"row 61 .* context of {context} tokens"):
        extract(model=model, dataset=[*ROWS["text"], fits + "work"])
    assert len(extract(model=model, dataset=[fits])) == 1


def test_a_checkpoint_with_missing_weights_is_refused(extract):
    weights = Path(tiny.saved("holed"), "model.safetensors")
    kept = {key: value for key, value in load_file(weights).items() if "1.mlp.up" not in key}
    save_file(kept, weights, {"format": "pt"})
    with pytest.raises(AqstoreError, match=r"lacks layers\.1\.mlp\.up_proj"):
        extract(model="holed")
