import pytest

from aqstore.analysis import asymmetry, surface


@pytest.fixture
def few_draws(monkeypatch):
    monkeypatch.setattr(asymmetry, "DRAWS", 200)
    monkeypatch.setattr(asymmetry, "RESAMPLES", 40)
    monkeypatch.setattr(surface, "TREES", 40)
