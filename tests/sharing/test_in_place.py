"""Reading from a server: what is fetched, what is kept, and what happens when it misbehaves."""

import multiprocessing
import re
import stat
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from distributed import Client

import aqstore
from aqstore import AqstoreError, DamagedStoreError
from aqstore.store.places import failures

SHARD = "resid_last/c/1/1/0"
MISHAPS = [500, 503, 429, "hang up", "cut", "cut with no length", "other range"]


@pytest.fixture
def url(store, http):
    return f"{http.url}/s.zarr"


def cached():
    return list(Path("cache/chunks").iterdir())


def test_info_reads_only_the_manifest(url, http):
    assert aqstore.info(f"{url}/manifest.json")["rows"] == 60
    assert http.requests == ["/s.zarr/manifest.json"]


def test_a_word_costs_its_chunk_and_a_layer_its_shards(store, url, http, values):
    remote = aqstore.open(url)
    np.testing.assert_array_equal(remote.select(word_id=7).activations(1), values[1, 21:24])
    shard = (store.path / SHARD).read_bytes()
    _, length = np.frombuffer(shard[-68:-4], "<u8").reshape(4, 2)[1]  # by Zarr's own index
    assert http.bytes_sent("resid_last") == length + 4 * 32 + 4
    np.testing.assert_array_equal(remote.activations(1), values[1])
    shards = (store.path / "resid_last/c/1").glob("*/0")
    assert http.bytes_sent("resid_last") == sum(path.stat().st_size for path in shards)


@pytest.mark.parametrize("ranges", [True, False])
def test_a_solver_that_takes_many_passes_downloads_once(store_of, http, ranges):
    values = np.random.default_rng(0).normal(size=(20_000, 64))
    store = aqstore.pull(store_of(values, label=values[:, 0] > values[:, 1]), "www/big.zarr")
    http.ranges, url = ranges, f"{http.url}/big.zarr"
    results = aqstore.probe(url, memory="4MB")
    assert results.records == aqstore.probe(store, memory="4MB", out="local").records
    assert (results.store_path, results.stale) == (url, False)
    aqstore.probe(url, folds=3)
    shards = (store.path / "resid_last/c").rglob("0")
    assert http.bytes_sent("resid_last") == sum(p.stat().st_size for p in shards if p.is_file())


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("size", [0, 6000])
def test_the_cache_keeps_within_its_bound(url, http, values, monkeypatch, ranges, size):
    monkeypatch.setenv("AQSTORE_CACHE_SIZE", str(size))
    Path("cache/chunks").mkdir(parents=True)
    Path("cache/chunks/mine.txt").touch()
    http.ranges = ranges
    for layer in (0, 1, 2, 0):
        np.testing.assert_array_equal(aqstore.open(url).activations(layer), values[layer])
        assert size / 4 <= sum(path.stat().st_size for path in cached()) <= size
    assert Path("cache/chunks/mine.txt").exists()


@pytest.mark.parametrize("ranges", [True, False])
def test_the_cache_is_private_and_is_never_believed(url, http, values, ranges):
    http.ranges = ranges
    aqstore.open(url).activations(1).compute()
    assert stat.S_IMODE(Path("cache/chunks").stat().st_mode) == 0o700
    for path in cached():
        path.write_bytes(path.read_bytes()[::-1])
    np.testing.assert_array_equal(aqstore.open(url).activations(1), values[1])


def test_a_cache_that_cannot_be_written_costs_only_time(url, values):
    Path("cache").touch()
    np.testing.assert_array_equal(aqstore.open(url).activations(1), values[1])


def test_a_store_that_changes_is_not_read_from_the_cache(store, store_of, url, values):
    aqstore.open(url).activations(1).compute()
    aqstore.push(store_of(-values, tier=range(60)), store.path, overwrite=True)
    np.testing.assert_array_equal(aqstore.open(url).activations(1), -values[1])


def test_verify_looks_at_the_server_and_not_the_cache(store, url):
    aqstore.open(url).activations(1).compute()
    (store.path / SHARD).unlink()
    (store.path / "tier/c/0").write_bytes(b"other")
    with pytest.raises(DamagedStoreError, match=f"(?s){SHARD} is missing.*tier/c/0 has 5 bytes"):
        aqstore.verify(url)


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("fault", [*MISHAPS, "garble"])
def test_a_passing_fault_is_tried_again(url, http, values, fault, ranges):
    remote, seen = aqstore.open(url), Counter()
    http.ranges = ranges
    http.fault = lambda path: seen.update([path]) or (fault if seen[path] == 1 else None)
    np.testing.assert_array_equal(remote.select(tier=range(5)).activations(1), values[1])
    seen.clear()
    np.testing.assert_array_equal(aqstore.pull(remote, "copy.zarr").activations(2), values[2])


@pytest.mark.parametrize("fault", [*MISHAPS, "garble", 200, 204, 206, 401, 403, 404, 416])
def test_a_lasting_fault_is_reported_and_is_never_data(url, http, fault):
    http.fault = lambda path: fault if path.endswith(SHARD) else None
    with pytest.raises(AqstoreError, match=re.escape(f"{url}/{SHARD}")):
        aqstore.open(url).activations(1).compute()
    with pytest.raises(AqstoreError, match=SHARD):
        aqstore.probe(url)


@pytest.mark.parametrize(
    ("fault", "message"),
    [(403, "refused"), (404, "no manifest.json"), (200, "not aqstore's"), (502, "answered 502")],
)
def test_a_manifest_that_does_not_come_is_explained(url, http, fault, message):
    http.fault = lambda path: fault
    with pytest.raises(AqstoreError, match=message):
        aqstore.open(url)


def test_an_error_shows_no_password(url, http):
    http.fault = lambda path: "hang up"
    with pytest.raises(AqstoreError, match="connection failed") as caught:
        aqstore.open(url.replace("//", "//me:secret@") + "?key=secret")
    assert "secret" not in str(caught.value)


def test_s3_names_what_is_wrong(store, bucket, monkeypatch):
    with pytest.raises(AqstoreError, match="no bucket 'absent'"):
        aqstore.push(store, "s3://absent/s.zarr")
    with pytest.raises(AqstoreError, match=r"no manifest\.json"):
        aqstore.open(f"s3://{bucket.name}/s.zarr")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "127.0.0.1:9000")
    with pytest.raises(AqstoreError, match="Invalid endpoint"):
        aqstore.open(f"s3://{bucket.name}/s.zarr")


def test_a_public_bucket_needs_no_keys(store, bucket, values, monkeypatch):
    url = aqstore.push(store, f"s3://{bucket.name}")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"):
        monkeypatch.setenv(name, "absent")
    with pytest.raises(AqstoreError, match=r"refused \(403\)"):
        aqstore.open(url)
    for entry in bucket.objects.all():
        entry.Acl().put(ACL="public-read")
    np.testing.assert_array_equal(aqstore.open(url).activations(1), values[1])


def _first_rows(store):
    return store.activations(2).compute(scheduler="sync")[:2]


def test_other_processes_read_through_their_own_connections(store, url, values):
    remote = aqstore.open(url)
    assert len(remote.rows) == 60
    with multiprocessing.get_context("fork").Pool(2) as pool:
        np.testing.assert_array_equal(pool.map(_first_rows, [remote] * 2), [values[2, :2]] * 2)
    with Client(
        processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address=None
    ) as client:
        scores = aqstore.probe(url, target="score", scheduler=client).scores
    expected = aqstore.probe(store, target="score", out="local").scores
    np.testing.assert_allclose(scores["value"], expected["value"], atol=1e-6)


def test_a_url_can_be_a_test_set(store, store_of, url, values):
    training = store_of(-values, score=values[1, :, 0])
    remote = aqstore.probe(training, test=f"{url}?key=value")
    assert remote.records == aqstore.probe(training, test=store, out="local").records


@pytest.mark.parametrize(
    ("status", "headers", "pause"),
    [
        (503, {"Retry-After": "40"}, 41),
        (429, {"RateLimit": '"resolvers";r=0;t=55'}, 56),
        (500, {"RateLimit": '"resolvers";r=90;t=55'}, 0),
    ],
)
def test_a_server_is_given_the_time_that_it_asks_for(
    url, http, monkeypatch, status, headers, pause
):
    monkeypatch.setattr(failures, "sleep", (pauses := []).append)
    http.headers, http.fault = headers, lambda path: None if pauses else status
    assert (len(aqstore.open(url)), pauses) == (60, [pause])


def test_one_failure_ends_the_others_waiting(url, http):
    remote, http.headers = aqstore.open(url), {"Retry-After": "500"}
    http.fault = lambda path: 403 if path.endswith("resid_last/c/0/0/0") else 503
    with pytest.raises(AqstoreError, match="refused"):
        aqstore.pull(remote, "copy.zarr")
    assert max(Counter(http.requests).values()) == 1


def test_verify_lists_every_file_that_is_refused(url, http):
    http.fault = lambda path: 403 if "_rows" in path else None
    with pytest.raises(DamagedStoreError) as caught:
        aqstore.verify(url)
    assert len(caught.value.args) == 4
