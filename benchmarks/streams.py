"""The memory of `aqstore extract --streaming`, at ten times the rows."""

import json
from functools import partial

import numpy as np
from extraction import PROSE
from harness import main, peak_memory

import aqstore

MODEL = "EleutherAI/pythia-70m"
SHARDS, SHARD_ROWS = 20, 50_000


def write_shards(folder):
    random = np.random.default_rng(0)
    for shard in range(SHARDS):
        with (folder / f"part-{shard}.jsonl").open("w") as file:
            for start in random.integers(len(PROSE) - 60, size=SHARD_ROWS).tolist():
                words = PROSE[start : start + 60]
                row = {"text": " ".join(words[:12]), "rest": " ".join(words), "label": start % 2}
                print(json.dumps(row), file=file)


def flat(bench):
    """Pythia-70M's layer 0, so that rows and not the model take the time, from JSONL shards."""
    write_shards(bench.scratch)
    options = ["--model", MODEL, "--dataset", bench.scratch / "part-*.jsonl", "--streaming"]
    options += ["--layers", "0", "--pool", "mean", "--batching", "fast"]

    def command(rows, out):
        peak = peak_memory("extract", *options, "--limit", rows, "--out", out)
        assert aqstore.info(out)["rows"] == rows
        return peak

    sizes = [SHARDS * SHARD_ROWS // 10, SHARDS * SHARD_ROWS]
    _, peaks = bench.race({f"{rows:,} rows": partial(command, rows) for rows in sizes})
    for name, peak in peaks.items():
        print(f"  {name}: {peak / 1e6:,.0f} MB at the peak")
    fewer, more = peaks.values()
    bench.require("memory at ten times the rows", more / fewer, most=1.15)


if __name__ == "__main__":
    main({"flat": flat}, __doc__)
