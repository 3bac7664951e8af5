"""Models with random weights, a tokenizer for them, and the reference they are held to."""

import numpy as np
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModel, PreTrainedTokenizerFast

SPECIAL = ["<unk>", "<pad>", "<s>", "</s>"]
WORDS = ["the", "work", "was", "is", "good", "bad", "fine", "poor", "great", "very", "truly"]
WORDS += ["and", "we", "rate", "this", "a", ".", ",", "goodness"]
VOCABULARY = SPECIAL + WORDS + [f"w{n}" for n in range(73)]

SHAPE = {
    "vocab_size": len(VOCABULARY),
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "pad_token_id": 1,
    "bos_token_id": 2,
    "eos_token_id": 3,
    "initializer_range": 0.1,  # so that attention is far from uniform, and a wrong mask shows
}
MODERN = {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
FAMILIES = {
    **dict.fromkeys(["llama", "mistral", "phi", "phi3", "olmo2", "qwen2", "qwen3"], MODERN),
    **dict.fromkeys(["mixtral", "gemma", "gemma2", "gemma3_text"], MODERN),
    **dict.fromkeys(["gpt_neox", "bert", "roberta", "xlm-roberta"], {"intermediate_size": 48}),  # noqa: RUF024
    "gpt2": {},
    "distilbert": {"hidden_dim": 48},
    "t5": {"d_kv": 8, "d_ff": 48, "num_decoder_layers": 3},
    **{family: {} for family in ("bloom", "xlm", "albert", "big_bird")},
    **{family: {"intermediate_size": 48} for family in ("fnet", "electra")},
    "granite": MODERN | {"residual_multiplier": 0.3},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32},
}


def tokenizer(template="<s> $A"):
    """Word-level, and like Llama's in having no padding token."""
    backend = Tokenizer(models.WordLevel({w: n for n, w in enumerate(VOCABULARY)}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    backend.post_processor = processors.TemplateProcessing(
        single=template, special_tokens=[("<s>", 2), ("</s>", 3)]
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, unk_token="<unk>", bos_token="<s>", eos_token="</s>"
    )


def model(family="llama", seed=0, attention=None, **changes):
    torch.manual_seed(seed)
    config = AutoConfig.for_model(family, **SHAPE | FAMILIES[family] | changes)
    return AutoModel.from_config(config, attn_implementation=attention).eval()


def saved(folder, family="llama", **changes):
    model(family, **changes).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


def sentences(count, seed=0):
    """Shared prefixes, a repeat, prompts that are prefixes of others, and very unequal lengths."""
    random = np.random.default_rng(seed)
    stems = ["the work was very truly", "we rate this work a", "the work is", ""]
    texts = [
        " ".join([random.choice(stems), *random.choice(VOCABULARY[4:], random.integers(1, 7))])
        for _ in range(count - 4)
    ]
    return [*texts, texts[0], "the work was", "good", "the work was very truly bad </s>"]


@torch.inference_mode()
def hidden_states(model, ids):
    """(layer, token, feature) of one prompt run alone, with the last layer before any norm."""
    model = model.get_encoder() if model.config.is_encoder_decoder else model
    inputs, before_norm = [], None
    names = ("ln_f", "norm", "final_layer_norm", "final_layernorm")
    if norm := next((getattr(model, name) for name in names if hasattr(model, name)), None):
        before_norm = norm.register_forward_pre_hook(lambda _, args: inputs.append(args[0]))
    states = model(torch.tensor([ids]), output_hidden_states=True).hidden_states
    if before_norm:
        before_norm.remove()
    return torch.cat([*states[:-1], *(inputs or states[-1:])]).float().numpy()


def distance(found, expected):
    """The largest relative L2 distance between two sets of vectors."""
    return (np.linalg.norm(found - expected, axis=-1) / np.linalg.norm(expected, axis=-1)).max()


def stored(store, pool, site="resid"):
    """(row, layer, feature)."""
    (array,) = store.arrays(site, pool)
    return np.stack([store.activations(n, pool, site).compute() for n in array.layers], axis=1)


def distance_between(store, other):
    """Over every array of two stores of the same prompts."""
    names = [(array.pool, array.site) for array in store.manifest.arrays]
    return max(distance(stored(store, *name), stored(other, *name)) for name in names)


def worst_distance(store, model, tokenizer):
    """Of any stored vector from that prompt run alone through transformers."""
    layers = list(store.manifest.arrays[0].layers)
    alone = [hidden_states(model, tokenizer.encode(text))[layers] for text in store.rows["text"]]
    pools = {
        "mean": lambda states: states.mean(axis=1),
        "max": lambda states: states.max(axis=1),
        "first": lambda states: states[:, 0],
        "last": lambda states: states[:, -1],
    }
    return max(
        distance(stored(store, array.pool), np.array([*map(pools[array.pool], alone)]))
        for array in store.manifest.arrays
    )
