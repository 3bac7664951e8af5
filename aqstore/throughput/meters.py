"""Measure time, memory and the speed of matrix products."""

import gc
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import psutil
import torch

from aqstore.models import kernels
from aqstore.models.devices import CPU
from aqstore.probing.heap import trim

Contender = Callable[[Path], Any]  # is given an unused path to write to

PAUSE = 0.3  # idle BLAS threads spin for a while, on the next contender's cores
LOOK = 0.005  # seconds between looks at the process's memory


def unused(scratch: Path) -> Path:
    return Path(tempfile.mkdtemp(dir=scratch)) / "out"


def race(
    contenders: Mapping[str, Contender], repeats: int, scratch: Path
) -> tuple[dict[str, list[float]], dict[str, Any]]:
    """The seconds and the last result of each. They take turns, so drift hits them alike."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    results = {}
    for _ in range(repeats):
        for name, contender in contenders.items():
            out = unused(scratch)
            time.sleep(PAUSE)
            start = time.perf_counter()
            results[name] = contender(out)
            times[name].append(time.perf_counter() - start)
    return times, results


def peak_bytes(work: Callable[[], object], device: torch.device) -> dict[str, int]:
    """The most that this process holds during the work: on the `host`, and on a `gpu`."""
    process, finished = psutil.Process(), threading.Event()

    def watch() -> int:
        most = process.memory_info().rss
        while not finished.wait(LOOK):
            most = max(most, process.memory_info().rss)
        return most

    gc.collect()
    trim()
    if on_gpu := device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    with ThreadPoolExecutor(1) as thread:
        host = thread.submit(watch)
        try:
            work()
        finally:
            finished.set()
    gpu = {"gpu": torch.cuda.max_memory_allocated(device)} if on_gpu else {}
    return {"host": host.result()} | gpu


@torch.inference_mode()
def matrix_rates(
    width: int, device: torch.device = CPU, dtype: torch.dtype = torch.float32
) -> dict[str, float]:
    """FLOP/s of a product as in a block's MLP: by torch.matmul, and by any faster kernel in use."""
    drawn = partial(torch.randn, device=device, dtype=dtype)
    values, weight = drawn(2048 if device == CPU else 8192, width), drawn(4 * width, width)
    products: dict[str, Callable] = {"torch.matmul": lambda: values @ weight.T}
    if (device, dtype) == (CPU, torch.float32) and kernels.prefers_onednn():
        products["oneDNN"] = partial(kernels.linear(weight, None, reorder=True), values)

    def seconds(product: Callable) -> float:
        times: list[float] = []
        while len(times) < 3 or (sum(times) < 2 and len(times) < 50):
            start = time.perf_counter()
            product()[0, 0].item()  # waits for a GPU
            times.append(time.perf_counter() - start)
        return median(times)

    flops = 2 * len(values) * weight.numel()
    return {name: flops / seconds(product) for name, product in products.items()}
