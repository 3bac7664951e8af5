"""Each site against hooks on a plain transformers model, one prompt at a time. Random weights."""

import numpy as np
import pytest
import tiny_models as tiny
import torch
import xarray as xr
from transformers import AutoModelForCausalLM

import aqstore
from aqstore import AqstoreError

TEXTS = tiny.sentences(12)
LLAMA = ("layers", "self_attn.o_proj", "mlp.down_proj")
BERT = ("encoder.layer", "attention.output.dense", "output.dense")
# The blocks, and the modules whose inputs are the heads and the neurons.
PARTS = {
    **dict.fromkeys(["llama", "mistral", "phi3", "qwen2", "qwen3", "olmo2"], LLAMA),
    **dict.fromkeys(["gemma", "gemma2", "gemma3_text"], LLAMA),
    **dict.fromkeys(["bert", "xlm-roberta", "electra"], BERT),
    "distilbert": ("transformer.layer", "attention.out_lin", "ffn.lin2"),
    "gpt2": ("h", "attn.c_proj", "mlp.c_proj"),
    "gpt_neox": ("layers", "attention.dense", "mlp.dense_4h_to_h"),
    "phi": ("layers", "self_attn.dense", "mlp.fc2"),
    "bloom": ("h", "self_attention.dense", "mlp.dense_4h_to_h"),
    "opt": ("decoder.layers", "self_attn.out_proj", "fc2"),
    "t5": ("block", "layer.0.SelfAttention.o", "layer.1.DenseReluDense.wo"),
}
POST_NORM = ("bert", "xlm-roberta", "electra", "distilbert")


def extract(model, site, **options):
    options = {"tokenizer": tiny.tokenizer(), "pool": "mean", "out": "s.zarr"} | options
    return aqstore.extract(model, TEXTS, site=site, **options)


@torch.inference_mode()
def means_at(model, paths, side="output"):
    """(row, path, feature): the mean over each prompt's tokens."""
    seen = []

    def see(module, inputs, output):
        values = inputs[0] if side == "input" else output
        seen.append(values.reshape(len(ids), -1).mean(0))

    hooks = [model.get_submodule(path).register_forward_hook(see) for path in paths]
    for text in TEXTS:
        ids = tiny.tokenizer().encode(text)
        model(torch.tensor([ids]))
    for hook in hooks:
        hook.remove()
    return torch.stack(seen).reshape(len(TEXTS), len(paths), -1).numpy()


@pytest.mark.parametrize("family", PARTS)
def test_every_site_in_one_pass(family):
    whole = tiny.model(family)
    store = extract(whole, "final,neurons,heads,mlp,attn,resid")
    model = whole.get_encoder() if family == "t5" else whole
    found = {array.site: tiny.stored(store, "mean", array.site) for array in store.manifest.arrays}

    blocks, attention, mlp = PARTS[family]
    for inner, outer, part in (("heads", "attn", attention), ("neurons", "mlp", mlp)):
        paths = [f"{blocks}.{block}.{part}" for block in range(3)]
        assert tiny.distance(found[inner], means_at(model, paths, "input")) < 1e-4
        if family in POST_NORM:
            assert tiny.distance(found[outer], means_at(model, paths)) < 1e-4
    if family not in POST_NORM:
        added = np.diff(found["resid"], axis=1)
        assert tiny.distance(found["attn"] + found["mlp"], added) < 1e-4
    with torch.inference_mode():
        last = [model(torch.tensor([tiny.tokenizer().encode(text)]))[0][0] for text in TEXTS]
    assert tiny.distance(found["final"][:, 0], np.array([h.mean(0).numpy() for h in last])) < 1e-4
    layers = {array.site: array.layers for array in store.manifest.arrays}
    assert (layers["resid"], layers["attn"], layers["final"]) == ((0, 1, 2, 3), (1, 2, 3), (3,))


def test_a_head_is_its_attention_times_its_values():
    model = tiny.model(attention="eager", head_dim=6)  # heads × head size is not the hidden size
    store = extract(model, "heads", pool="last", layers=2)
    values = []
    model.layers[1].self_attn.v_proj.register_forward_hook(lambda *call: values.append(call[2]))
    with torch.inference_mode():
        ids = torch.tensor([tiny.tokenizer().encode(TEXTS[0])])
        weights = model(ids, output_attentions=True).attentions[1][0, 3, -1]
        expected = weights @ values[0][0].reshape(-1, 2, 6)[:, 1]  # heads 2 and 3 share values
    assert tiny.distance(store.activations(2, head=3).compute()[0], expected.numpy()) < 1e-4


def test_module_paths_of_each_block_and_of_the_whole_model():
    model = AutoModelForCausalLM.from_config(tiny.model("gpt2").config).eval()
    wanted = {
        "mlp.act": ((1, 3), ["transformer.h.0.mlp.act", "transformer.h.2.mlp.act"]),
        "transformer.h.1.ln_2": ((2,), ["transformer.h.1.ln_2"]),
        "h.1.attn.c_attn": ((2,), ["transformer.h.1.attn.c_attn"]),
        "wpe": ((0,), ["transformer.wpe"]),
        "ln_f": ((3,), ["transformer.ln_f"]),
    }
    store = extract(model, list(wanted), layers="0,1,3")
    for site, (layers, paths) in wanted.items():
        assert store.arrays(site)[0].layers == layers
        assert tiny.distance(tiny.stored(store, "mean", site), means_at(model, paths)) < 1e-4
    assert xr.open_zarr(store.path)["mlp.act_mean"].shape == (2, len(TEXTS), 128)


def test_a_mixture_of_experts_has_an_mlp_but_no_neurons():
    model = tiny.model("mixtral")
    store = extract(model, "resid,attn,mlp")
    resid, attn, mlp = (tiny.stored(store, "mean", site) for site in ("resid", "attn", "mlp"))
    assert tiny.distance(attn + mlp, np.diff(resid, axis=1)) < 1e-4
    with pytest.raises(AqstoreError, match="no site 'neurons'"):
        extract(model, "neurons", out="other.zarr")


@pytest.mark.parametrize(
    ("family", "site", "options", "message"),
    [
        ("llama", "attn", {"layers": 0}, "attn has no layer 0"),
        ("llama", "layres.1.norm", {}, "no site 'layres.1.norm'.* self_attn.q_proj"),
        ("llama", "layers", {}, "never runs"),
        ("gemma3_text", "self_attn.q_norm", {}, "not one vector a token"),
        ("t5", "dropout", {}, "more than once"),
        ("granite", "mlp", {}, "cannot tell what `mlp` adds"),
    ],
)
def test_a_site_that_would_mislead_is_refused(family, site, options, message, tmp_path):
    with pytest.raises(AqstoreError, match=message):
        extract(tiny.model(family), site, **options)
    assert not (tmp_path / "s.zarr").exists()
