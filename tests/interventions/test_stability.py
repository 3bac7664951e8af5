"""Stability, held to plain transformers with noise of its own. Models are tiny and random."""

import numpy as np
import pytest
import tiny_models as tiny
import torch

import aqstore
from aqstore import AqstoreError
from aqstore.interventions.stability import stability
from aqstore.models import loading, placement

TEXTS = tiny.sentences(12)


@torch.no_grad()
def plain(model, text, layer, noise, draws=2000):
    table = model.get_input_embeddings()
    sd = table(torch.arange(len(tiny.VOCABULARY))).std()
    embedded = table(torch.tensor(tiny.tokenizer().encode(text)))
    noisy = embedded + noise * sd * torch.randn(draws, *embedded.shape)
    states = model(inputs_embeds=torch.cat([embedded[None], noisy]), output_hidden_states=True)
    clean, *others = states.hidden_states[layer].mean(dim=1)
    return torch.cosine_similarity(torch.stack(others), clean).mean().item()


@pytest.mark.parametrize("family", ["gpt2", "bert", "gemma"])
def test_it_agrees_with_plain_transformers(family):
    folder = tiny.saved("m", family)
    store = aqstore.extract(folder, TEXTS[-4:])
    found = stability(store, 2, "mean", "resid", model=folder, draws=150, noise=0.2)
    expected = [plain(tiny.model(family), text, 2, 0.2) for text in TEXTS[-4:]]
    np.testing.assert_allclose(1 - found, 1 - np.array(expected), rtol=0.12)


def test_a_rows_value_depends_on_nothing_but_the_row(monkeypatch):
    folder = tiny.saved("m", "gpt2")
    store = aqstore.extract(folder, TEXTS, pool="last")
    every = stability(store, 1, model=folder)
    assert (every < 0.9999).all()
    monkeypatch.setattr(loading, "place", lambda _, *rest: placement._streamed(*rest))
    some = stability(store.at([2, 9]), 1, model=folder)
    assert some.index.tolist() == [2, 9]
    np.testing.assert_allclose(some, every[[2, 9]], atol=1e-6)
    np.testing.assert_allclose(stability(store, 1, model=folder, noise=0, draws=1), 1, atol=1e-6)


def test_later_blocks_do_not_run_and_another_model_is_refused():
    model, tokenizer = tiny.model(), tiny.tokenizer()
    store = aqstore.extract(model, TEXTS, tokenizer=tokenizer, pool="last")
    model.layers[1].forward = None
    assert len(stability(store, 1, model=model, tokenizer=tokenizer)) == len(TEXTS)
    with pytest.raises(AqstoreError, match="does not give the activations"):
        stability(store, 1, model=tiny.saved("other", seed=1))
