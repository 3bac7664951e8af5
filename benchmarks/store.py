"""Reading a store, its size, and the shuffled loader, on a real model's activations."""

from functools import cache

import numpy as np
import pandas as pd
import zarr
from extraction import passages
from harness import main

import aqstore
from aqstore.store.reader import TILE_BYTES

MODEL = "HuggingFaceTB/SmolLM2-135M"  # published in bfloat16
DTYPES = ("float32", "bfloat16")


@cache
def tokens(bench, dtype):
    out = bench.scratch / f"tokens-{dtype}.zarr"
    options = {"pool": "tokens", "dtype": dtype, "device": "cpu", "out": out}
    return aqstore.extract(MODEL, passages(250, 16, 64), **options)


@cache
def long_layer(bench, dtype):
    """Every layer's tokens end to end: real values, in a number that two cores can make."""
    store = tokens(bench, dtype)
    (array,) = store.arrays()
    values = np.concatenate([store.activations(layer).compute() for layer in array.layers])
    rows = pd.DataFrame({"label": np.arange(len(values)) * 10 // len(values)})
    return aqstore.from_arrays(values[None], rows, bench.scratch / f"long-{dtype}.zarr"), values


def sequential(bench):
    """A layer into memory from a warm cache. Only aqstore checks what it reads."""
    for dtype in DTYPES:
        store, values = long_layer(bench, dtype)
        print(f" computed in {dtype}: {values.shape}, {values.nbytes / 1e6:,.0f} MB")
        defaults = zarr.create_array(bench.scratch / f"defaults-{dtype}.zarr", data=values)
        ours = zarr.open_array(store.path / store.arrays()[0].name, mode="r")
        seconds, read = bench.race(
            {
                "aqstore": lambda _, store=store: store.activations(0).compute(),
                "zarr-python's defaults": lambda _, array=defaults: array[:],
                "zarr-python, on aqstore's files": lambda _, array=ours: array[0],
            }
        )
        assert all(np.array_equal(found, values) for found in read.values())
        print(f"  aqstore reads {values.nbytes / seconds['aqstore'] / 1e9:.2f} GB/s")
        ratio = seconds["zarr-python's defaults"] / seconds["aqstore"]
        bench.require("speed over zarr-python's defaults", ratio, least=2)


def size(bench):
    """Every file of a store, against two bytes for each value. SmolLM2-135M in bfloat16."""
    options = {"templates": bench.options.templates, "dtype": "bfloat16", "device": "cpu"}
    pooled = aqstore.extract(MODEL, bench.options.dataset, out=bench.scratch / "pooled", **options)
    for name, store in {"mean and last": pooled, "tokens": tokens(bench, "bfloat16")}.items():
        raw = 0
        for array in store.arrays():
            for layer in array.layers:
                values = store.activations(layer, array.pool).compute()
                assert not (values.view(np.uint32) & 0xFFFF).any(), "bfloat16 could not hold it"
                raw += 2 * values.size
        stored = sum(path.stat().st_size for path in store.path.rglob("*") if path.is_file())
        print(f"  {name}: {stored / 1e6:,.1f} MB, and raw {raw / 1e6:,.1f} MB")
        bench.require("size over raw bfloat16", stored / raw, most=1)


def loader(bench):
    """An epoch of shuffled batches, against the fastest way to read the layer in order."""
    for dtype in DTYPES:
        store, values = long_layer(bench, dtype)
        print(f" computed in {dtype}: {values.shape}, {values.nbytes / 1e6:,.0f} MB")

        def epoch(store=store, **options):
            data = aqstore.ActivationDataset(store, 0, columns="label", **options)
            return np.concatenate([batch.positions for batch in data])

        def tiles(_, store=store):
            (array,) = store.arrays()
            space = np.empty((TILE_BYTES // (4 * array.width), array.width), np.float32)
            for tile in store.tiles(array, 0, len(space)):
                tile.read(space[: len(tile)])

        in_order = {
            "in order: the whole layer": lambda _, store=store: len(store.activations(0).compute()),
            "in order: tiles into one buffer": tiles,
            "in order: batches": lambda _: epoch(shuffle=False),
        }
        shuffled = {
            "shuffled": lambda _: epoch(),
            "shuffled, in 64MB": lambda _: epoch(memory="64MB"),
        }
        seconds, rows = bench.race(in_order | shuffled)
        for name in shuffled:
            assert np.array_equal(np.sort(rows[name]), np.arange(len(store)))
            ratio = min(seconds[other] for other in in_order) / seconds[name]
            bench.require(f"{name}: share of sequential speed", ratio, least=0.5)


if __name__ == "__main__":
    main({"S1": sequential, "S2": size, "loader": loader}, __doc__)
