"""Stores for the tests of exchange, and a measure of memory."""

import subprocess
import sys

import numpy as np
import pandas as pd
from store import made_stores

import aqstore

VALUES = np.random.default_rng(0).normal(size=(3, 50, 8)).astype(np.float32)
ROWS = pd.DataFrame(
    {
        "text": [f"prompt {n}" for n in range(49)] + ["NA"],
        "word_id": np.arange(50) // 5,
        "tier": np.arange(50) % 5,
        "gaps": pd.array([None if n % 7 == 0 else 2**53 + n for n in range(50)], "Int64"),
        "kind": pd.Categorical(["a", "007"] * 25),
    }
)


def plain(out="s.zarr"):
    options = {"pool": "last", "layers": [0, 4, 10], "target": "tier", "group": "word_id"}
    return aqstore.from_arrays(VALUES, ROWS, out, **options)


def with_tokens(pools=("last", "mean", "tokens")):
    """Layers 0 and 2. `made_stores.values` gives what it should hold."""
    rows = made_stores.prompts(30, tier=np.arange(30) % 3)
    return made_stores.extract(rows, "t.zarr", pools=pools)


def growth(setup, work):
    """The bytes by which `work` raises a fresh process's peak of resident memory."""
    peak = "int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) * 1024"
    script = f"import aqstore\n{setup}\nbefore = {peak}\n{work}\nprint({peak} - before)"
    return int(subprocess.run([sys.executable, "-c", script], check=True, stdout=-1).stdout)
