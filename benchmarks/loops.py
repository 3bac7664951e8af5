"""The extraction loops that researchers write, on plain transformers."""

import os
import time

import numpy as np
import torch
from torch import nn
from transformers import AutoModel, AutoTokenizer

POOLS = ("mean", "last")


def load(name, dtype=torch.float32, **placement):
    model = AutoModel.from_pretrained(name, dtype=dtype, **placement)
    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    for norm in ("ln_f", "norm"):  # so that the last hidden state is the last block's
        if hasattr(model, norm):
            setattr(model, norm, nn.Identity())
    return model, tokenizer


@torch.inference_mode()
def pooled(model, tokenizer, texts, order, batch_size, pools=POOLS, **forward):
    """(pool, layer, row, feature), for both pools or for `last` alone."""
    config, device = model.config, model.device
    shape = len(pools), config.num_hidden_layers + 1, len(texts), config.hidden_size
    out = torch.empty(shape, dtype=model.dtype, device=device)
    for rows in torch.as_tensor(order).split(batch_size):
        batch = tokenizer([texts[row] for row in rows], padding=True, return_tensors="pt")
        mask, rows = batch.to(device)["attention_mask"], rows.to(device)
        weights = (mask / mask.sum(1, keepdim=True))[:, None].to(model.dtype)
        last = torch.arange(len(rows), device=device), mask.sum(1) - 1
        states = model(**batch, output_hidden_states=True, **forward).hidden_states
        for layer, hidden in enumerate(states):
            if "mean" in pools:
                out[0, layer, rows] = (weights @ hidden)[:, 0]
            out[-1, layer, rows] = hidden[last]
    return out.cpu()


def plain(model, tokenizer, texts):
    """Batches of 32 in input order."""
    return pooled(model, tokenizer, texts, range(len(texts)), 32)


def tuned(model, tokenizer, texts, batch_size, pools=POOLS):
    """Sorted by length, with no cache."""
    order = np.argsort([len(ids) for ids in tokenizer(texts)["input_ids"]])
    return pooled(model, tokenizer, texts, order, batch_size, pools, use_cache=False)


def best_batch_size(model, tokenizer, texts):
    """The fastest on a run of a few batches from the middle of the sorted texts."""
    lengths = np.array([len(ids) for ids in tokenizer(texts)["input_ids"]])
    middle = np.argsort(lengths)[len(texts) // 2 :]
    tokens = 4096 if model.device.type == "cpu" else 32768
    count = 1 << int(np.log2(tokens / lengths[middle[0]]) + 0.5)
    sample = [texts[row] for row in middle[:count]]

    def seconds(batch_size):
        start = time.perf_counter()
        tuned(model, tokenizer, sample, batch_size)
        return time.perf_counter() - start

    sizes = [count >> shift for shift in range(5) if count >> shift]
    return min(sizes, key=lambda size: min(seconds(size), seconds(size)))


def saved(values, path):
    with path.open("wb") as file:
        file.write(values.view(torch.uint8).numpy().data)
        file.flush()
        os.fsync(file.fileno())
    return values
