"""Sites: the places in a model where activations are read, by name or by module path."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from torch import nn
from transformers import PreTrainedModel

from aqstore.errors import AqstoreError, listing
from aqstore.models import anatomy

SITES = ("resid", "attn", "mlp", "heads", "neurons", "final")

# Within a block: the projections that write to the stream. Heads and neurons are their inputs.
ATTENTION_OUTPUTS = (
    *("self_attn.o_proj", "self_attn.out_proj", "self_attn.dense", "self_attention.dense"),
    *("attn.c_proj", "attn.out_proj", "attention.dense", "attention.out_lin"),
    *("attn.attention.out_proj", "attn.Wo", "attention.output.dense", "layer.0.SelfAttention.o"),
)
MLP_OUTPUTS = (
    *("mlp.down_proj", "mlp.c_proj", "mlp.dense_4h_to_h", "mlp.fc2", "mlp.fc_out", "fc2"),
    *("mlp.Wo", "ffn.lin2", "output.dense", "layer.1.DenseReluDense.wo"),
)
# Gemma 2 and OLMo 2 normalise what they add. In other blocks the first is the MLP's input norm.
OUTPUT_NORMS = {"attn": "post_attention_layernorm", "mlp": "post_feedforward_layernorm"}
# The names that a model with a head, or a wrapper, puts before its modules' paths.
WRAPPERS = ("base_model", "model", "language_model", "encoder")

Point = tuple[str, int]  # site and layer


@dataclass(frozen=True)
class Tap:
    """Where one layer of one site can be seen."""

    path: str
    side: Literal["input", "output"] = "output"


Taps = Mapping[Point, Tap]


def choose_taps(model: PreTrainedModel, sites: Sequence[str], layers: Sequence[int]) -> Taps:
    """Each site at those of `layers` that it has. A site with one layer is taken regardless."""
    taps = {}
    for site in sites:
        if single := _single(model, site):
            taps[site, single[0]] = single[1]
            continue
        if not (own := [layer for layer in layers if layer or site == "resid"]):
            raise AqstoreError(f"The site {site} has no layer 0, which enters the first block.")
        taps |= {(site, layer): block_tap(model, site, layer) for layer in own}
    return taps


def depth(taps: Taps) -> int:
    """How many blocks must run."""
    return max(layer for _, layer in taps)


def block_tap(model: PreTrainedModel, site: str, layer: int) -> Tap:
    """Layer 0 is the input to the first block, and layer k is in or after block k."""
    path = f"{anatomy.blocks_path(model)}.{max(layer - 1, 0)}"
    if site == "resid":
        return Tap(path, "output" if layer else "input")
    parts = dict(model.get_submodule(path).named_modules())
    candidates = {
        "heads": ATTENTION_OUTPUTS,
        "neurons": MLP_OUTPUTS,
        "attn": ATTENTION_OUTPUTS,
        "mlp": (*MLP_OUTPUTS, "mlp"),  # a mixture of experts has no one projection
    }.get(site, (site,))
    if site in OUTPUT_NORMS and OUTPUT_NORMS["mlp"] in parts:
        candidates = (OUTPUT_NORMS[site],)
    for part in candidates:
        if part in parts:
            return Tap(f"{path}.{part}", "input" if site in ("heads", "neurons") else "output")
    raise AqstoreError(
        f"This {model.config.model_type} model has no site '{site}' at layer {layer}. Give --site "
        f"one of {listing(SITES)}; a module of every block ({listing(filter(None, parts), 30)}); "
        f"or one module by its whole path, such as {path}."
    )


def _single(model: PreTrainedModel, site: str) -> tuple[int, Tap] | None:
    """The layer and tap of a site that is one module of the whole model."""
    last = anatomy.block_count(model.config)
    if site in SITES:
        return (last, Tap("")) if site == "final" else None
    modules, path = dict(model.named_modules(remove_duplicate=False)), site
    while path not in modules:
        wrapper, _, path = path.partition(".")
        if not path or wrapper not in (*WRAPPERS, model.base_model_prefix):
            return None
    if block := re.match(rf"{re.escape(anatomy.blocks_path(model))}\.(\d+)", path):
        return int(block[1]) + 1, Tap(path)
    embeds = "embed" in path or path == "drop" or isinstance(modules[path], nn.Embedding)
    return 0 if embeds else last, Tap(path)


def likely_width(model: PreTrainedModel, tap: Tap) -> int:
    """A tap's features, without running the model: exact for the named sites."""
    module = model.get_submodule(tap.path)
    # GPT-2's Conv1D has its own names for them.
    names = ("in_features", "nx") if tap.side == "input" else ("out_features", "nf")
    known = (getattr(module, name) for name in names if hasattr(module, name))
    return next(known, model.config.hidden_size)
