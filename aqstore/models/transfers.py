"""Copies between host and device. On CUDA they are pinned, and the host does not wait for them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch


def to_device(values: np.ndarray | torch.Tensor, device: torch.device) -> torch.Tensor:
    tensor, cuda = torch.as_tensor(values), device.type == "cuda"
    return (tensor.pin_memory() if cuda else tensor).to(device, non_blocking=cuda)


@contextmanager
def beside(device: torch.device, purpose: str) -> Iterator[torch.cuda.Stream | None]:
    """On a GPU, queue work on a stream that runs beside the model's kernels."""
    if device.type != "cuda":
        yield None
        return
    # A new thread's current GPU is the first, which leaving a stream would open.
    with torch.cuda.device(device), torch.cuda.stream(stream := _stream(device, purpose)):
        yield stream


@cache
def _stream(device: torch.device, purpose: str) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@dataclass(frozen=True)
class Download:
    """A tensor on its way to the host."""

    host: torch.Tensor
    arrived: torch.cuda.Event | None = None

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Download":
        made = torch.cuda.current_stream(tensor.device).record_event() if tensor.is_cuda else None
        with beside(tensor.device, "activations") as stream:
            if stream is None or made is None:
                return cls(tensor.cpu())
            host = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
            stream.wait_event(made)
            host.copy_(tensor, non_blocking=True)
            tensor.record_stream(stream)  # or its memory could be reused before it is read
            # Any other kind of event would keep a core busy for each writer that waits.
            return cls(host, stream.record_event(torch.cuda.Event(blocking=True)))

    def __call__(self) -> torch.Tensor:
        if self.arrived:
            self.arrived.synchronize()
        return self.host
