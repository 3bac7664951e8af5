"""The real `huggingface_hub` client, against a stand-in for the Hub."""

import re

import made_stores as made
import numpy as np
import pytest
import servers
from huggingface_hub import DatasetCard

import aqstore
from aqstore import AqstoreError
from aqstore.sharing.destination import Limits
from aqstore.sharing.hub import Hub

URL = "hf://datasets/lab/s"


def test_a_repository_is_private_unless_it_is_asked_to_be_public(store, hub, monkeypatch):
    aqstore.push(store, URL)
    assert hub.repositories["lab/s"].private
    with monkeypatch.context() as stranger:
        stranger.setenv("HF_TOKEN", "hf_other")
        with pytest.raises(AqstoreError, match="hf auth login"):
            aqstore.open(URL)
        with pytest.raises(AqstoreError, match="hf auth login"):
            aqstore.push(store, "hf://datasets/lab/new")
    public = aqstore.push(store, "hf://datasets/lab/open", public=True)
    monkeypatch.setenv("HF_TOKEN", "hf_other")
    assert aqstore.verify(public) == aqstore.verify(store)


@pytest.mark.parametrize("private", [False, True])
def test_nothing_becomes_public_by_accident(store, hub, private):
    repository = hub.repositories["lab/s"] = servers.Repository(private)
    with pytest.raises(AqstoreError, match="--public"):
        aqstore.push(store, URL, public=private)
    assert (len(repository.commits), repository.private) == (1, private)


def test_the_card_describes_the_store_and_its_code_runs(hub):
    store = made.extract(made.prompts(9, **{"<b>x</b>\n# y": 1}), weights="commit:abc")
    aqstore.push(store, URL)
    card = DatasetCard(hub.repositories["lab/s"].files["README.md"].decode())
    assert card.data.configs[0]["data_files"] == "_rows/*.parquet"
    for fact in ("commit:abc", "float32", "made", "pool tokens: layers 0,2", f"pull {URL}"):
        assert fact in card.text
    assert [line[:4] for line in card.text.splitlines() if "<b>" in line or "# y" in line] == [
        "    "
    ]
    exec(re.search("```python\n(.*?)```", card.text, re.S)[1], names := {})
    assert len(names["store"]) == 9


def test_the_card_follows_the_store_until_someone_edits_it(store, hub):
    other = made.extract(made.prompts(9))
    aqstore.push(other, URL)
    aqstore.push(store, URL, overwrite=True)
    repository = hub.repositories["lab/s"]
    assert store.manifest.digest.encode() in repository.files["README.md"]
    repository.commit(repository.files | {"README.md": b"Please cite us."})
    aqstore.push(other, URL, overwrite=True)
    assert repository.files["README.md"] == b"Please cite us."


def test_an_open_store_and_a_revision_outlive_a_push(store, values, hub):
    aqstore.push(store, URL)
    opened, revision = aqstore.open(URL), hub.repositories["lab/s"].sha("main")
    aqstore.push(made.extract(made.prompts(9)), URL, overwrite=True)
    np.testing.assert_array_equal(opened.activations(0), values[0])
    np.testing.assert_array_equal(aqstore.open(f"{URL}@{revision}").activations(1), values[1])


def test_a_repository_holds_stores_in_folders(store, hub):
    other = made.extract(made.prompts(9))
    aqstore.push(store, f"{URL}/a")
    aqstore.push(other, f"{URL}/a2/b/")
    assert [len(aqstore.open(f"{URL}/{name}").rows) for name in ("a", "a2/b")] == [60, 9]
    with pytest.raises(AqstoreError, match="not a store"):
        aqstore.push(store, URL, overwrite=True)


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        (Limits(10**6, files=20), "20 files"),
        (Limits(10**6, folder_entries=3), "3 entries in a folder"),
        (Limits(1000), "1.00kB in a file"),
    ],
)
def test_limits_are_checked_before_the_hub_is_asked(store, hub, monkeypatch, limits, message):
    monkeypatch.setattr(Hub, "limits", limits)
    with pytest.raises(AqstoreError, match=message):
        aqstore.push(store, URL)
    assert hub.requests == []


def test_a_file_that_the_hub_drops_keeps_the_manifest_back(store, hub):
    hub.ignored = ["_rows/2.parquet"]
    with pytest.raises(AqstoreError, match="did not keep _rows/2"):
        aqstore.push(store, URL)
    assert "manifest.json" not in hub.repositories["lab/s"].files


@pytest.mark.parametrize("fault", [503, 429, "hang up"])
def test_a_busy_hub_is_asked_again(store, hub, fault):
    seen = []
    hub.fault = lambda path: (
        fault if "/commit/" in path and (seen.append(1) or len(seen) % 2) else None
    )
    aqstore.push(store, URL)
    assert aqstore.verify(URL) == aqstore.verify(store)
