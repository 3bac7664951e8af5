"""Write a checkpoint of Llama-3-8B's true shape, with random weights: 16 GB in bfloat16 shards.

It is for measuring speed and memory where Meta's gated weights are out of reach. Its activations
mean nothing. GPT-2's tokenizer, with a BOS, stands in for Llama's.
"""

import argparse
import json
from pathlib import Path

import torch
from huggingface_hub import split_state_dict_into_shards_factory
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

LLAMA_3_8B = {
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
    "rope_parameters": {"rope_type": "default", "rope_theta": 500000.0},
    "rms_norm_eps": 1e-5,
    "bos_token_id": 128000,
    "eos_token_id": 128001,
}


def random_like(blank):
    """As transformers starts a model: ones for a norm, and small normal values otherwise."""
    values = torch.ones(blank.shape, device=torch.accelerator.current_accelerator(True))
    return (values if blank.ndim == 1 else values.normal_(std=0.02)).to(blank.dtype).cpu()


def write(folder, tokenizer="openai-community/gpt2", shard_size="5GB", **changes):
    """One shard is in memory at a time. config.json comes last, and marks the folder as whole."""
    config = LlamaConfig(**LLAMA_3_8B | changes, architectures=["LlamaForCausalLM"])
    with torch.device("meta"):
        blanks = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).state_dict()
    shards = split_state_dict_into_shards_factory(
        blanks,
        get_storage_size=lambda blank: blank.nbytes,
        filename_pattern="model{suffix}.safetensors",
        max_shard_size=shard_size,
    )
    AutoTokenizer.from_pretrained(tokenizer, add_bos_token=True).save_pretrained(folder)
    torch.manual_seed(0)
    for file, names in shards.filename_to_tensors.items():
        save_file({name: random_like(blanks[name]) for name in names}, folder / file)
    index = {"metadata": shards.metadata, "weight_map": shards.tensor_to_filename}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))
    config.save_pretrained(folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="must not exist yet")
    parser.add_argument("--tokenizer", default="openai-community/gpt2", help="a Hub id or folder")
    options = parser.parse_args()
    if options.folder.exists():
        parser.error(f"{options.folder} exists. Name a new folder.")
    write(options.folder, options.tokenizer)
