"""An honest store agrees with its model, and a wrong one does not. Models are tiny and random."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny_models as tiny
import torch
from huggingface_hub import constants

import aqstore
from aqstore import AqstoreError, DamagedStoreError
from aqstore.models.pools import POOLS
from aqstore.models.recorded import recorded_tokenizer
from aqstore.prompts import Prompts
from aqstore.store.manifest import Manifest
from aqstore.store.segment_writer import SegmentWriter
from aqstore.workflows import recomputing

pytestmark = pytest.mark.usefixtures("small_segments")

TEXTS = tiny.sentences(40)
COMMIT = "a" * 40
CHAT = (
    "{{ bos_token }}{% for m in messages %}{{ 'w2' if m.role == 'user' else 'w3' }} good "
    "{{ m.content | trim }} </s> {% endfor %}{% if add_generation_prompt %}w3{% endif %}"
)


def spoiling(monkeypatch, spoil):
    """Stores that are extracted from now on have wrong values under right digests."""
    add = SegmentWriter.add

    def spoilt(writer, array, layer, values):
        spoil(values := values.copy(), writer, array, layer)
        add(writer, array, layer, values)

    monkeypatch.setattr(SegmentWriter, "add", spoilt)


def claiming(store, **fields):
    """Change what a store says of its model, as its maker could."""
    old = Manifest.load(store)
    own = {part: getattr(old, part).model_copy(update=fields[part]) for part in fields}
    old.model_copy(update=own).save(Path(store))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_every_site_and_pool_agrees(folder, dtype, monkeypatch):
    monkeypatch.setattr(recomputing, "GROUP_BYTES", 2**16)
    options = {"pool": POOLS, "site": "resid,heads,neurons,final,mlp.up_proj", "dtype": dtype}
    templates = ["a {word} , a work", "{word} and {word}"]
    store = aqstore.extract(folder, tiny.WORDS[4:16], templates=templates, layers="0,2", **options)
    found = aqstore.recompute(store, 1000, folder)
    assert (found["rows"], found["tolerance"]) == (24, recomputing.TOLERANCES[dtype])
    assert found["distance"] < found["tolerance"]
    assert aqstore.recompute(store.select(word="a").pooled, 9, folder)["rows"] == 2
    subset = aqstore.pull(store, "subset", where="word=a", layers=2, pool="word", site="heads")
    assert aqstore.recompute(subset, 9, folder)["rows"] == 2


def test_wrong_values_under_right_digests_are_named_by_row_and_layer(folder, monkeypatch, command):
    def spoil(values, writer, array, layer):
        if (writer.number, array.pool) == (2, "tokens") and layer >= 2:
            values[-2] *= 1.01
        if (writer.number, array.pool, layer) == (0, "last", 1):
            values[[0, 13]] = values[[13, 0]]

    spoiling(monkeypatch, spoil)
    aqstore.extract(folder, TEXTS, pool="last,tokens", out="s")
    said = command("verify", "s", "--recompute", 4, "--model", folder, "--device", "cpu", code=1)
    assert "s is whole" in said
    assert "in 3 of the 4 rows" in said
    assert "In row 1, 14 (counting from 1): resid_last at layer 1." in said
    assert "In row 40 (counting from 1): resid_tokens at layer 2-3." in said


def test_the_tolerance_is_the_documented_one(folder, monkeypatch, command):
    page = (Path(__file__).parents[2] / "docs/extraction.md").read_text(encoding="utf-8")
    for dtype, tolerance in recomputing.TOLERANCES.items():
        assert float(page.split(f"\n| {dtype} | ")[1].split()[0]) == tolerance
    spoiling(monkeypatch, lambda values, *_: np.multiply(values, 1.0003, out=values))
    aqstore.extract(folder, TEXTS, out="s")
    verify = "verify", "s", "--model", folder
    assert "by up to 3.0e-04" in command(*verify, "--recompute", 2, code=1)
    assert "2 rows agree" in command(*verify, "--recompute", 2, "--tolerance", 0.001)
    assert "--model goes with --recompute" in command(*verify, code=1)


def test_the_wrong_occurrence_of_a_word_is_found_out(folder, monkeypatch):
    monkeypatch.setattr(Prompts, "spans", lambda _: [((0, 1),), ((2, 6),)])
    store = aqstore.extract(folder, ["a", "good"], templates=["a {word} work"], pool="word")
    with pytest.raises(DamagedStoreError, match=r"row 1 \(counting from 1\): resid_word"):
        aqstore.recompute(store, 2, folder)


@pytest.mark.parametrize(
    ("dataset", "options"),
    [
        ({"text": ["the good work ", " we rate"], "word": ["good", "we"]}, {}),
        ({"text": ["the good work", "we rate"]}, {}),
        ({"text": ["the good work", "we rate"], "word": ["good", "we"]}, {"role": "user"}),
        (
            {"talk": [[{"role": "user", "content": "a"}, {"role": "assistant", "content": "bad"}]]},
            {"role": "user"},
        ),
    ],
)
def test_chats_and_roles(dataset, options):
    model, tokenizer = tiny.model(), tiny.tokenizer()
    tokenizer.chat_template = CHAT
    options = options | {"chat": True, "pool": "word,tokens", "tokenizer": tokenizer}
    store = aqstore.extract(model, pd.DataFrame(dataset), **options)
    assert aqstore.recompute(store, 2, model, tokenizer=tokenizer)["distance"] < 1e-4
    tokenizer.chat_template += " "
    with pytest.raises(AqstoreError, match="another chat template"):
        aqstore.recompute(store, 2, model, tokenizer=tokenizer)


def test_truncation_is_as_recorded():
    model = tiny.saved("short", "gpt2", max_position_embeddings=6)
    aqstore.extract(model, TEXTS, truncate="left", out="s")
    assert aqstore.recompute("s", 40, model)["distance"] < 1e-4
    claiming("s", recipe={"truncate": "right"})
    with pytest.raises(DamagedStoreError, match="its prompt does not give the stored tokens"):
        aqstore.recompute("s", 40, model)


def test_a_zipped_merge_of_rows_that_were_marked_in_different_ways(folder):
    table = pd.DataFrame({"text": ["good and good work", "we rate"], "span": ["work", "we rate"]})
    stores = [
        aqstore.extract(folder, ["a", "bad"], templates=["a {word}"], pool="word", out="a"),
        aqstore.extract(folder, table, pool="word", out="b"),
        aqstore.extract(
            folder, pd.DataFrame({"text": ["a bad"], "word": "a"}), pool="word", out="c"
        ),
    ]
    archive = shutil.make_archive("m", "zip", aqstore.merge(stores, "m"))
    assert aqstore.recompute(archive, 5, folder)["rows"] == 5


def test_a_local_model_must_be_given_and_must_be_the_same(folder, said):
    store = aqstore.extract(shutil.copytree(folder, "here"), TEXTS[:4], out="s")
    with pytest.raises(AqstoreError, match=r"calls 'here'\. Give that model with --model"):
        aqstore.recompute(store, 1)
    with pytest.raises(AqstoreError, match="other is not the store's model"):
        aqstore.recompute(store, 1, tiny.saved("other", seed=1))
    with pytest.raises(AqstoreError, match="another tokenizer"):
        aqstore.recompute(store, 1, folder, tokenizer=tiny.tokenizer("$A </s>"))
    assert aqstore.recompute(store, 1, tiny.model(), tokenizer=tiny.tokenizer())["rows"] == 1
    assert "only the values show" in said()
    with pytest.raises(DamagedStoreError, match="resid_mean at layer 0-3"):
        aqstore.recompute(store, 1, tiny.model(seed=1), tokenizer=tiny.tokenizer())


def test_mistakes(folder, store_of):
    with pytest.raises(AqstoreError, match="made from arrays"):
        aqstore.recompute(store_of(np.ones((2, 2)), n=[0, 1]), 1, folder)
    store = aqstore.extract(folder, TEXTS[:4])
    with pytest.raises(AqstoreError, match="1 or more"):
        aqstore.recompute(store, 0, folder)
    with pytest.raises(AqstoreError, match="Name the model that you trust"):
        aqstore.recompute(store, 1, trust_remote_code=True)


@pytest.fixture
def snapshot(folder, monkeypatch, tmp_path):
    """The model `lab/tiny` in a Hub cache, with the client offline, and a store `s` of it."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    files = shutil.copytree(folder, tmp_path / f"hub/models--lab--tiny/snapshots/{COMMIT}")
    aqstore.extract("lab/tiny", TEXTS[:4], revision=COMMIT, out="s")
    return files


def configure(snapshot, **settings):
    path = snapshot / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def test_a_hub_model_is_taken_at_its_commit_and_never_from_a_folder_of_its_name(snapshot):
    newer = tiny.saved(snapshot.with_name("b" * 40), seed=1)
    (snapshot.parents[1] / "refs").mkdir(exist_ok=True)
    (snapshot.parents[1] / "refs/main").write_text(newer.name)
    assert aqstore.recompute("s", 2, "lab/tiny")["distance"] < 1e-4
    shutil.copytree(newer, "lab/tiny")
    assert aqstore.recompute("s", 2)["distance"] < 1e-4


@pytest.mark.parametrize("name", ["./lab/tiny", "../tiny", "/tmp", "~", "a/b/c", None])
def test_a_recorded_path_is_not_followed(snapshot, name):
    claiming("s", provenance={"model": name})
    with pytest.raises(AqstoreError, match="Give that model with --model"):
        aqstore.recompute("s", 1)


def test_a_recorded_models_code_and_adapter_are_not_used(snapshot):
    (snapshot / "own.py").write_text("open('ran', 'w')")
    (snapshot / "adapter_config.json").write_text('{"base_model_name_or_path": "elsewhere"}')
    configure(snapshot, auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Model"})
    assert aqstore.recompute("s", 1)["distance"] < 1e-4
    configure(snapshot, model_type="own")
    with pytest.raises(AqstoreError, match="its own Python code"):
        aqstore.recompute("s", 1)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "setting",
    [
        {"_attn_implementation_internal": "lab/kernel"},
        {"text_config": {"attn_implementation": "lab/kernel"}},
        {"transformers_weights": "adapter_model.bin"},
    ],
)
def test_settings_that_load_more_are_refused(snapshot, setting):
    configure(snapshot, **setting)
    with pytest.raises(AqstoreError, match="not loaded on a store's word"):
        aqstore.recompute("s", 1)


def test_a_pickle_is_loaded_only_if_the_user_names_its_model(snapshot):
    torch.save(tiny.model().state_dict(), snapshot / "pytorch_model.bin")
    (snapshot / "model.safetensors").unlink()
    assert aqstore.recompute("s", 1, "lab/tiny")["distance"] < 1e-4
    with pytest.raises(AqstoreError, match="pickle"):
        aqstore.recompute("s", 1)
    (snapshot / "pytorch_model.bin").rename(snapshot / "w.model")
    (snapshot / "model.safetensors.index.json").write_text('{"weight_map": {"w": "w.model"}}')
    with pytest.raises(AqstoreError, match="pickle"):
        aqstore.recompute("s", 1)


def test_the_tokenizer_needs_no_weights(snapshot):
    (snapshot / "model.safetensors").unlink()
    recipe = Manifest.load("s").recipe
    assert recorded_tokenizer("lab/tiny", recipe).encode("the work") == [2, 4, 5]
    with pytest.raises(AqstoreError, match="another tokenizer"):
        recorded_tokenizer("lab/tiny", recipe.model_copy(update={"tokenizer": "0"}))
    with pytest.raises(AqstoreError, match="not in the cache"):
        recorded_tokenizer("lab/absent", recipe)
