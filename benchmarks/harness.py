"""Timing and reporting that every benchmark shares."""

import argparse
import logging
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

from aqstore.console import log
from aqstore.throughput.meters import Contender, race


class Bench:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.missed = False

    def race(self, contenders: Mapping[str, Contender]) -> tuple[dict[str, float], dict]:
        """Median seconds and the last result of each."""
        times, results = race(contenders, self.options.repeats, self.scratch)
        for name, runs in times.items():
            spread = f"({min(runs):.3f} to {max(runs):.3f})"
            print(f"  {name:<44}{statistics.median(runs):9.3f} s  {spread}", flush=True)
        return {name: statistics.median(runs) for name, runs in times.items()}, results

    def require(
        self, claim: str, value: float, least: float = -np.inf, most: float = np.inf
    ) -> None:
        met = least <= value <= most
        self.missed |= not met
        bound = f">= {least:g}" if np.isfinite(least) else f"<= {most:g}"
        print(f"  {claim}: {value:.3g} (needs {bound}) {'met' if met else 'MISSED'}", flush=True)


def peak_memory(*arguments: object) -> int:
    """Run an aqstore command on Linux, and return the most bytes that it had resident."""
    # Its own figure: what the kernel reports for a child starts from the size of its parent.
    script = "import aqstore.cli as c; c.main(standalone_mode=False); print(open(%r).read())"
    command = [sys.executable, "-c", script % "/proc/self/status", *map(str, arguments)]
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode:
        sys.exit(run.stderr)
    return 1024 * int(re.search(r"VmHWM:\s*(\d+) kB", run.stdout)[1])


def main(targets: Mapping[str, Callable[[Bench], None]], description: str) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("targets", nargs="*", help=f"of {', '.join(targets)}; all by default")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--dataset", default="quality-en", help="the lexicon for template sentences"
    )
    parser.add_argument("--templates")
    parser.add_argument(
        "--checkpoint",
        default="checkpoints/llama-3-8b-random",
        help="for E4 to E7; made with random weights if it is not there",
    )
    parser.add_argument("--device", default="cuda", help="for E4 to E6")
    options = parser.parse_args()
    log.setLevel(logging.WARNING)
    kernels = {pool["architecture"] for pool in threadpool_info() if "architecture" in pool}
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "numpy", "scikit-learn"))
    print(f"{os.cpu_count()} cores, {platform.machine()}, OpenBLAS kernels {kernels}; {libraries}")
    # Beside the checkout, since /tmp is often memory and would make syncing free.
    with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as scratch:
        bench = Bench(options, Path(scratch).resolve())
        for name in options.targets or targets:
            print(f"\n{name}: {targets[name].__doc__}", flush=True)
            targets[name](bench)
    sys.exit(bench.missed)
