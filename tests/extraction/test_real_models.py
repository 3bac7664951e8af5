"""Published weights, downloaded on first use, against transformers."""

import numpy as np
import pytest
import tiny_models as tiny
import torch
from transformers import AutoModel, AutoTokenizer

import aqstore
from aqstore.prompts import load_prompts

pytestmark = pytest.mark.download

MODELS = [
    "openai-community/gpt2",
    "distilbert/distilbert-base-uncased",
    "google-bert/bert-base-uncased",
    "FacebookAI/xlm-roberta-base",
    "EleutherAI/pythia-70m",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]


@pytest.mark.parametrize("name", MODELS)
def test_every_vector_is_within_tolerance(name, said):
    texts = [*load_prompts().texts[::67], "Yes", "Ça, c'est très bien: 很好!"]
    store = aqstore.extract(name, texts, pool=["mean", "last", "first", "max"], dtype="float32")
    model = AutoModel.from_pretrained(name, dtype=torch.float32)
    assert tiny.worst_distance(store, model, AutoTokenizer.from_pretrained(name)) < 1e-4
    assert store.manifest.recipe.weights.startswith("commit:")
    # Only Pythia-70M amplifies rounding so much that it needs the slow path.
    assert "pythia" in name or "Self-check" not in said()


def test_real_weights_under_a_tenth_of_their_size(said):
    name, texts = MODELS[-1], load_prompts().texts[::97]
    store = aqstore.extract(name, texts, memory="50MB", device="cpu")
    assert "streamed block by block" in said()
    model = AutoModel.from_pretrained(name, dtype=torch.float32)
    assert tiny.worst_distance(store, model, AutoTokenizer.from_pretrained(name)) < 1e-4


@pytest.mark.parametrize("name", [MODELS[0], MODELS[1], MODELS[3]])
def test_word_pool_takes_all_of_a_words_sub_tokens(name):
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    word = "irreproachable"
    store = aqstore.extract(name, [word], templates=["It was {word}."], pool="word", layers=2)
    ids = tokenizer.encode(store.rows["text"][0])
    closing = 1 + (ids[-1] in tokenizer.all_special_ids)
    count = len(tokenizer.encode(f" {word}", add_special_tokens=False))
    expected = tiny.hidden_states(model, ids)[2, -closing - count : -closing].mean(axis=0)
    assert count > 1
    assert tiny.distance(np.asarray(store.activations(2))[0], expected) < 1e-4


def test_a_revision_is_resolved_to_its_commit():
    first = aqstore.extract(MODELS[0], ["good"], layers=0, out="s.zarr").manifest
    commit = first.recipe.weights.removeprefix("commit:")
    assert (
        aqstore.extract(MODELS[0], ["good"], layers=0, revision=commit, out="s.zarr").manifest
        == first
    )
    with pytest.raises(aqstore.AqstoreError, match="--revision"):
        aqstore.extract(MODELS[0], ["good"], revision="no-such-branch")


def test_a_tokenizer_setting_is_part_of_the_recipe():
    aqstore.extract(MODELS[0], ["Good"], layers=0)
    spaced = AutoTokenizer.from_pretrained(MODELS[0], add_prefix_space=True)
    with pytest.raises(aqstore.AqstoreError, match="recipe: tokenizer"):
        aqstore.extract(MODELS[0], ["Good"], layers=0, tokenizer=spaced)
