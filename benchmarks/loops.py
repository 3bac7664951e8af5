"""The extraction loops that researchers write, on plain transformers."""

import os
import time

import numpy as np
import torch
from torch import nn
from transformers import AutoModel, AutoTokenizer


def load(name):
    model, tokenizer = AutoModel.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    if hasattr(model, "ln_f"):  # so that the last hidden state is the last block's, as in aqstore
        model.ln_f = nn.Identity()
    return model.float(), tokenizer


@torch.inference_mode()
def pooled(model, tokenizer, texts, order, batch_size, **forward):
    """(pool, layer, row, feature), for the pools mean and last."""
    config = model.config
    out = torch.empty(2, config.num_hidden_layers + 1, len(texts), config.hidden_size)
    for rows in torch.as_tensor(order).split(batch_size):
        batch = tokenizer([texts[row] for row in rows], padding=True, return_tensors="pt")
        mask = batch["attention_mask"]
        weights = (mask / mask.sum(1, keepdim=True))[:, None]
        states = model(**batch, output_hidden_states=True, **forward).hidden_states
        for layer, hidden in enumerate(states):
            out[0, layer, rows] = (weights @ hidden)[:, 0]
            out[1, layer, rows] = hidden[torch.arange(len(rows)), mask.sum(1) - 1]
    return out.numpy()


def plain(model, tokenizer, texts):
    """Batches of 32 in input order."""
    return pooled(model, tokenizer, texts, range(len(texts)), 32)


def tuned(model, tokenizer, texts, batch_size):
    """Sorted by length, with no cache."""
    order = np.argsort([len(ids) for ids in tokenizer(texts)["input_ids"]])
    return pooled(model, tokenizer, texts, order, batch_size, use_cache=False)


def best_batch_size(model, tokenizer, texts):
    """The fastest on a run of about 4,000 tokens from the middle of the sorted texts."""
    lengths = np.array([len(ids) for ids in tokenizer(texts)["input_ids"]])
    middle = np.argsort(lengths)[len(texts) // 2 :]
    count = 1 << int(np.log2(4096 / lengths[middle[0]]) + 0.5)
    sample = [texts[row] for row in middle[:count]]

    def seconds(batch_size):
        start = time.perf_counter()
        tuned(model, tokenizer, sample, batch_size)
        return time.perf_counter() - start

    sizes = [count >> shift for shift in range(5) if count >> shift]
    return min(sizes, key=lambda size: min(seconds(size), seconds(size)))


def saved(values, path):
    with path.open("wb") as file:
        np.save(file, values)
        file.flush()
        os.fsync(file.fileno())
    return values
