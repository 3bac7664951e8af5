import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from exchanged import VALUES, plain
from torch.utils.data import DataLoader

import aqstore
from aqstore.exchange.notebook import summary_html


@pytest.fixture(params=["zip", "http"])
def address(request, small_segments, tmp_path, monkeypatch):
    plain()
    monkeypatch.setenv("AQSTORE_CACHE", str(tmp_path / "cache"))
    if request.param == "zip":
        yield shutil.make_archive("s", "zip", "s.zarr")
        return
    with ThreadingHTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/s.zarr"
        server.shutdown()


def test_a_store_is_used_where_it_lies(address):
    store = aqstore.open(address)
    assert "prompt 3" in summary_html(store)
    aqstore.export(address, "a.npy", layers=0)
    np.testing.assert_array_equal(np.load("a.npy"), VALUES[:1])
    data, seen = aqstore.ActivationDataset(store, 4, batch_size=8), []
    for values, positions, _ in DataLoader(data, batch_size=None, num_workers=2, timeout=60):
        np.testing.assert_array_equal(values, VALUES[1, positions])
        seen += positions.tolist()
    assert sorted(seen) == list(range(50))
