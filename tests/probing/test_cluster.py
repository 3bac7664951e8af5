"""--scheduler, on a scheduler and workers that are processes of their own, on loopback."""

import json
import logging
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from distributed import Client
from references import ALPHAS, assert_logistic, assert_nested_ridge, classes_of, problem

import aqstore
from aqstore import AqstoreError
from aqstore.cli import main
from aqstore.probing import plans
from aqstore.probing.cluster import Cluster
from aqstore.probing.footprints import Effort

PACKAGE = Path(aqstore.__file__).parent
X, Y, GROUPS = problem(0, 3000, 24)
LABELS = classes_of(Y, 3)
LAYERS = np.stack([X, *(X + np.random.default_rng(0).normal(size=(7, *X.shape)))])


@contextmanager
def dask_process(*arguments, first_on_path=PACKAGE.parent):
    command = [sys.executable, "-m", "dask", *map(str, arguments), "--host", "127.0.0.1"]
    process = subprocess.Popen(
        [*command, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
        env=os.environ | {"PYTHONPATH": str(first_on_path)},
        cwd=first_on_path,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Lab:
    """A scheduler without aqstore, a client of it, and workers as they are asked for."""

    def __init__(self, stack, folder):
        self.stack, self.workers, self.bare = stack, [], folder
        (folder / "aqstore.py").write_text("raise ModuleNotFoundError('aqstore')")
        options = "--port", 0, "--scheduler-file", folder / "scheduler.json"
        self.scheduler = self.start("scheduler", *options, first_on_path=folder)
        until((folder / "scheduler.json").exists)
        self.client = Client(scheduler_file=str(folder / "scheduler.json"), set_as_default=False)
        stack.callback(self.client.close, timeout=1)
        self.address = self.client.scheduler.address

    def start(self, *arguments, **options):
        return self.stack.enter_context(dask_process(*arguments, **options))

    def staff(self, count, **options):
        """Bring the workers up to `count`."""
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        flags = "--no-nanny", "--nthreads", 2, "--memory-limit", "2GB"
        while len(self.workers) < count:
            self.workers.append(self.start("worker", self.address, *flags, **options))
        until(lambda: len(self.client.nthreads()) == count)
        return self

    def kill(self, *workers):
        for worker in workers:
            worker.kill()
            worker.wait()

    @contextmanager
    def counting_reads(self):
        """Gives a list that ends up with the rows each worker read."""

        def begin(dask_worker):
            from aqstore.store.shards import Tile

            read, counts = Tile.read, []
            Tile.read = lambda tile: counts.append(len(tile)) or read(tile)
            dask_worker.end = lambda: setattr(Tile, "read", read) or sum(counts)

        self.client.run(begin)
        yield (rows := [])
        rows += self.client.run(lambda dask_worker: dask_worker.end()).values()


@pytest.fixture(scope="module")
def shared_lab(tmp_path_factory):
    with ExitStack() as stack:
        yield Lab(stack, tmp_path_factory.mktemp("lab"))


@pytest.fixture
def lab(shared_lab):
    return shared_lab.staff(2)


@pytest.fixture
def store(store_of, monkeypatch):
    for name in ("TILE_BYTES", "GPU_TILE_BYTES"):
        monkeypatch.setattr(plans, name, 0)  # tiles of 1,024 rows
    return store_of(LAYERS, score=Y, label=LABELS, group=GROUPS, part=np.arange(3000) % 10)


def assert_as_on_threads(found, store, **options):
    expected = aqstore.probe(store, out="threads", device="cpu", **options)
    pd.testing.assert_frame_equal(found, expected.scores, atol=1e-7, rtol=0, check_dtype=False)


def on_result(monkeypatch, number, action):
    """Act when the client is about to fetch its `number`th result."""
    calls, result = [], Cluster.result

    def counted(cluster, future):
        calls.append(1)
        if len(calls) == number:
            action()
        return result(cluster, future)

    monkeypatch.setattr(Cluster, "result", counted)
    return calls


def test_layers_are_shared_among_workers_and_score_as_on_threads(lab, store):
    flags = ["--scheduler", lab.address, "--device", "cpu", "--test", "part=0", "--json"]
    with lab.counting_reads() as rows:
        run = CliRunner().invoke(main, ["probe", str(store.path), *flags], catch_exceptions=False)
    assert_as_on_threads(
        pd.DataFrame(json.loads(run.stdout)).fillna(np.nan).astype({"std": float}),
        store,
        test="part=0",
    )
    assert min(rows) >= 3000
    assert sum(rows) // 3000 == 8


def test_one_layer_is_spread_and_stays_on_the_workers(lab, store):
    with lab.counting_reads() as rows:
        results = aqstore.probe(store, layers=0, alphas=ALPHAS, scheduler=lab.client, device="cpu")
    assert sorted(rows) == [1024, 3000 - 1024]
    assert_as_on_threads(results.scores, store, layers=0, alphas=ALPHAS)
    assert_nested_ridge(results, X, Y, "score")
    assert_logistic(results, X, LABELS, "label")
    assert lab.client.status == "running"
    until(lambda: not lab.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))

    def shelves():
        from aqstore.probing.lanes import Shelf

        return len(Shelf._live)

    until(lambda: not any(lab.client.run(shelves).values()))


def test_ridge_without_moments_is_spread_too(lab, store, monkeypatch):
    options = {"layers": 0, "target": "score"}
    with monkeypatch.context() as patch, lab.counting_reads() as rows:
        patch.setattr(plans, "RIDGE", [Effort(16, 24)])
        found = aqstore.probe(store, scheduler=lab.client, device="cpu", **options).scores
    assert min(rows) > 0
    assert_as_on_threads(found, store, **options)


def test_workers_may_compute_in_torch_while_the_client_does_not(lab, store):
    options = {"layers": 0, "target": "score"}
    found = aqstore.probe(store, scheduler=lab.client, device="cpu:0", **options).scores
    assert_as_on_threads(found, store, **options)


def test_a_workers_own_limit_and_threads_are_respected(lab, store):
    def limit(size, dask_worker):
        dask_worker.memory_manager.memory_limit = size
        dask_worker.memory_manager.memory_pause_fraction = False

    lab.client.run(limit, 10**8)
    with pytest.raises(AqstoreError, match="the workers' --memory-limit allows"):
        aqstore.probe(store, scheduler=lab.client, device="cpu")
    lab.client.run(limit, 2 * 10**9)

    def watch(_):
        from threadpoolctl import threadpool_info

        from aqstore.probing import footprints, plans, remote

        def look(workers):
            began = time.monotonic()
            time.sleep(0.1)
            blas = {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
            return began, time.monotonic(), blas

        plan = plans.Plan(footprints.Method(None, None, tile_rows=64, threads=2))
        return remote.work(remote.Ticket("", remote.code_digest(), ()), plan, look)

    one_worker = list(lab.client.nthreads())[:1]
    first, second = sorted(lab.client.gather(lab.client.map(watch, [0, 1], workers=one_worker)))
    assert first[1] <= second[0]
    assert first[2] == {1}


def test_a_worker_that_cannot_see_the_store_is_named(lab, store, monkeypatch):
    machines = Cluster.machines
    monkeypatch.setattr(Cluster, "machines", lambda *a: shutil.rmtree(store.path) or machines(*a))
    with pytest.raises(AqstoreError, match=r"worker tcp://127.0.0.1:\d+ cannot read .*s.zarr"):
        aqstore.probe(store, scheduler=lab.address)
    assert not Path("results").exists()


def test_a_worker_with_other_code_is_named(lab, store, monkeypatch):
    monkeypatch.setattr("aqstore.probing.cluster.code_digest", lambda: "another checkout's")
    with pytest.raises(AqstoreError, match=r"worker tcp://\S+ does not have the same aqstore"):
        aqstore.probe(store, scheduler=lab.address)


@pytest.mark.parametrize(("layers", "moment"), [("0-7", 2), ("0", 9)])
def test_a_killed_worker_changes_no_score(lab, store, monkeypatch, layers, moment):
    fetched = on_result(monkeypatch, moment, lambda: lab.kill(lab.workers[0]))
    found = aqstore.probe(store, layers=layers, scheduler=lab.address, device="cpu")
    assert len(fetched) > moment
    assert len(lab.client.nthreads()) == 1
    assert_as_on_threads(found.scores, store, layers=layers)


def test_a_worker_that_joins_takes_a_share_of_the_layer(shared_lab, store, monkeypatch):
    shared_lab.kill(*shared_lab.workers[1:])
    lab, counting = shared_lab.staff(1), ExitStack()
    counts = []
    on_result(
        monkeypatch, 2, lambda: counts.append(counting.enter_context(lab.staff(2).counting_reads()))
    )
    options = {"layers": 0, "target": "label", "memory": "250kB"}
    with counting:
        found = aqstore.probe(store, scheduler=lab.client, device="cpu", **options)
    assert [rows > 0 for rows in counts[0]] == [True, True]
    assert_as_on_threads(found.scores, store, **options)


def test_each_loss_of_a_cluster_is_one_error_and_keeps_finished_layers(
    shared_lab, store, monkeypatch, said, caplog
):
    lab = shared_lab.staff(len(shared_lab.client.nthreads()) or 1)

    def fails(message, scheduler=lab.address):
        brief = dask.config.set({"distributed.comm.timeouts.connect": "1s"})
        with brief, pytest.raises(AqstoreError, match=message):
            aqstore.probe(store, scheduler=scheduler, device="cpu")

    on_result(monkeypatch, 3, lambda: lab.kill(*lab.workers))
    fails("has had no worker for 1 s. Start some")
    fails("has had no worker for 1 s. Start some")

    lab.staff(1, first_on_path=lab.bare)
    fails("does not have the same aqstore")
    lab.kill(*lab.workers)

    lab.staff(0).staff(1)
    on_result(monkeypatch, 2, lambda: lab.kill(lab.scheduler))
    monkeypatch.setattr(logging.getLogger("distributed"), "propagate", True)
    fails("Lost the scheduler")
    assert not [record for record in caplog.records if record.exc_info]

    found = aqstore.probe(store, device="cpu")
    assert "Resuming: 3 of 8 layers" in said()
    assert_as_on_threads(found.scores, store)


def test_an_address_with_no_scheduler_is_one_error(store):
    with socket.socket() as unused, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
        for address in (f"127.0.0.1:{port}", "127.0.0.1:port", "odd://127.0.0.1:1", ""):
            with pytest.raises(AqstoreError, match="No Dask scheduler answers"):
                aqstore.probe(store, scheduler=address)
