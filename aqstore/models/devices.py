"""Which device a model runs on, in which precision, and how much memory is free there."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from transformers import PreTrainedConfig

from aqstore.errors import AqstoreError, listing
from aqstore.memory import free_on_gpu, free_on_host, is_out_of_memory

DTYPES = (torch.float32, torch.bfloat16, torch.float16)
CPU = torch.device("cpu")

# Of what is free. The rest is for fragmentation, the libraries and the page cache.
GPU_SHARE, HOST_SHARE = 0.92, 0.8


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def choose_device(given: str | torch.device | None, local_rank: int = 0) -> torch.device:
    """The device given, or else a GPU if there is one. Ranks on one node take a GPU each."""
    given = given or torch.accelerator.current_accelerator(check_available=True) or CPU
    if str(given) == "cuda" and torch.cuda.is_available():
        given = f"cuda:{local_rank % torch.cuda.device_count()}"
    try:
        return torch.empty(0, device=given).device
    except (RuntimeError, AssertionError, ImportError) as error:  # torch raises each of them
        raise AqstoreError(
            f"Device '{given}' is not available here. Use --device cpu, or leave --device out."
        ) from error


def other_gpus(device: torch.device) -> list[torch.device]:
    """Those of the same generation, which compute in the same dtypes."""
    count = torch.cuda.device_count() if device.type == "cuda" else 0
    others = [torch.device("cuda", index) for index in range(count) if index != device.index]
    capability = torch.cuda.get_device_capability
    return [gpu for gpu in others if capability(gpu) == capability(device)]


def choose_dtype(
    given: str | torch.dtype | None, config: PreTrainedConfig, device: torch.device
) -> torch.dtype:
    """float32, unless the checkpoint is bfloat16 and the GPU computes in it natively.

    A card without bfloat16 gets float32 and not float16, which large activations overflow.
    """
    if given is None:
        native = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
        return torch.bfloat16 if native and config.dtype == torch.bfloat16 else torch.float32
    for dtype in DTYPES:
        if given in (dtype, dtype_name(dtype)):
            return dtype
    raise AqstoreError(
        f"Cannot compute in {given}. Give --dtype one of {listing(map(dtype_name, DTYPES))}."
    )


def free_memory(device: torch.device) -> int:
    """The bytes that a run may count on. Any device but CUDA is taken to share the host's."""
    if device.type != "cuda":
        return int(HOST_SHARE * free_on_host())
    try:
        return int(GPU_SHARE * free_on_gpu(device))
    except RuntimeError:  # it is too full to open, or is another process's alone
        return 0


@contextmanager
def using(devices: Sequence[torch.device], cap: int | None) -> Iterator[None]:
    """Make the first GPU the current one, and have each refuse to allocate over `cap` more."""
    with ExitStack() as restore:
        gpus = [device for device in devices if device.type == "cuda"]
        if gpus:
            restore.enter_context(torch.cuda.device(gpus[0]))
        for gpu in gpus if cap else ():
            before = torch.cuda.get_per_process_memory_fraction(gpu)
            restore.callback(torch.cuda.set_per_process_memory_fraction, before, gpu)
            allowed = torch.cuda.memory_allocated(gpu) + (cap or 0)
            share = allowed / torch.cuda.get_device_properties(gpu).total_memory
            torch.cuda.set_per_process_memory_fraction(min(before, share), gpu)
        try:
            yield
        except torch.OutOfMemoryError as error:  # batches shrink by themselves, but weights cannot
            remedy = "Raise --memory" if cap else "Free it, or give --memory"
            raise AqstoreError(
                f"{listing(map(str, devices))} ran out of memory. {remedy}."
            ) from error


def runs_out_of_memory(work: Callable[[], object]) -> bool:
    """Do the work, and say whether it failed for want of memory, which is then free again."""
    try:
        work()
        return False
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
    gc.collect()  # the failed pass's frames hold its tensors
    torch.cuda.empty_cache()
    return True
