import logging
import os

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

import aqstore
from aqstore.console import log
from aqstore.store import layout

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A timeout of decades overflows in the Hub's client, whenever it must wait for a connection.
if patience := os.environ.get("HF_HUB_ETAG_TIMEOUT"):
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(patience), 3600))


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Default outputs land in the test's own folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def said():
    """A function that gives all that aqstore has said so far."""
    lines = []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    log.addHandler(handler)
    yield lambda: "\n".join(lines)
    log.removeHandler(handler)


@pytest.fixture
def small_segments(monkeypatch):
    """Segments of 16 rows in chunks of a few, so that small stores have several of each."""
    monkeypatch.setattr(layout, "segment_rows", lambda rows, wanted: 16)
    monkeypatch.setattr(layout, "CHUNK_BYTES", 512)


@pytest.fixture
def store_of(tmp_path_factory):
    """Makes a store from (row, feature) or (layer, row, feature) values and some columns."""

    def make(values, **columns):
        values = np.asarray(values, np.float32)
        out = tmp_path_factory.mktemp("store") / "s.zarr"
        layered = values if values.ndim == 3 else values[None]
        return aqstore.from_arrays(layered, pd.DataFrame(columns), out, pool="last")

    return make
