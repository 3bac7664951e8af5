"""The methods of `devices.Device`, in torch. Only `host` waits for the GPU."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from aqstore.errors import AqstoreError
from aqstore.memory import free_on_gpu, is_out_of_memory
from aqstore.probing import bands
from aqstore.probing.devices import Device, Tensor, UnusableDeviceError
from aqstore.probing.footprints import FACTOR_BYTES

RESERVE = 2**29  # for the workspaces of cuBLAS and cuSOLVER
USABLE = 0.8  # of the rest, as the allocator's free blocks are not all of useful sizes


class Gpu(Device):
    xp: Any = torch

    def __init__(self, name: str) -> None:
        if not re.fullmatch(r"(cpu|cuda)(:\d+)?", name):
            raise AqstoreError(f"--device takes cpu, cuda or cuda:N, and not '{name}'.")
        try:
            self.device = torch.empty(0, device=name).device
            self._float64 = self.put(np.zeros(1))
            # Shows that it computes in float64, and loads torch's solvers, which threads race to.
            self.host(self.inverse_root(self.symmetric(2), 1.0))
        except (RuntimeError, AssertionError) as error:
            cause = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
            raise UnusableDeviceError(f"Torch cannot compute on '{name}': {cause}.") from error

    def put(self, array: np.ndarray) -> Tensor:
        # From pageable memory, the copy returns once the array is staged, so it may then change.
        shared = torch.from_numpy(np.require(array, requirements=["C", "W"]))
        return shared.to(self.device, non_blocking=True)

    def host(self, tensor: Tensor) -> np.ndarray:
        return tensor.cpu().numpy()

    def double(self, tensor: Tensor) -> Tensor:
        return tensor.double()

    def single(self, tensor: Tensor) -> Tensor:
        return tensor.float()

    def empty(self, shape: int | tuple[int, ...]) -> Tensor:
        return self._float64.new_empty(shape)

    def zeros(self, shape: int | tuple[int, ...], dtype: Any = torch.float64) -> Tensor:
        return self._float64.new_zeros(shape, dtype=dtype)

    def symmetric(self, size: int) -> Tensor:
        return self.zeros((size, size)).T  # in Fortran order, for a cluster's client on a CPU

    def add_gram(self, total: Tensor, rows: Tensor, factor: float = 1.0) -> Tensor:
        return total.addmm_(rows.T, rows, alpha=float(factor))

    def quadratic_forms(self, matrix: Tensor, vectors: Tensor) -> Tensor:
        return (vectors @ matrix * vectors).sum(dim=1)

    def solve_shifted(self, matrix: Tensor, right: Tensor, shifts: Sequence[float]) -> Tensor:
        """By Cholesky for each shift, which a GPU does far faster than one reduction."""
        solutions = []
        together = max(1, FACTOR_BYTES // matrix.nbytes)
        for some in self.put(np.array(shifts, float)).split(together):
            shifted = matrix.repeat(len(some), 1, 1)
            shifted.diagonal(dim1=1, dim2=2).add_(some[:, None])
            factors, faults = torch.linalg.cholesky_ex(shifted)
            half = torch.linalg.solve_triangular(factors, right.T[None], upper=False)
            solved = torch.linalg.solve_triangular(factors.mT, half, upper=True).mT
            solutions.append(solved.masked_fill(faults[:, None, None] != 0, torch.nan))
            del shifted, factors
        found = torch.cat(solutions)
        if self.host(found.isnan().any()):  # a shift too small to outweigh the matrix's rounding
            on_host = np.asfortranarray(self.host(matrix)), self.host(right)
            return self.put(bands.solve_shifted(*on_host, shifts))
        return found

    def inverse_root(self, matrix: Tensor, shift: float) -> Tensor:
        matrix.diagonal().add_(shift)
        factor = torch.linalg.cholesky_ex(matrix).L
        matrix.zero_().diagonal().add_(1)
        return torch.linalg.solve_triangular(factor, matrix, upper=False)

    def project(self, vectors: Tensor, rows: Tensor) -> Tensor:
        return vectors @ rows.T

    def combine(self, amounts: Tensor, rows: Tensor) -> Tensor:
        return amounts @ rows

    def free_memory(self) -> int | None:
        if self.device.type != "cuda":
            return None
        if (free := free_on_gpu(self.device)) < 2 * RESERVE:
            raise UnusableDeviceError(f"The GPU {self.device} is nearly full.")
        return int(USABLE * (free - RESERVE))

    def card(self) -> str | None:
        is_cuda = self.device.type == "cuda"
        return str(torch.cuda.get_device_properties(self.device).uuid) if is_cuda else None

    @contextmanager
    def in_process(self) -> Iterator[None]:
        """Products keep all of float32's digits, even in a program that turned TF32 on."""
        products = torch.backends.cuda.matmul
        if rounding := products.fp32_precision == "tf32":
            products.fp32_precision = "ieee"
        try:
            yield
        finally:
            if rounding:
                products.fp32_precision = "tf32"
            torch.cuda.empty_cache()

    @contextmanager
    def in_thread(self) -> Iterator[None]:
        try:
            with torch.autocast(self.device.type, enabled=False):
                yield
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise AqstoreError(
                f"The GPU {self.device} ran out of memory, perhaps to another program. Run the "
                "same command again, with --device cpu if need be: finished layers are kept."
            ) from error
