"""Real processes to kill or starve, forked so that they need not import torch again."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny_models as tiny
import torch
from tqdm.auto import tqdm

import aqstore

ROWS = pd.DataFrame({"text": tiny.sentences(40), "n": range(40)})
CHANGES = ("os.rename", "os.remove", "os.mkdir", "os.rmdir")

forking = pytest.mark.skipif(sys.platform != "linux", reason="forks a process that has threads")


@contextmanager
def started(work):
    """Yields the process and a pipe, on which it gives what `work` returned or raised."""

    def run():
        torch.set_num_threads(1)  # the parent's pool of threads is not inherited
        tqdm.set_lock(threading.RLock())  # killed with the shared one, it would hang the parent
        try:
            theirs.send(work())
        except Exception as error:
            theirs.send(error)

    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    try:
        yield process, ours
    finally:
        process.kill()
        process.join()


def outcome(work):
    with started(work) as (_, pipe):
        assert pipe.poll(120)
        return pipe.recv()


def _on_each_change(act):
    """For the rest of the process, act just before a file is made, renamed or removed."""

    def hook(event, arguments):
        if event in CHANGES or (event == "open" and arguments[2] & os.O_CREAT):
            act()

    sys.addaudithook(hook)


def steps(work):
    """Do the work in another process, and count its changes to the disk."""

    def counting():
        seen = []
        _on_each_change(lambda: seen.append(1))
        work()
        return len(seen)

    count = outcome(counting)
    assert isinstance(count, int), count
    return count


def kill(work, step, delay=0.0):
    """SIGKILL the work at one of its `steps`, or so many seconds on, whatever it is then doing."""

    def dying():
        def die():
            os.kill(os.getpid(), signal.SIGKILL)

        def act():
            if next(numbers) == step:
                threading.Timer(delay, die).start() if delay else die()

        numbers = iter(range(sys.maxsize))
        _on_each_change(act)
        work()
        time.sleep(delay)
        die()

    with started(dying) as (process, pipe):
        process.join(120)
        assert process.exitcode == -signal.SIGKILL, pipe.poll() and pipe.recv()


def held(folder):
    """The rows and the values of a store, which must be whole and have no other files."""
    store, checked = aqstore.open(folder), aqstore.verify(folder)
    paths = (path.relative_to(folder) for path in Path(folder).rglob("*") if path.is_file())
    assert sum(not str(path).startswith((".", "_records")) for path in paths) == checked + 1
    tiles = (t for a in store.arrays() for k in a.layers for t in store.tiles(a, k, 2**20))
    return store.rows, np.concatenate([tile.read() for tile in tiles])


def same(found, expected):
    (rows, values), (true_rows, true_values) = found, expected
    alike = rows.equals(true_rows) and values.shape == true_values.shape
    return alike and tiny.distance(values, true_values) < 1e-4


def assert_unfinished(folder):
    """Until its manifest is first written, the folder has nothing of a store."""
    begun = Path(folder, "manifest.json").exists()
    with pytest.raises(aqstore.AqstoreError, match="unfinished" if begun else "unfinished|no "):
        aqstore.open(folder)
    if begun:
        assert not aqstore.info(folder)["finished"]
    assert begun or not list(Path(folder).glob("*/*/*"))
