"""Patching every head of GPT-2, beside TransformerLens and nnsight."""

import indirect_objects
import numpy as np
import torch
from harness import Bench, main
from nnsight import NNsight
from transformer_lens import patching
from transformer_lens.model_bridge import TransformerBridge
from transformers import AutoModelForCausalLM, AutoTokenizer

import aqstore

MODEL = "openai-community/gpt2"


class Task:
    def __init__(self, count: int, tokenizer) -> None:
        self.pairs = indirect_objects.pairs(count)
        self.clean, self.corrupted = (
            torch.tensor(tokenizer(list(self.pairs[side])).input_ids)
            for side in ("clean", "corrupted")
        )
        words = self.pairs[["answer", "distractor"]].to_numpy()
        self.answers = torch.tensor([tokenizer.encode(f" {a} {b}") for a, b in words])

    def effect(self, logits: torch.Tensor) -> torch.Tensor:
        return -logits[:, -1].gather(1, self.answers).diff().mean()


@torch.no_grad()
def with_transformer_lens(model, task: Task) -> np.ndarray:
    """Its own sweep."""
    logits, cache = model.run_with_cache(task.clean, names_filter=lambda n: n.endswith("hook_z"))
    clean, corrupted = task.effect(logits), task.effect(model(task.corrupted))
    found = patching.get_act_patch_attn_head_out_all_pos(model, task.corrupted, cache, task.effect)
    return ((found - corrupted) / (clean - corrupted)).flatten().numpy()


@torch.no_grad()
def with_nnsight(model, task: Task) -> np.ndarray:
    """Tuned: no cache, and logits for the last token alone."""
    lean, blocks, kept = {"use_cache": False, "logits_to_keep": 1}, model.transformer.h, []
    with model.trace(task.clean, **lean):
        for block in blocks:
            kept.append(block.attn.c_proj.input.save())
        clean = task.effect(model.output.logits).save()
    with model.trace(task.corrupted, **lean):
        corrupted = task.effect(model.output.logits).save()
    found = []
    for block, heads in zip(blocks, kept, strict=True):
        for own in torch.arange(768).split(64):
            with model.trace(task.corrupted, **lean):
                block.attn.c_proj.input[..., own] = heads[..., own]
                effect = task.effect(model.output.logits).save()
            found.append(float((effect - corrupted) / (clean - corrupted)))
    return np.array(found)


def sweep(bench: Bench, count: int) -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    task, model = Task(count, tokenizer), AutoModelForCausalLM.from_pretrained(MODEL)
    lens = TransformerBridge.boot_transformers(MODEL, device="cpu")
    traced = NNsight(AutoModelForCausalLM.from_pretrained(MODEL))

    def ours(out, **options) -> np.ndarray:
        given = {"model": model, "tokenizer": tokenizer, "dataset": task.pairs, "out": out}
        return aqstore.patch(**given, **options).frame["restored"].to_numpy()

    peers = {
        "TransformerLens": lambda _: with_transformer_lens(lens, task),
        "nnsight": lambda _: with_nnsight(traced, task),
    }
    estimate = {"aqstore, attribution": lambda out: ours(out, method="attribution")}
    times, found = bench.race({"aqstore": ours, **peers, **estimate})
    for peer in peers:
        bench.require(f"times faster than {peer}", times[peer] / times["aqstore"], least=2)
        apart = np.abs(found[peer] - found["aqstore"]).max()
        bench.require(f"largest difference from {peer}", apart, most=1e-3)
    alike = np.corrcoef(found["aqstore"], found["aqstore, attribution"])[0, 1]
    print(f"  correlation of attribution with exact patching: {alike:.3f}")


def few(bench: Bench) -> None:
    """144 heads on 4 indirect-object pairs"""
    sweep(bench, 4)


def many(bench: Bench) -> None:
    """144 heads on 32 indirect-object pairs"""
    sweep(bench, 32)


if __name__ == "__main__":
    main({"few": few, "many": many}, __doc__)
