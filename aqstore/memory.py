"""The value of `--memory`, and how much memory is free."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import psutil
from dask.utils import parse_bytes

from aqstore.errors import AqstoreError

if TYPE_CHECKING:
    import torch

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def read_memory(given: int | str) -> int:
    try:
        size = parse_bytes(given)
    except ValueError:
        size = 0
    if size <= 0:
        raise AqstoreError(f"--memory takes a size, like 2GB, and not '{given}'.")
    return size


def is_out_of_memory(error: BaseException) -> bool:
    """By its words, as cuBLAS, cuSOLVER and torch's CPU allocator raise plain RuntimeErrors."""
    words = "MemoryError|out of memory|can't allocate memory|ALLOC_FAILED"
    return bool(re.search(words, f"{type(error).__name__} {error}"))


def free_on_gpu(device: "torch.device") -> int:
    """With what torch's allocator holds and has not handed out."""
    from torch import cuda  # probing on a CPU imports no torch

    cached = cuda.memory_reserved(device) - cuda.memory_allocated(device)
    return cuda.mem_get_info(device)[0] + cached


def free_on_host() -> int:
    used = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(limit - used for limit in _cgroup_limits())])


def _cgroup_limits() -> list[int]:
    """Containers and SLURM jobs see the whole machine's memory, but are killed beyond these."""
    limits = []
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controller, group = line.split(":", 2)
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            for name in ("memory.max", "memory.limit_in_bytes"):
                file = CGROUPS / controller / folder / name
                if file.exists() and (limit := file.read_text().strip()).isdecimal():
                    limits.append(int(limit))
    return limits
