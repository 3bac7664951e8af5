import pytest
import tiny_models as tiny
from interruptions import ROWS

import aqstore


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return tiny.saved(tmp_path_factory.mktemp("models") / "tiny-llama")


@pytest.fixture
def extract(model, small_segments):
    """A real extraction, of a tiny model with random weights."""

    def run(rows=ROWS, **options):
        options = {"out": "s", "pool": "last", "layers": "0,3", "device": "cpu"} | options
        return aqstore.extract(model, rows, **options)

    return run
