import pickle
import sys

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from exchanged import VALUES, growth, plain

import aqstore
from aqstore.store import reader

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
ROWS, WIDTH = 2**16, 1024
SIZE = 4 * ROWS * WIDTH
SMALL_PIECES = """
from aqstore.exchange import exporting, importing, writers
from aqstore.store import importing
importing.SEGMENT_BYTES = writers.TILE_BYTES = writers.ROW_GROUP_BYTES = 2**22
"""


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    values = da.random.default_rng(0).integers(9, size=(1, ROWS, WIDTH), chunks=(1, 4096, WIDTH))
    out = tmp_path_factory.mktemp("large") / "s.zarr"
    return str(aqstore.from_arrays(values, pd.DataFrame({"n": np.arange(ROWS)}), out).path)


@pytest.mark.parametrize("out", ["a.npz", "a.parquet"])
def test_export_and_import_hold_a_small_part_of_a_layer(large, out):
    work = f"aqstore.from_files(aqstore.export({large!r}, {out!r}))"
    assert growth(SMALL_PIECES, work) < 0.6 * SIZE
    last = (aqstore.open(path).activations(0)[-9:] for path in (large, "stores/a.zarr"))
    np.testing.assert_array_equal(*last)


def test_the_loader_keeps_to_its_memory(large):
    setup = f"data = aqstore.ActivationDataset({large!r}, 0, memory='80MB', batch_size=256)"
    assert growth(setup, "for _ in range(3): sum(len(b.positions) for b in data)") < 105e6


def test_a_whole_layer_is_held_once(large):
    setup = f"layer = aqstore.open({large!r}).activations(0)"
    assert growth(setup, "layer.compute()") < 1.3 * SIZE


def test_a_layer_is_still_a_dask_array(small_segments, monkeypatch):
    monkeypatch.setattr(reader, "TILE_BYTES", 200)
    layer, asked = plain().activations(4), []
    np.testing.assert_array_equal(layer.compute(), VALUES[1], strict=True)
    with dask.config.set(scheduler=lambda *given: asked.append(1) or dask.get(*given)):
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(layer)) + 1, VALUES[1] + 1)
        layer.compute()
    assert len(asked) == 2
    layer[3] = 0
    assert not layer.compute()[3].any()
