"""The tuned loop: the plain one, made as fast as transformers alone allows."""

import time

import numpy as np
import torch
from torch import nn
from transformers import AutoModel, AutoTokenizer

from aqstore.throughput.plain import POOLS, loop


def load(name, dtype=torch.float32, **placement):
    model = AutoModel.from_pretrained(name, dtype=dtype, **placement)
    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    for norm in ("ln_f", "norm"):  # so that the last hidden state is the last block's
        if hasattr(model, norm):
            setattr(model, norm, nn.Identity())
    return model, tokenizer


def tuned(model, tokenizer, texts, batch_size, pools=POOLS):
    """Sorted by length, with no cache."""
    order = np.argsort([len(ids) for ids in tokenizer(texts)["input_ids"]])
    return loop(model, tokenizer, texts, order, batch_size, pools, use_cache=False)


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
