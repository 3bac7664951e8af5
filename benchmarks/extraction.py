"""Extraction against hand-written loops and lmprobe, from a loaded model to synced files."""

import os
from contextlib import ExitStack
from functools import partial
from pydoc_data.topics import topics

import loops
import numpy as np
import torch
from harness import main

import aqstore
from aqstore.extraction.job import Job
from aqstore.extraction.options import Options
from aqstore.extraction.ranks import Ranks
from aqstore.models.self_check import fastest_runner
from aqstore.prompts import load_prompts
from aqstore.throughput import plain
from aqstore.throughput.meters import matrix_rates
from aqstore.throughput.stages import distance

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


def compute_only(job, _):
    """Tokenising, the self-check and the passes, with the vectors left where they are."""
    with fastest_runner(job.runner, "auto", bool(job.options.compile)) as runner:
        tokens = job.source.reader.tokens(job.source.known)
        runner.run(tokens, runner.plan(tokens), lambda *_: None)
    if job.device.type == "cuda":
        torch.cuda.synchronize()


def require_agreement(bench, store, expected, rows=slice(None), reference="plain transformers"):
    """`expected` is (pool, layer, row, feature), from one of the loops."""
    tolerance = 1e-4 if expected.dtype == torch.float32 else 0.1
    worst = distance(store, expected, rows)
    bench.require(f"largest relative distance from {reference}", worst, most=tolerance)


def against_tuned_loop(bench, model, tokenizer, texts, pools=plain.POOLS, compile=None, **others):
    """Race, check that the vectors agree, and return the seconds."""
    size = loops.best_batch_size(model, tokenizer, texts)
    tokens = sum(map(len, tokenizer(texts)["input_ids"]))
    print(f"  {len(texts):,} prompts, {tokens:,} tokens; the tuned loop's batch size is {size}")
    options = {"tokenizer": tokenizer, "pool": pools, "compile": compile}
    with ExitStack() as closing:
        job = Job(Options(model, texts, **options, out=bench.scratch / "unused"), Ranks(), closing)
    tuned = partial(loops.tuned, model, tokenizer, texts, size, pools)
    seconds, results = bench.race(
        {
            "aqstore": lambda out: aqstore.extract(model, texts, **options, out=out),
            "aqstore, compute alone": partial(compute_only, job),
            "tuned loop": lambda out: plain.saved(tuned(), out),
            **others,
        }
    )
    require_agreement(bench, results["aqstore"], results["tuned loop"])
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
        "plain loop": lambda out: plain.saved(plain.loop(model, tokenizer, texts), out),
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


def require_share(bench, rate, rates, least):
    """The target is of torch.matmul's rate. oneDNN's, where it is faster, is shown beside it."""
    for kernel, most in rates.items():
        claim = f"share of {kernel}'s {most / 1e9:.0f} GFLOP/s"
        if kernel == "torch.matmul":
            bench.require(claim, rate / most, least=least)
        else:
            print(f"  {claim}: {rate / most:.3g}")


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
        require_share(bench, flops / seconds["aqstore"], matrix_rates(768), least=0.85)


if __name__ == "__main__":
    main({"E1": e1, "E2": e2, "E3": e3}, __doc__)
