"""The untrained baseline, on tiny models."""

import shutil

import numpy as np
import pytest
import tiny_models as tiny
import torch
from huggingface_hub import constants

import aqstore
from aqstore import AqstoreError
from aqstore.models import loading, placement
from aqstore.models.checkpoint import resolve
from aqstore.models.untrained import RandomWeights

TEXTS = tiny.sentences(12)


def drawn(folder):
    outline = loading.outline(resolve(folder).untrained(), torch.float32)
    return dict(RandomWeights(outline).read([*outline.state_dict()]))


@pytest.mark.parametrize("family", ["gpt2", "bert", "t5", "mixtral"])
def test_weights_start_as_the_family_starts_them_and_give_the_stored_values(family, monkeypatch):
    folder = tiny.saved(family, family)
    model, weights = tiny.model(family), drawn(folder)
    for name, own in model.state_dict().items():
        if name in weights and own.numel() > 500:
            assert abs(weights[name].std() / own.std() - 1) < 0.15, name
            assert not torch.equal(weights[name], own)
    model.load_state_dict(weights, strict=False)
    store = aqstore.extract(folder, TEXTS, random_weights=True, out="whole")
    assert tiny.worst_distance(store, model, tiny.tokenizer()) < 1e-4

    monkeypatch.setattr(loading, "place", lambda _, *rest: placement._streamed(*rest))
    part = aqstore.extract(folder, TEXTS, random_weights=True, layers="0-2", out="streamed")
    assert tiny.worst_distance(part, model, tiny.tokenizer()) < 1e-4


def test_blocks_differ_and_neither_depth_nor_the_callers_seed_matters():
    folder, model = tiny.saved("m", "gpt2"), tiny.model("gpt2")
    weights = drawn(folder)
    assert not torch.equal(weights["h.0.mlp.c_fc.weight"], weights["h.1.mlp.c_fc.weight"])
    whole = aqstore.extract(folder, TEXTS, random_weights=True, out="whole")
    state = torch.manual_seed(7).get_state()
    options = {"tokenizer": tiny.tokenizer(), "random_weights": True, "layers": 1}
    cut = aqstore.extract(model, TEXTS, out="cut", **options)
    assert torch.equal(torch.get_rng_state(), state)
    assert tiny.distance(tiny.stored(cut, "last"), tiny.stored(whole, "last")[:, 1:2]) < 1e-4


def test_it_needs_no_weights_says_so_and_never_passes_for_the_trained_model(
    folder, tmp_path, monkeypatch
):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    files = shutil.copytree(folder, tmp_path / f"hub/models--lab--tiny/snapshots/{'a' * 40}")
    options = {"model": "lab/tiny", "revision": "a" * 40, "pool": "last", "layers": 1}
    trained = aqstore.extract(**options)
    (files / "model.safetensors").unlink()
    store = aqstore.extract(random_weights=True, **options)
    assert store.name == "tiny-random-weights-quality-en.zarr"
    assert aqstore.info(store)["provenance"]["model"] == "lab/tiny (random weights)"
    assert store.manifest.recipe.weights == f"random:commit:{'a' * 40}"
    assert not np.allclose(tiny.stored(store, "last"), tiny.stored(trained, "last"), atol=0.01)
    assert aqstore.recompute(store, 3)["distance"] < 1e-4
    assert aqstore.recompute(store, 3, folder)["distance"] < 1e-4
    with pytest.raises(AqstoreError, match="model weights"):
        aqstore.extract(out=store.path, **options)
    with pytest.raises(AqstoreError, match="model weights"):
        aqstore.merge([trained, store], "merged")
    with pytest.raises(AqstoreError, match="different models"):
        aqstore.probe(trained, test=store)
