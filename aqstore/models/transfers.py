"""Copies between host and device. On CUDA they are pinned, and the host does not wait for them."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch


def to_device(values: np.ndarray | torch.Tensor, device: torch.device) -> torch.Tensor:
    tensor, cuda = torch.as_tensor(values), device.type == "cuda"
    return (tensor.pin_memory() if cuda else tensor).to(device, non_blocking=cuda)


@cache
def side_stream(device: torch.device, purpose: str) -> torch.cuda.Stream:
    """Copies on it run beside the model's kernels."""
    return torch.cuda.Stream(device)


@dataclass(frozen=True)
class Download:
    """A tensor on its way to the host."""

    host: torch.Tensor
    arrived: torch.cuda.Event | None = None

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Download":
        if not tensor.is_cuda:
            return cls(tensor.cpu())
        stream = side_stream(tensor.device, "activations")
        host = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
        stream.wait_stream(torch.cuda.current_stream(tensor.device))
        with torch.cuda.stream(stream):
            host.copy_(tensor, non_blocking=True)
        tensor.record_stream(stream)  # or its memory could be reused before it is read
        return cls(host, stream.record_event())

    def __call__(self) -> torch.Tensor:
        if self.arrived:
            self.arrived.synchronize()
        return self.host
