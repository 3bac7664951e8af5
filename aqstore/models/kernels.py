"""Faster ways to compute the same blocks: better kernels on a CPU, and torch's compiler."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D


def linear(weight: torch.Tensor, bias: Any, reorder: bool) -> Callable:
    """`x @ weight.T + bias` through oneDNN. Reordered weights are faster, but a second copy."""
    if reorder:
        weight = torch.ops.mkldnn._reorder_linear_weight(weight, 1024)
    return lambda x: torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def prefers_onednn() -> bool:
    """torch sends float32 linear layers to MKL, though it ships oneDNN too.

    On AMD processors oneDNN is twice as fast with AVX-512, and a sixth slower with only AVX2.
    """
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return wide and torch.backends.mkldnn.is_available()


def _faster(module: nn.Module, reorder: bool) -> Callable | None:
    # Exact types only: a subclass does something else.
    if type(module) is NewGELUActivation:
        return partial(nn.functional.gelu, approximate="tanh")
    if not prefers_onednn():
        return None
    if type(module) in (nn.Linear, Conv1D) and type(module.weight) is nn.Parameter:
        weight = module.weight.detach()
        return linear(weight.T if type(module) is Conv1D else weight, module.bias, reorder)
    return None


def fast_kernels(blocks: nn.Module, reorder: bool) -> AbstractContextManager:
    """Swap the kernels in, for inference only, where the blocks are float32 on a CPU."""
    suited = all(w.is_cpu and w.dtype == torch.float32 for w in blocks.parameters())
    return _swapped(blocks.modules() if suited else (), partial(_faster, reorder=reorder))


@contextmanager
def compiled(blocks: Iterable[nn.Module]) -> Iterator[None]:
    """Compile each block's forward, for any shape. Blocks alike share the work of compiling."""
    with (
        torch._dynamo.config.patch(suppress_errors=True),  # with no compiler, run as before
        _swapped(blocks, lambda block: torch.compile(block.forward, dynamic=True)),
    ):
        yield


def skipped(blocks: Iterable[nn.Module]) -> AbstractContextManager:
    """These blocks hand on what they are given."""
    return _swapped(blocks, lambda _: lambda hidden_states, *_, **__: hidden_states)


@contextmanager
def _swapped(
    modules: Iterable[nn.Module], better: Callable[[nn.Module], Callable | None]
) -> Iterator[None]:
    swapped = []
    try:
        for module in modules:
            # A forward that Accelerate has wrapped does more than compute.
            if "forward" not in vars(module) and (forward := better(module)):
                module.forward = forward
                swapped.append(module)
        yield
    finally:
        for module in swapped:
            del module.forward
