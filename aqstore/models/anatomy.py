"""Where a model's parts are, and what is known of its family."""

from typing import Any

import transformers
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from aqstore.errors import AqstoreError

# Causal, with positions from position ids alone and no state beside attention. The tests hold
# each of them to unpacked values; any other family runs in length buckets.
PACKING_FAMILIES = frozenset(
    {"gpt2", "gpt_neox", "llama", "mistral", "mixtral", "phi", "phi3", "olmo2"}
    | {"qwen2", "qwen3", "gemma", "gemma2", "gemma3_text"}
)
# No block of these depends on how many follow it, so the later ones need not be loaded.
SEPARABLE_FAMILIES = PACKING_FAMILIES | {"bert", "distilbert", "roberta", "xlm-roberta", "t5"}
# These number their positions from the padding id + 1.
OFFSET_FAMILIES = frozenset({"roberta", "xlm-roberta", "xlm-roberta-xl", "camembert", "mpnet"})


def text_config(config: PreTrainedConfig) -> PreTrainedConfig:
    """The configuration of the part that reads the prompt."""
    return config if config.is_encoder_decoder else config.get_text_config()


def require_readable(config: PreTrainedConfig) -> None:
    # BigBird leaves sparse attention for good at the first short prompt, so order would matter.
    if getattr(config, "attention_type", None) == "block_sparse" or hasattr(config, "num_mel_bins"):
        raise unreadable(config, "does not compute a function of one text prompt")


def unreadable(config: PreTrainedConfig, fault: str) -> AqstoreError:
    return AqstoreError(f"aqstore cannot read this {config.model_type} model: it {fault}.")


def text_model(model: Any) -> PreTrainedModel:
    """The part that reads the prompt: an encoder-decoder's encoder, a multimodal model's text."""
    if model.config.is_encoder_decoder:
        return model.get_encoder()
    return model.base_model if text_config(model.config) is model.config else model.get_decoder()


def head_class(config: PreTrainedConfig) -> Any:
    """What loads the model with a head that predicts tokens: the next one, or masked ones."""
    # transformers can also run BERT as a decoder, which it was not trained to be.
    masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    if config.is_encoder_decoder:
        return None
    if masked and not getattr(config, "is_decoder", False):
        return transformers.AutoModelForMaskedLM
    own = "AutoModelForCausalLM" in getattr(config, "auto_map", {})
    known = own or type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    return transformers.AutoModelForCausalLM if known else None


def continues(config: PreTrainedConfig) -> bool:
    return head_class(config) is transformers.AutoModelForCausalLM


def block_count(config: PreTrainedConfig) -> int:
    if not (count := getattr(text_config(config), "num_hidden_layers", None)):
        raise unreadable(config, "has no stack of transformer blocks")
    return count


def blocks_path(model: PreTrainedModel) -> str:
    count = block_count(model.config)
    for path, module in model.named_modules():
        if isinstance(module, nn.ModuleList) and len(module) == count:
            return path
    raise unreadable(model.config, f"has no list of {count} separate blocks")


def blocks(model: PreTrainedModel) -> Any:
    return model.get_submodule(blocks_path(model))


def token_flops(config: PreTrainedConfig, depth: int) -> int:
    """Roughly, for one token through `depth` blocks."""
    return 24 * text_config(config).hidden_size ** 2 * depth


def context_length(config: PreTrainedConfig) -> int | None:
    config = text_config(config)
    length = getattr(config, "max_position_embeddings", getattr(config, "max_seq_len", None))
    if length is None or length < 0:
        return None
    return length - (config.pad_token_id + 1 if config.model_type in OFFSET_FAMILIES else 0)


def packing_limit(config: PreTrainedConfig) -> float:
    """The longest prompt that a prefix tree computes exactly: 0 if the model cannot be packed."""
    takes_any_mask = config._attn_implementation in ("sdpa", "eager")
    if config.model_type not in PACKING_FAMILIES or not takes_any_mask:
        return 0
    # A custom mask replaces the sliding window, which is harmless only within the window.
    return getattr(config, "sliding_window", None) or float("inf")


def rope_boundary(config: PreTrainedConfig) -> float:
    """Long RoPE changes every row's frequencies once a batch has a position beyond this."""
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") != "longrope":
        return float("inf")
    return rope["original_max_position_embeddings"]
