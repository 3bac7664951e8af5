"""Tiny models with their heads, and interventions done on them with plain hooks."""

from contextlib import ExitStack, contextmanager

import numpy as np
import pandas as pd
import tiny_models
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM

import aqstore

# The blocks, and within one the modules whose inputs are the heads and the neurons.
LLAMA = ("model.layers", "self_attn.o_proj", "mlp.down_proj")
PATHS = {
    "gpt2": ("transformer.h", "attn.c_proj", "mlp.c_proj"),
    "gpt_neox": ("gpt_neox.layers", "attention.dense", "mlp.dense_4h_to_h"),
    "phi": ("model.layers", "self_attn.dense", "mlp.fc2"),
    "opt": ("model.decoder.layers", "self_attn.out_proj", "fc2"),
    "bloom": ("transformer.h", "self_attention.dense", "mlp.dense_4h_to_h"),
    "bert": ("bert.encoder.layer", "attention.output.dense", "output.dense"),
    "roberta": ("roberta.encoder.layer", "attention.output.dense", "output.dense"),
    "distilbert": ("distilbert.transformer.layer", "attention.out_lin", "ffn.lin2"),
}
ENCODERS = ("bert", "roberta", "distilbert")
HEAD = 8  # features
WORDS = tiny_models.VOCABULARY[23:-1]
TEMPLATES = ["the work was {word} and", "we rate this {word} work a", "this is very {word} ."]


def tokenizer():
    found = tiny_models.tokenizer()
    found.mask_token = "w72"
    return found


def model(family="llama", **changes):
    torch.manual_seed(0)
    shape = tiny_models.SHAPE | tiny_models.FAMILIES[family] | changes
    loader = AutoModelForMaskedLM if family in ENCODERS else AutoModelForCausalLM
    return loader.from_config(AutoConfig.for_model(family, **shape)).eval()


def saved(folder, family="llama", **changes):
    model(family, **changes).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


def lexicon(model):
    """Scores that a probe can learn: they rise with one feature of each word's embedding."""
    ids = tokenizer().convert_tokens_to_ids(WORDS)
    ranks = model.get_input_embeddings().weight[ids, 0].argsort().argsort().numpy()
    return pd.DataFrame({"word": WORDS, "score": (ranks + 0.5) / len(ranks)})


def pairs(count=6, end=""):
    """Twins of several lengths, that differ in one word after a stem which some pairs share."""
    random, rows = np.random.default_rng(0), []
    for number in range(count):
        clean, corrupted, answer, distractor, *rest = random.choice(WORDS, 5 + number % 3, False)
        frame = " ".join([("the work was", "we rate")[number % 2], "{}", *rest]) + end
        rows.append((frame.format(clean), frame.format(corrupted), answer, distractor))
    return pd.DataFrame(rows, columns=["clean", "corrupted", "answer", "distractor"])


@contextmanager
def hooked(model, changes):
    """`changes` maps (site, layer) to a function of (token, feature), which may give new values."""
    blocks, heads, neurons = PATHS.get(model.config.model_type, LLAMA)

    def apply(change, values):
        new = change(values.reshape(-1, values.shape[-1]).clone())
        return values if new is None else new.reshape(values.shape)

    with ExitStack() as hooks:
        for (site, layer), change in changes.items():
            block = model.get_submodule(blocks)[max(layer - 1, 0)]
            inner = {"heads": heads, "neurons": neurons}.get(site, "")

            def before(_, args, change=change):
                return apply(change, args[0]), *args[1:]

            def after(_, __, out, change=change):
                return (
                    (apply(change, out[0]), *out[1:]) if type(out) is tuple else apply(change, out)
                )

            if inner or not layer:
                hooks.enter_context(block.get_submodule(inner).register_forward_pre_hook(before))
            else:
                hooks.enter_context(block.register_forward_hook(after))
        yield


def run(model, text, changes=(), read=None):
    """The logits (token, vocabulary) of one prompt alone, or its activations at `read`."""
    changes, seen = dict(changes), []
    with hooked(model, changes), hooked(model, {read: seen.append} if read else {}):
        logits = model(torch.tensor([tokenizer().encode(text)])).logits[0]
    return seen[0] if read else logits


def has_hooks(model):
    return any(
        own._forward_hooks or own._forward_pre_hooks or "forward" in vars(own)
        for own in model.modules()
    )


def probed(model, sites="resid", pool="mean", lexicon=lexicon, **options):
    """A run on a store of the lexicon, and the arguments that give its model."""
    given = {"model": model, "tokenizer": tokenizer()}
    store = aqstore.extract(
        dataset=lexicon(model), templates=TEMPLATES, site=sites, pool=pool, **given
    )
    usual = {"target": "score", "site": "resid", "layers": 2, "alphas": 10, "controls": False}
    return aqstore.probe(store, **usual | options), given
