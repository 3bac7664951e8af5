"""Faster float32 kernels for x86 CPUs, computing the same functions.

torch sends linear layers to MKL. oneDNN, which torch also ships and which its compiler calls in
this way, is twice as fast on an AMD processor with AVX-512.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

REORDER_BYTES = 2 * 2**30  # reordered weights are faster still, but are a second copy


def linear(weight: torch.Tensor, bias: Any, reorder: bool) -> Callable:
    """`x @ weight.T + bias` through oneDNN."""
    if reorder:
        weight = torch.ops.mkldnn._reorder_linear_weight(weight, 1024)
    return lambda x: torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def available() -> bool:
    x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return x86 and torch.backends.mkldnn.is_available()


def _faster(module: nn.Module, reorder: bool) -> Callable | None:
    # Exact types only: a subclass, or a forward that Accelerate has wrapped, does something else.
    if "forward" in vars(module):
        return None
    if type(module) is NewGELUActivation:
        return partial(nn.functional.gelu, approximate="tanh")
    if type(module) in (nn.Linear, Conv1D) and type(module.weight) is nn.Parameter:
        weight = module.weight.detach()
        return linear(weight.T if type(module) is Conv1D else weight, module.bias, reorder)
    return None


@contextmanager
def fast_kernels(blocks: nn.Module) -> Iterator[None]:
    """Swap the kernels in, for inference only, where the blocks are float32 on such a CPU."""
    weights = list(blocks.parameters())
    suited = available() and all(w.is_cpu and w.dtype == torch.float32 for w in weights)
    reorder = sum(weight.nbytes for weight in weights) <= REORDER_BYTES
    swapped = []
    try:
        for module in blocks.modules() if suited else ():
            if forward := _faster(module, reorder):
                module.forward = forward
                swapped.append(module)
        yield
    finally:
        for module in swapped:
            del module.forward
