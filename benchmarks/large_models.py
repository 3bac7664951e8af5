"""Llama-3-8B's shape, with random weights unless --checkpoint names real ones."""

import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import partial, wraps
from pathlib import Path

import loops
import numpy as np
import torch
from extraction import (
    against_tuned_loop,
    passages,
    require_agreement,
    require_share,
    template_sentences,
)
from harness import main, peak_memory
from transformers import AutoTokenizer

import aqstore
from aqstore.extraction.job import Job
from aqstore.extraction.options import Options
from aqstore.extraction.ranks import Ranks
from aqstore.models.devices import using
from aqstore.throughput import plain
from aqstore.throughput.meters import matrix_rates

MAKER = Path(__file__).parents[1] / "scripts/random_llama.py"


def checkpoint(bench):
    folder = Path(bench.options.checkpoint)
    if not folder.exists():
        subprocess.run([sys.executable, MAKER, folder], check=True)
    return str(folder)


def on_a_gpu(target):
    @wraps(target)
    def run(bench):
        if bench.options.device == "cpu":
            return target(bench)
        if not torch.cuda.is_available():
            return print("  not measured: there is no GPU")
        print(f"  {torch.cuda.get_device_name(bench.options.device)}")
        return target(bench)

    return run


def resident(bench):
    return loops.load(checkpoint(bench), torch.bfloat16, device_map=bench.options.device)


def free_text(bench, tokens=1_000_000):
    """Passages of 8 to 512 tokens, and how many tokens they have."""
    tokenizer = AutoTokenizer.from_pretrained(checkpoint(bench))
    encoded = tokenizer(passages(tokens // 110, 7, 470), truncation=True, max_length=512)
    texts = tokenizer.batch_decode(encoded["input_ids"], skip_special_tokens=True)
    return texts, sum(map(len, tokenizer(texts)["input_ids"]))


@on_a_gpu
def e4(bench):
    """The template sentences, all 33 layers, `last`."""
    model, tokenizer = resident(bench)
    seconds = against_tuned_loop(bench, model, tokenizer, template_sentences(bench), ["last"])
    bench.require("times the tuned loop", seconds["tuned loop"] / seconds["aqstore"], least=2)


@on_a_gpu
def e5(bench):
    """Free text of 8 to 512 tokens, once compiled."""
    model, tokenizer = resident(bench)
    texts, tokens = free_text(bench)
    aqstore.extract(model, texts[:512], tokenizer=tokenizer, compile=True, out=bench.scratch / "e5")
    seconds = against_tuned_loop(bench, model, tokenizer, texts, compile=True)
    bench.require("tokens a second", tokens / seconds["aqstore"], least=41_000)


@on_a_gpu
def e6(bench):
    """Within 8 GB of GPU memory, with the weights in the host's page cache, on 1M tokens."""
    texts, _ = free_text(bench)
    device, peaks, jobs = torch.empty(0, device=bench.options.device).device, [], {}
    for name, memory in (("resident", None), ("within 8 GB", "8GB")):
        out = bench.scratch / "unused"
        options = Options(checkpoint(bench), texts, device=device, memory=memory, out=out)
        with ExitStack() as closing:
            job = jobs[name] = Job(options, Ranks(), closing)
            print(f"  {name}: {job.runner.engine.placement}; {job.recipe.weights}")

    def fill(job, out):
        if device.type != "cuda" or not job.cap:
            job.fill(out)
            return aqstore.open(out)
        # What stays loaded between runs counts too: the embeddings and the final norm.
        kept = sum(w.nbytes for w in job.runner.engine.model.parameters() if w.is_cuda)
        before = torch.cuda.memory_allocated(device)
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
        with using([device], job.cap - kept):
            job.fill(out)
        peaks.append(kept + torch.cuda.max_memory_allocated(device) - before)
        return aqstore.open(out)

    seconds, stores = bench.race({name: partial(fill, job) for name, job in jobs.items()})
    whole, rows = stores["resident"], slice(0, None, 50)
    layers = whole.manifest.arrays[0].layers
    sample = [
        [whole.activations(n, pool)[rows].compute() for n in layers] for pool in ("mean", "last")
    ]
    expected = torch.tensor(np.array(sample)).to(jobs["resident"].dtype)
    require_agreement(bench, stores["within 8 GB"], expected, rows, "the resident run")
    if peaks:
        bench.require("peak GPU memory in GB", max(peaks) / 1e9, most=8)
    bench.require("share of the resident rate", seconds["resident"] / seconds["within 8 GB"], 0.9)


def e7(bench):
    """The template sentences on a CPU, in 8 GB of process memory. The whole command is timed."""
    folder, texts, peaks = checkpoint(bench), template_sentences(bench), []
    prompts = bench.scratch / "sentences.txt"
    prompts.write_text("\n".join(texts), encoding="utf-8")

    def command(out):
        options = ["--model", folder, "--dataset", prompts, "--device", "cpu", "--memory", "8GB"]
        peaks.append(peak_memory("extract", *options, "--out", out))
        return aqstore.open(out)

    seconds, stores = bench.race({"aqstore extract": command})
    bench.require("peak memory of the process in GB", max(peaks) / 1e9, most=8)

    with tempfile.TemporaryDirectory(dir=bench.scratch) as offload:
        places = {"embed_tokens": "cpu", "rotary_emb": "cpu", "layers": "disk", "norm": "cpu"}
        model, tokenizer = loops.load(folder, device_map=places, offload_folder=offload)
        rows = slice(0, None, len(texts) // 7)
        expected = plain.loop(model, tokenizer, texts[rows])
    require_agreement(bench, stores["aqstore extract"], expected, rows)

    # The blocks' weights, once for each distinct prefix. Repeats and padding count for nothing.
    encoded = tokenizer(texts)["input_ids"]
    tokens = len({tuple(ids[: n + 1]) for ids in encoded for n in range(len(ids))})
    flops = 2 * tokens * sum(weight.numel() for weight in model.layers.parameters())
    print(f"  {sum(map(len, encoded)):,} tokens, {tokens:,} of them distinct: {flops:.3g} FLOP")
    rates = matrix_rates(model.config.hidden_size)
    require_share(bench, flops / seconds["aqstore extract"], rates, least=0.75)


if __name__ == "__main__":
    main({"E4": e4, "E5": e5, "E6": e6, "E7": e7}, __doc__)
