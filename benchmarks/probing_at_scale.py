"""Probing layers larger than --memory, and a large model's layers on a GPU.

The activations are Gaussian, with variances that fall as a power law in random directions.
"""

import subprocess
import sys
from functools import partial
from unittest import mock

import dask.array as da
import numpy as np
import pandas as pd
from harness import main, peak_memory

import aqstore
from aqstore.probing.devices import choose_device
from aqstore.store.shards import Tile

TALL = 1_000_000, 512
WIDE = 40_000, 4096
LLAMA = 33, 2000, 4096
OVERHEAD = 500  # MB that a process may take beyond --memory
SOLVERS = {"ridge": "score", "logistic": "label"}


def synthetic(folder, layers, rows, width):
    """A store with texts of 100 characters, in groups of ten."""
    random = np.random.default_rng(0)
    rotation = np.linalg.qr(random.standard_normal((width, width), np.float32))[0]
    mixing = rotation / np.arange(1, width + 1, dtype=np.float32)[:, None] ** 0.5
    signal = random.standard_normal(rows)

    def block(block_info):
        _, (start, stop), _ = block_info[None]["array-location"]
        own = np.random.default_rng(block_info[None]["chunk-location"])
        latent = own.standard_normal((stop - start, width), np.float32)
        latent[:, :16] += signal[start:stop, None] / 4
        return (latent @ mixing)[None]

    chunks = da.core.normalize_chunks((1, 8192, width), (layers, rows, width))
    values = da.map_blocks(block, chunks=chunks, meta=np.empty((0, 0, 0), np.float32))
    columns = {
        "text": pd.Series(range(rows)).astype(str).str.ljust(100, "."),
        "group": np.arange(rows) // 10,
        "score": signal,
        "label": signal > 0,
        "tier": np.digitize(signal, [-0.84, -0.25, 0.25, 0.84]),
    }
    return aqstore.from_arrays(values, pd.DataFrame(columns), folder / f"{rows}x{width}.zarr")


def probe(store, out, **options):
    return aqstore.probe(store.path, controls=False, out=out, **options)


def a_fifth_of(store):
    return 4 * len(store) * store.arrays()[0].width // 5


def require_peaks(bench, store, budget, *more):
    print(f" {len(store):,} × {store.arrays()[0].width:,}, --memory {budget / 1e6:.0f}MB")
    for solver, target in SOLVERS.items():
        out = bench.scratch / f"{store.path.stem}-{budget}-{solver}"
        flags = "--target", target, "--memory", budget, "--device", "cpu", "--out", out
        peak = peak_memory("probe", store.path, *flags, *more)
        bench.require(f"{solver}: peak MB", peak / 1e6, most=budget / 1e6 + OVERHEAD)
        require_scores(bench, aqstore.open_results(out))


def require_scores(bench, results):
    bench.require("scores missing", results.scores["value"].isna().sum(), most=0)


def reads(store, out, **options):
    """How many times a run reads the layer, to two places: 15 more rows give a typical one."""
    with mock.patch.object(Tile, "read", autospec=True, side_effect=Tile.read) as read:
        probe(store, out, **options)
    return round(sum(len(call.args[0]) for call in read.call_args_list) / len(store), 2)


def p4(bench):
    """Ridge (nested) and binary logistic regression on a layer five times --memory."""
    rows, width = TALL
    small, large = (synthetic(bench.scratch, 1, count, width) for count in (rows // 10, rows))
    require_peaks(bench, large, a_fifth_of(large))
    require_peaks(bench, large, a_fifth_of(small))
    for solver, target in SOLVERS.items():
        options = {"target": target, "memory": a_fifth_of(small), "device": "cpu"}
        count = reads(small, bench.scratch / f"warm-{solver}", **options)
        if solver == "ridge":
            bench.require("ridge: reads", count, most=2)
        else:
            print(f"  {solver}: reads: {count}")
        runs = {f"{solver}, {len(s):,} rows": partial(probe, s, **options) for s in (small, large)}
        few, many = bench.race(runs)[0].values()
        bench.require(f"{solver}: time for 10× the rows", many / few, most=11)


def p4_wide(bench):
    """The same bound on memory, where the moments do not fit either."""
    store = synthetic(bench.scratch, 1, *WIDE)
    require_peaks(bench, store, a_fifth_of(store), "--select", "same-folds")


def p5(bench):
    """Ridge (nested) and five-class logistic regression, 33 layers × 2,000 × 4,096, on a GPU."""
    if (device := choose_device(None)) == "cpu":
        print("  not measured: there is no GPU")
        return
    store, targets = synthetic(bench.scratch, *LLAMA), "score,tier"
    options = {"target": targets, "device": device}
    probe(store, bench.scratch / "warm", layers=0, **options)  # loads the kernels

    def command(out):
        flags = "--target", targets, "--device", device, "--out", out, "--json"
        run = [sys.executable, "-m", "aqstore", "probe", store.path, *flags]
        subprocess.run(run, capture_output=True, check=True)

    seconds, results = bench.race(
        {"aqstore": partial(probe, store, **options), "the command, start-up included": command}
    )
    found = results["aqstore"].scores
    on_cpu = probe(store, bench.scratch / "cpu", target=targets, layers=0, device="cpu").scores
    differences = (found.query("layer == 0")["value"].to_numpy() - on_cpu["value"]).abs()
    for task, most in {"regress": 1e-6, "classify": 5e-3}.items():
        largest = differences[on_cpu["task"] == task].max()
        bench.require(f"{task}: largest difference from the CPU's layer 0", largest, most=most)
    require_scores(bench, results["aqstore"])
    bench.require("seconds", seconds["aqstore"], most=10)


if __name__ == "__main__":
    main({"P4": p4, "P4-wide": p4_wide, "P5": p5}, __doc__)
