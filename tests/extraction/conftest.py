from types import SimpleNamespace

import pytest
import tiny_models as tiny

from aqstore.store import segment_writer


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tiny.saved(tmp_path_factory.mktemp("models") / "tiny-llama")


@pytest.fixture
def writes(monkeypatch):
    """The segments written. Setting `fail_at` fills the disk from that one on."""
    state, save = SimpleNamespace(numbers=[], fail_at=None), segment_writer.save_record

    def recording(folder, number, segment):
        if state.fail_at is not None and number >= state.fail_at:
            raise OSError(28, "No space left on device")
        save(folder, number, segment)
        state.numbers = sorted([*state.numbers, number])

    monkeypatch.setattr(segment_writer, "save_record", recording)
    return state
