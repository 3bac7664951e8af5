"""Which device a model runs on, and in which precision."""

import torch
from accelerate import PartialState
from transformers import PreTrainedConfig

from aqstore.errors import AqstoreError, listing

DTYPES = (torch.float32, torch.bfloat16, torch.float16)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def choose_device(given: str | torch.device | None) -> torch.device:
    if given is None:
        return PartialState().device
    try:
        return torch.empty(0, device=given).device
    except (RuntimeError, AssertionError, ImportError) as error:  # torch raises each of them
        raise AqstoreError(
            f"Device '{given}' is not available here. Use --device cpu, or leave --device out."
        ) from error


def choose_dtype(
    given: str | torch.dtype | None, config: PreTrainedConfig, device: torch.device
) -> torch.dtype:
    """float32, unless the checkpoint is bfloat16 and the GPU computes in it natively."""
    if given is None:
        native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native and config.dtype == torch.bfloat16 else torch.float32
    for dtype in DTYPES:
        if given in (dtype, dtype_name(dtype)):
            return dtype
    raise AqstoreError(
        f"Cannot compute in {given}. Give --dtype one of {listing(map(dtype_name, DTYPES))}."
    )
