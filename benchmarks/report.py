"""The time and size of a report on a million rows. The activations are Gaussian."""

import dask.array as da
import numpy as np
import pandas as pd
from commands import aqstore as command
from harness import main

import aqstore

LAYERS, WIDTH, WORDS, TEMPLATES = 13, 64, 100_000, 10


def lexicon_store(path):
    """Scored words in templates, so that every figure of a lexicon is drawn."""
    word, template = np.divmod(np.arange(WORDS * TEMPLATES), TEMPLATES)
    score = np.random.default_rng(0).uniform(size=WORDS)[word]
    rows = pd.DataFrame({"word_id": word, "template_id": template, "score": score})
    rows["word"] = "w" + rows["word_id"].astype(str)
    rows["text"] = (rows["word"] + " in frame " + rows["template_id"].astype(str)).str.ljust(
        100, "."
    )
    rows["tier"] = (5 * score).astype(int)
    shape, chunks = (LAYERS, len(rows), WIDTH), (1, 8192, WIDTH)
    noise = da.random.default_rng(0).standard_normal(shape, chunks=chunks, dtype=np.float32)
    signal = np.linspace(0.2, 1, LAYERS)[:, None, None] * score[:, None]
    return aqstore.from_arrays(noise + signal.astype(np.float32), rows, path, pool="last")


def million(bench):
    """Thirteen layers of width 64, with a regressed and a classified target."""
    store = lexicon_store(bench.scratch / "million.zarr")
    results = aqstore.probe(store.path, out=bench.scratch / "million")

    def report(out):
        command("report", results.path, "--out", out)
        return out.read_bytes()

    seconds, pages = bench.race({"aqstore report": report})
    bench.require("seconds", *seconds.values(), most=60)
    (page,) = pages.values()
    bench.require("MB", len(page) / 1e6, most=15)
    bench.require("mentions of a sample", page.count(b" sample of "), least=1)


if __name__ == "__main__":
    main({"million": million}, __doc__)
