"""Extraction against hand-written loops and lmprobe, from a loaded model to synced files."""

import os
import timeit
from functools import partial
from pydoc_data.topics import topics

import loops
import numpy as np
import torch
from harness import main

import aqstore
from aqstore.models import kernels
from aqstore.models.runner import Runner
from aqstore.models.self_check import fastest_runner
from aqstore.models.tokens import tokenise
from aqstore.prompts import load_prompts

GPT2, DISTILBERT = "openai-community/gpt2", "distilbert/distilbert-base-uncased"
PROSE = [word for word in " ".join(topics.values()).split() if word.isalpha()]  # Python's manual


def template_sentences(bench):
    return load_prompts(bench.options.dataset, templates=bench.options.templates).texts


def passages(count, shortest, longest):
    """Runs of words that start anywhere, and so share next to nothing."""
    random = np.random.default_rng(0)
    starts = random.choice(len(PROSE) - longest, count, replace=False)
    lengths = np.geomspace(shortest, longest, count).astype(int)
    return [
        " ".join(PROSE[s : s + n]) for s, n in zip(starts, random.permutation(lengths), strict=True)
    ]


def compute_only(model, tokenizer, texts, _):
    layers = range(model.config.num_hidden_layers + 1)
    with fastest_runner(Runner(model, ["resid"], layers, ["mean", "last"]), "auto") as runner:
        tokens = tokenise(tokenizer, texts)
        for batch in runner.plan(tokens):
            runner.run(tokens, batch)


def against_tuned_loop(bench, model, tokenizer, texts, **others):
    """Race, check that the vectors agree, and return the seconds."""
    size = loops.best_batch_size(model, tokenizer, texts)
    tokens = sum(map(len, tokenizer(texts)["input_ids"]))
    print(f"  {len(texts):,} prompts, {tokens:,} tokens; the tuned loop's batch size is {size}")
    seconds, results = bench.race(
        {
            "aqstore": lambda out: aqstore.extract(model, texts, tokenizer=tokenizer, out=out),
            "aqstore, compute alone": partial(compute_only, model, tokenizer, texts),
            "tuned loop": lambda out: loops.saved(loops.tuned(model, tokenizer, texts, size), out),
            **others,
        }
    )
    expected, store = results["tuned loop"], results["aqstore"]
    layers = range(expected.shape[1])
    stored = np.array([[store.activations(n, pool) for n in layers] for pool in ("mean", "last")])
    distances = np.linalg.norm(stored - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    bench.require("largest relative distance from the tuned loop", distances.max(), most=1e-4)
    return seconds


def lmprobe(texts, out):
    """Its own cache of the last token at every block. It keeps the model loaded between calls."""
    from lmprobe import UnifiedCache, set_cache_backend

    os.environ["LMPROBE_CACHE_DIR"] = str(out)
    set_cache_backend(None)
    cache = UnifiedCache(GPT2, compute_perplexity=False, device="cpu", batch_size=32)
    assert cache.warmup(texts).activations_extracted == len(texts)


def e1(bench):
    """GPT-2, 2,000 template sentences."""
    model, tokenizer = loops.load(GPT2)
    texts = template_sentences(bench)
    lmprobe(texts[:1], bench.scratch / "lmprobe")
    others = {
        "plain loop": lambda out: loops.saved(loops.plain(model, tokenizer, texts), out),
        "lmprobe": partial(lmprobe, texts),
    }
    seconds = against_tuned_loop(bench, model, tokenizer, texts, **others)
    bench.require("times the tuned loop", seconds["tuned loop"] / seconds["aqstore"], least=3)
    bench.require("times lmprobe", seconds["lmprobe"] / seconds["aqstore"], least=6)


def e2(bench):
    """GPT-2, a 500-token shared prefix and 20-token questions."""
    model, tokenizer = loops.load(GPT2)

    def cut(text, tokens):
        return tokenizer.decode(tokenizer.encode(text)[:tokens])

    prefix = cut(" ".join(PROSE[:600]), 500)
    texts = [prefix + cut(f" {question}", 20) for question in passages(128, 30, 30)]
    seconds = against_tuned_loop(bench, model, tokenizer, texts)
    bench.require("times the tuned loop", seconds["tuned loop"] / seconds["aqstore"], least=10)


@torch.inference_mode()
def matrix_rates():
    """FLOP/s of a large float32 product: by torch.matmul, and by the kernel that aqstore uses."""
    values, weight = torch.randn(2048, 768), torch.randn(3072, 768)
    products = {"torch.matmul": lambda: values @ weight.T}
    if kernels.available():
        products["oneDNN"] = partial(kernels.linear(weight, None, reorder=True), values)
    return {
        name: 2 * values.numel() * len(weight) / np.median(timeit.repeat(f, number=1, repeat=50))
        for name, f in products.items()
    }


def e3(bench):
    """An encoder, and text that shares nothing."""
    jobs = [
        (DISTILBERT, "template sentences", template_sentences(bench)),
        (DISTILBERT, "free text", passages(400, 8, 256)),
        (GPT2, "free text", passages(400, 8, 256)),
    ]
    for name, kind, texts in jobs:
        print(f" {name}, {kind}")
        model, tokenizer = loops.load(name)
        seconds = against_tuned_loop(bench, model, tokenizer, texts)
        bench.require("times the tuned loop", seconds["tuned loop"] / seconds["aqstore"], least=1)
        # The blocks' linear layers on real tokens. Attention and padding count for nothing.
        tokens = sum(map(len, tokenizer(texts)["input_ids"]))
        flops = tokens * model.config.num_hidden_layers * 24 * model.config.hidden_size**2
        for kernel, rate in matrix_rates().items():
            claim = f"share of {kernel}'s {rate / 1e9:.0f} GFLOP/s"
            share = flops / seconds["aqstore"] / rate
            if kernel == "torch.matmul":
                bench.require(claim, share, least=0.85)
            else:
                print(f"  {claim}: {share:.3g}")


if __name__ == "__main__":
    main({"E1": e1, "E2": e2, "E3": e3}, __doc__)
