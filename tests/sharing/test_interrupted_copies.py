"""A copy that is stopped at any step leaves the old store or the new one, and then resumes."""

import itertools
import os
import shutil
import signal
import threading
from pathlib import Path

import made_stores as made
import numpy as np
import pytest
from tqdm.auto import tqdm

import aqstore
from aqstore import AqstoreError
from aqstore.sharing import to_zip
from aqstore.sharing.hub import Hub
from aqstore.sharing.s3 import S3


class Stopped(BaseException):
    pass


@pytest.fixture
def stores():
    """The new one replaces some of the old one's files, at the same size too, and drops others."""
    old = made.extract(made.prompts(12, note=1), "old.zarr", pools=["last"])
    return old, made.extract(made.prompts(20, 2), "new.zarr", pools=["last"])


def which(address, stores):
    """The store that is there, whole."""
    aqstore.verify(address)
    found = aqstore.open(address)
    (store,) = (store for store in stores if store.manifest.digest == found.manifest.digest)
    np.testing.assert_array_equal(found.activations(2), made.values(store.rows["text"])[1])
    return store


def stop_at(step, monkeypatch):
    """Servers take one file at a time, and nothing after the given step."""
    steps = itertools.count()

    def one_by_one(change):
        def changing(server, files, *more):
            for name in files:
                if next(steps) >= step:
                    raise Stopped
                change(server, {name: files[name]} if isinstance(files, dict) else [name], *more)

        return changing

    for kind, name in itertools.product((S3, Hub), ("put", "copy", "delete")):
        monkeypatch.setattr(kind, name, one_by_one(getattr(kind, name)))
    return steps


@pytest.mark.parametrize(("target", "stride"), [("s3", 5), ("hub", 3)], indirect=["target"])
def test_a_second_push_to_a_server(stores, target, stride, monkeypatch):
    old, new = stores
    seen = []
    for step in itertools.count(1, stride):
        # From wherever the last push stopped, which was of the other store.
        aqstore.push(old, target.address, overwrite=True)
        assert target.files() == made.contents(old)
        with monkeypatch.context() as patch:
            patch.setenv("AQSTORE_CACHE_SIZE", "0")
            stop_at(step, patch)
            try:
                aqstore.push(new, target.address, overwrite=True)
                break
            except Stopped:
                seen.append(which(target.address, stores))
        if step % 2:
            aqstore.push(new, target.address, overwrite=True)
            assert target.files() == made.contents(new)
    assert min(seen.count(old), seen.count(new)) >= 3


@pytest.mark.parametrize("target", ["s3", "hub"], indirect=True)
def test_a_first_push_is_no_store_until_it_ends_and_sends_nothing_twice(
    stores, target, monkeypatch
):
    other, store = stores
    for stopped in (other, store):
        with monkeypatch.context() as patch:
            stop_at(8 if stopped is other else 18, patch)
            with pytest.raises(Stopped):
                aqstore.push(stopped, target.address)
        with pytest.raises(AqstoreError, match="not a store"):
            aqstore.open(target.address)
    lacking = made.contents(store).keys() - target.files().keys()
    steps = stop_at(np.inf, monkeypatch)
    aqstore.push(store, target.address)
    assert target.files() == made.contents(store)
    assert next(steps) == len(lacking) + 1 + target.address.startswith("hf")  # the plan, the card


@pytest.mark.parametrize("target", ["s3"], indirect=True)
def test_of_two_pushes_at_once_only_one_commits(stores, target, monkeypatch):
    first, second = stores
    put = S3.put

    def overtaken(server, files, *more):
        put(server, files, *more)
        if len(files) > 1:
            monkeypatch.setattr(S3, "put", put)
            aqstore.push(second, target.address)

    monkeypatch.setattr(S3, "put", overtaken)
    with pytest.raises(AqstoreError, match="Another push"):
        aqstore.push(first, target.address)
    assert which(target.address, stores) is second


def killed_at(step, action):
    """Whether a forked process was killed, just before that many changes to the disk."""
    if not (child := os.fork()):
        tqdm.set_lock(threading.RLock())  # killed with the shared one, it would hang the parent
        steps = itertools.count()

        def dying(change):
            def changing(*arguments, **options):
                if next(steps) >= step:
                    os.kill(os.getpid(), signal.SIGKILL)
                return change(*arguments, **options)

            return changing

        try:
            os.replace, os.unlink = dying(os.replace), dying(os.unlink)
            shutil.copyfileobj = dying(shutil.copyfileobj)
            action()
            os._exit(0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return bool(code)


@pytest.mark.parametrize(("target", "stride"), [("folder", 3), ("zip", 2)], indirect=["target"])
def test_a_killed_second_push_on_this_machine(stores, target, stride, monkeypatch):
    monkeypatch.setattr(to_zip, "BATCH_FILES", 4)
    old, new = stores
    seen = []
    for step in itertools.count(0, stride):
        aqstore.push(old, target.address, overwrite=True)
        if not killed_at(step, lambda: aqstore.push(new, target.address, overwrite=True)):
            break
        seen.append(which(target.address, stores))
        aqstore.push(new, target.address, overwrite=True)
        assert target.files() == made.contents(new)
    assert set(seen) == {old, new}


@pytest.mark.parametrize("out", ["copy.zarr", "copy.zip"])
def test_a_pull_resumes_and_fetches_nothing_twice(store, http, monkeypatch, out):
    monkeypatch.setattr(to_zip, "BATCH_FILES", 1)
    url, last = f"{http.url}/s.zarr", "_rows/3.parquet"
    http.fault = lambda path: 503 if path.endswith(last) else None
    with pytest.raises(AqstoreError, match="Repeat the command"):
        aqstore.pull(url, out)
    with pytest.raises(AqstoreError, match=r"unfinished|no such file"):
        aqstore.open(out)
    http.fault, http.requests = lambda path: None, []
    assert aqstore.verify(aqstore.pull(url, out)) == aqstore.verify(store)
    assert f"/s.zarr/{last}" in http.requests
    assert not [path for path in http.requests if "resid_last/c" in path]


@pytest.mark.parametrize("out", ["part.zarr", "part.zip"])
def test_a_subset_resumes(store, values, http, monkeypatch, out):
    monkeypatch.setenv("AQSTORE_CACHE_SIZE", "0")
    options = {"source": f"{http.url}/s.zarr", "out": out, "layers": 1}
    http.fault = lambda path: 503 if path.endswith("c/1/3/0") else None
    with pytest.raises(AqstoreError, match="Repeat the command"):
        aqstore.pull(**options)
    assert not Path("part.zarr/manifest.json").exists()
    http.fault, http.requests = lambda path: None, []
    np.testing.assert_array_equal(aqstore.pull(**options).activations(1), values[1])
    assert {path[-3] for path in http.requests if "resid_last" in path} == {"3"}
    assert {path.name for path in Path().iterdir()} == {"www", out}


@pytest.mark.parametrize("target", ["s3"], indirect=True)
def test_a_mend_that_was_stopped_is_not_taken_for_done(store, target, monkeypatch):
    aqstore.push(store, target.address)
    target.put("zarr.json", made.contents(store)["zarr.json"][::-1])
    with monkeypatch.context() as patch:
        stop_at(3, patch)
        with pytest.raises(Stopped):
            aqstore.push(store, target.address, overwrite=True)
    aqstore.push(store, target.address, overwrite=True)
    assert target.files() == made.contents(store)
