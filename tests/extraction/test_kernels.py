"""oneDNN's linear layers, whether or not this processor would choose them."""

import pytest
import tiny_models as tiny
import torch

import aqstore
from aqstore.models import kernels

pytestmark = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="needs an x86 CPU"
)


@pytest.mark.parametrize("capability", ["AVX2", "AVX512"])
@pytest.mark.parametrize("family", ["gpt2", "llama", "bert"])
def test_onednn_runs_only_with_avx512_and_is_exact(family, capability, monkeypatch, said):
    swapped, linear = [], kernels.linear
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    monkeypatch.setattr(kernels, "linear", lambda *given: swapped.append(given) or linear(*given))
    model, tokenizer = tiny.model(family), tiny.tokenizer()
    store = aqstore.extract(model, tiny.sentences(20), tokenizer=tokenizer, out="s.zarr")
    assert bool(swapped) == (capability == "AVX512")
    assert tiny.worst_distance(store, model, tokenizer) < 1e-4
    assert "Self-check" not in said()
