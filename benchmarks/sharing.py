"""What a remote store costs to read, and how fast a store is copied."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from urllib.request import urlretrieve

import numpy as np
import pandas as pd
from harness import main

import aqstore

sys.path.append(str(Path(__file__).parents[1] / "tests/sharing"))
from servers import Files

LAYERS, ROWS, WIDTH = 13, 20_000, 768
LATENCY = 0.02  # seconds before each answer, as from a data centre not far away


@cache
def made(scratch):
    values = np.random.default_rng(0).standard_normal((LAYERS, ROWS, WIDTH), np.float32)
    word = np.arange(ROWS) // 10
    rows = pd.DataFrame({"text": [f"Prompt {n}" for n in range(ROWS)], "word_id": word})
    return aqstore.from_arrays(values, rows, scratch / "www/s.zarr", pool="last")


def chunk_bytes(store, layer, rows):
    """Of the chunks that hold some rows, by Zarr's own index at the end of each shard."""
    size, chunk_rows = store.manifest.segment_rows, store.arrays()[0].chunk_rows
    slots, total = size // chunk_rows, 0
    for segment in np.unique(rows // size):
        shard = (store.path / f"resid_last/c/{layer}/{segment}/0").read_bytes()
        lengths = np.frombuffer(shard[-16 * slots - 4 : -4], "<u8")[1::2]
        total += int(lengths[np.unique(rows[rows // size == segment] % size // chunk_rows)].sum())
    return total, len(np.unique(rows // size)) * (32 * slots + 4)


def s3(bench):
    """Bytes that an HTTP server sends for part of a store of random values, with an empty cache."""
    store = made(bench.scratch)
    word = store.select(word_id=1234).positions
    cases = {
        "one word, one layer": (word, [9], lambda s: s.select(word_id=1234)),
        "one word, every layer": (word, range(LAYERS), lambda s: s.select(word_id=1234)),
        "one layer": (store.positions, [9], lambda s: s),
    }
    for name, (rows, layers, choose) in cases.items():
        os.environ["AQSTORE_CACHE"] = tempfile.mkdtemp(dir=bench.scratch)
        with Files(store.path.parent) as server:
            remote = choose(aqstore.open(f"{server.url}/s.zarr"))
            for layer in layers:
                assert (remote.activations(layer) == choose(store).activations(layer)).all()
        chunks, footers = np.sum([chunk_bytes(store, layer, rows) for layer in layers], axis=0)
        tables = server.bytes_sent(r"manifest\.json|_rows/")
        print(
            f"  {name}: {server.bytes_sent():,} bytes in {len(server.requests)} requests; "
            f"chunks {chunks:,}, footers {footers:,}, manifest and rows {tables:,}"
        )
        excess = server.bytes_sent() - chunks - footers - tables
        bench.require("bytes beyond the chunks and metadata", excess, most=0)


def copying(bench):
    """The same store copied, checked and synced, beside tools that check nothing."""
    store = made(bench.scratch)
    names = [*store.manifest.seals, "manifest.json"]
    print(f"  {aqstore.info(store)['bytes'] / 1e6:,.0f} MB in {len(names)} files")

    def synced(copy):
        def run(out):
            copy(out)
            os.sync()
            shutil.rmtree(out.parent)

        return run

    def download(url, out):
        def fetch(name):
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            urlretrieve(f"{url}/{name}", out / name)

        with ThreadPoolExecutor(8) as threads:
            list(threads.map(fetch, names))

    with Files(store.path.parent) as server:
        server.fault, url = lambda path: time.sleep(LATENCY), f"{server.url}/s.zarr"
        contenders = {
            "push to a folder": lambda out: aqstore.push(store, out),
            "cp -r": lambda out: subprocess.run(["cp", "-r", store.path, out], check=True),
            "push to a zip file": lambda out: aqstore.push(store, f"{out}.zip"),
            "shutil.make_archive": lambda out: shutil.make_archive(out, "zip", store.path),
            "pull from HTTP": lambda out: aqstore.pull(url, out),
            "urlretrieve on eight threads": lambda out: download(url, out),
        }
        bench.race({name: synced(copy) for name, copy in contenders.items()})


if __name__ == "__main__":
    main({"S3": s3, "copying": copying}, __doc__)
