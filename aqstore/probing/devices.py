"""Where the large arrays live and are multiplied: NumPy on the CPU, or torch on a GPU.

The solvers are written once, in what NumPy and torch have in common and the methods here. Tiles
and square matrices are a device's `Tensor`s. Anything the size of a probe is NumPy's, on the host.
"""

import ctypes
import os
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np

from aqstore.console import log
from aqstore.errors import AqstoreError
from aqstore.probing import bands, linalg

type Tensor = Any  # NumPy's or torch's

CPU = "cpu"


class UnusableDeviceError(AqstoreError):
    def __str__(self) -> str:
        return f"{self.args[0]} Use --device cpu."


class Device:
    """The CPU. `cuda.Gpu` replaces every method, and each routine says what it does."""

    xp: Any = np
    symmetric = staticmethod(linalg.symmetric)
    add_gram = staticmethod(linalg.add_gram)
    quadratic_forms = staticmethod(linalg.quadratic_forms)
    solve_shifted = staticmethod(bands.solve_shifted)
    inverse_root = staticmethod(linalg.inverse_root)
    project = staticmethod(linalg.project)
    combine = staticmethod(linalg.combine)

    def empty(self, shape: int | tuple[int, ...]) -> Tensor:
        return np.empty(shape)

    def zeros(self, shape: int | tuple[int, ...], dtype: Any = np.float64) -> Tensor:
        return np.zeros(shape, dtype)

    def put(self, array: np.ndarray) -> Tensor:
        return array

    def host(self, tensor: Tensor) -> np.ndarray:
        return tensor

    def double(self, tensor: Tensor) -> Tensor:
        return tensor.astype(np.float64, copy=False)

    def single(self, tensor: Tensor) -> Tensor:
        return tensor.astype(np.float32, order="C", copy=False)

    def free_memory(self) -> int | None:
        """Bytes of its own that a run may use, or None where its memory is the process's."""
        return None

    def card(self) -> str | None:
        """What processes that share its memory know it by."""
        return None

    def in_process(self) -> AbstractContextManager[None]:
        """Entered once, for as long as any thread computes."""
        return nullcontext()

    def in_thread(self) -> AbstractContextManager[None]:
        """Entered by each thread that is not aqstore's own."""
        return nullcontext()


@cache
def open_device(name: str) -> Device:
    if name == CPU:
        return Device()
    from aqstore.probing.cuda import Gpu

    return Gpu(name)


def choose_device(given: str | None) -> str:
    """The name of a device that works: the one given, or else a GPU if there is one."""
    if given is None and not _driver_sees_a_gpu():
        return CPU
    try:
        open_device(given or "cuda").free_memory()
    except UnusableDeviceError as error:
        if given:
            raise
        log.info("Probing on the CPU. %s", *error.args)
        return CPU
    return given or "cuda"


def _driver_sees_a_gpu() -> bool:
    """The driver is asked first, since importing torch takes longer than many a sweep."""
    try:
        return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False
