"""A missing, empty, swapped or altered file is an error that names it, and is never data."""

import json
import re
import shutil

import numpy as np
import pytest
import xarray as xr

import aqstore
from aqstore import AqstoreError, DamagedStoreError
from aqstore.store.files import digest_of

VALUES = np.random.default_rng(0).normal(size=(2, 40, 32)).astype(np.float32)
SHARD, TWIN = "resid_last/c/1/1/0", "resid_last/c/0/1/0"


@pytest.fixture
def store(small_segments, store_of):
    return store_of(VALUES, tier=np.arange(40) % 5, word_id=np.arange(40))


def flip(path, place):
    content = bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content)


HARMS = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "first byte": lambda path: flip(path, 0),
    "a middle byte": lambda path: flip(path, path.stat().st_size // 2),
    "last byte": lambda path: flip(path, -1),
}


@pytest.mark.parametrize("harm", HARMS.values(), ids=HARMS)
@pytest.mark.parametrize(
    ("name", "read"),
    [
        (SHARD, lambda store: store.activations(1).compute()),
        (SHARD, lambda store: aqstore.probe(store)),
        ("_rows/1.parquet", lambda store: store.rows),
    ],
)
def test_a_read_names_the_damaged_file(store, harm, name, read):
    harm(store.path / name)
    with pytest.raises(DamagedStoreError, match=re.escape(name)):
        read(aqstore.open(store.path))


def test_a_swapped_shard_is_noticed(store):
    shutil.copy(store.path / TWIN, store.path / SHARD)
    with pytest.raises(DamagedStoreError, match=SHARD):
        store.activations(1).compute()


def test_a_selection_reads_and_checks_only_its_chunks(store):
    flip(store.path / SHARD, 30)  # in the chunk of rows 16 to 19
    np.testing.assert_array_equal(store.select(word_id=20).activations(1), VALUES[1, [20]])
    with pytest.raises(DamagedStoreError, match=SHARD):
        store.select(word_id=19).activations(1).compute()


@pytest.mark.parametrize("harm", HARMS.values(), ids=HARMS)
def test_verify_names_every_file(store, harm):
    files = [
        p for p in store.path.rglob("*") if p.is_file() and p.name not in ("manifest.json", ".lock")
    ]
    assert aqstore.verify(store) == len(files)
    for path in files:
        harm(path)
    with pytest.raises(DamagedStoreError) as caught:
        aqstore.verify(store.path)
    assert sorted(line.split()[0] for line in caught.value.args) == sorted(map(str, files))


def test_other_readers_see_nan_for_a_lost_shard(store):
    (store.path / SHARD).unlink()
    assert np.isnan(xr.open_zarr(store.path)["resid_last"][1, 16:32]).all()


def rewrite(store, change, reseal):
    path = store.path / "manifest.json"
    fields = json.loads(path.read_text())
    change(fields)
    if reseal:
        unsealed = ("digest", "targets", "group", "results")
        fields["digest"] = digest_of({k: v for k, v in fields.items() if k not in unsealed})
    path.write_text(json.dumps(fields))


@pytest.mark.parametrize(
    ("change", "reseal", "message"),
    [
        (lambda m: m["arrays"][0].update(layers=[1, 0]), False, "manifest.json has been altered"),
        (lambda m: m.update(version=4), False, "Upgrade aqstore"),
        (lambda m: m.update(format="other"), False, "not a store"),
        (lambda m: m["files"].update({"../x": {"size": 1, "digest": ""}}), True, "invalid"),
        (lambda m: m["segments"].pop(), True, "invalid"),
        (lambda m: m["segments"][0]["files"].clear(), True, "invalid"),
    ],
)
def test_a_changed_manifest_is_refused(store, change, reseal, message):
    rewrite(store, change, reseal)
    with pytest.raises(AqstoreError, match=message):
        aqstore.open(store.path)
