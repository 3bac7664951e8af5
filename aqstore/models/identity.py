"""Digests that tell one model, or one tokenizer, from another."""

import hashlib
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import xxhash
from accelerate.utils import align_module_device
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from aqstore.console import byte_size, log
from aqstore.models.hooks import has_own_hooks

WEIGHT_FILES = ("*.safetensors", "pytorch_model*.bin")
# Between them, these meet the usual normalisers, splitters and settings for a first space.
SAMPLE_TEXTS = ["Naïve  TOKENS, 1234.5\n模型's", " a space first "]
# What PEFT keeps beside its layers' weights.
ADAPTER_SETTINGS = ("scaling", "active_adapters", "disable_adapters", "merged_adapters")
QUIET_BYTES = 2 * 10**9
LINE_WORDS = 1021  # a prime, so that lines do not keep step with a matrix's rows


def tokenizer_digest(tokenizer: Any) -> str:
    """Of what the tokenizer does and not of its files, which each release saves anew."""
    vocabulary = tokenizer.get_vocab()
    tokens = "\0".join(sorted(vocabulary, key=vocabulary.__getitem__))
    samples = [tokenizer.encode(text) for text in SAMPLE_TEXTS]
    return xxhash.xxh3_128_hexdigest(f"{tokens}{samples}".encode())


def folder_digest(folder: Path, with_code: bool, with_weights: bool = True) -> str:
    weights = ("adapter_config.json", *WEIGHT_FILES) * with_weights
    patterns = ("config.json", *weights, *["*.py"] * with_code)
    paths = [path for pattern in patterns for path in sorted(folder.glob(pattern))]
    if (size := sum(path.stat().st_size for path in paths)) > QUIET_BYTES:
        log.info("Reading the model's %s once, to identify it.", byte_size(size))
    digest = xxhash.xxh3_128()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return f"files:{digest.hexdigest()}"


def settings_digest(config: PreTrainedConfig) -> xxhash.xxh3_128:
    settings = config.to_diff_dict()
    for key in ("_name_or_path", "transformers_version", "use_cache", "output_hidden_states"):
        settings.pop(key, None)
    return xxhash.xxh3_128(repr(sorted(settings.items())).encode())


def model_digest(model: PreTrainedModel) -> str:
    if has_own_hooks(model):  # nothing identifies what they do, so such a run matches no other
        return f"hooked:{secrets.token_hex(16)}"
    digest = settings_digest(model.config)
    for module in model.modules():
        if type(module).__module__.startswith("peft."):
            digest.update(repr([getattr(module, key, None) for key in ADAPTER_SETTINGS]).encode())
    for tensor in _state(model):
        digest.update(_sums(tensor).cpu().numpy().data)
    return f"tensors:{digest.hexdigest()}"


def _state(model: nn.Module) -> Iterator[torch.Tensor]:
    """Every saved value as plain tensors, also where it is quantised or offloaded."""
    for name, value in model.state_dict().items():
        if isinstance(value, torch.Tensor) and value.is_meta:
            path, _, leaf = name.rpartition(".")
            with align_module_device(owner := model.get_submodule(path), torch.device("cpu")):
                value = getattr(owner, leaf).detach()
        yield from _plain(value)


def _plain(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, tuple):
        for part in value:
            yield from _plain(part)
    elif hasattr(value, "__tensor_flatten__"):
        yield from _plain(tuple(getattr(value, name) for name in value.__tensor_flatten__()[0]))
    elif isinstance(value, torch.Tensor):
        yield value.dequantize() if value.is_quantized else value


def _sums(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor's bytes as lines of 64-bit words: the sum of each line and of each column.

    They are exact on any device, so a GPU's weights need not cross to the host to be digested.
    """
    data = tensor.reshape(-1).view(torch.uint8)
    whole = len(data) - len(data) % (8 * LINE_WORDS)
    aligned = data[:whole].clone() if data.storage_offset() % 8 else data[:whole]
    lines = aligned.view(torch.int64).view(-1, LINE_WORDS)
    return torch.cat([lines.sum(0), lines.sum(1), data[whole:].long()])
