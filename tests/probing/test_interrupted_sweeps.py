import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from references import problem

import aqstore
from aqstore import AqstoreError
from aqstore.probing import sweep
from aqstore.probing.cells import Cell

X, Y, GROUPS = problem(0, 120, 10)
LAYERS = X + np.random.default_rng(0).normal(size=(5, *X.shape))

# Dies of the signal while it writes layer 2: after the predictions, and before the probe.
DYING = """
import os, signal, sys
from aqstore.cli import main
from aqstore.probing import sweep, writer

sweep.CPU_COUNT, calls, save = 1, [], writer.save_file

def save_or_die(*arguments):
    calls.append(1)
    if len(calls) == 6:
        os.kill(os.getpid(), int(sys.argv[2]))
    save(*arguments)

writer.save_file = save_or_die
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
main(["probe", sys.argv[1], "--out", "run"])
"""


@pytest.fixture
def store(store_of):
    return store_of(LAYERS, score=Y, label=Y > 0, group=GROUPS)


@pytest.fixture
def solved(monkeypatch):
    """The layers that have been computed."""
    layers, problem_of = [], Cell.problem
    monkeypatch.setattr(sweep, "CPU_COUNT", 1)
    monkeypatch.setattr(Cell, "problem", lambda c, n: layers.append(c.layer) or problem_of(c, n))
    return layers


@pytest.fixture
def interrupt(solved, monkeypatch):
    """Runs a probe until it reaches layer 3."""

    def run(store, **options):
        problem_of = Cell.problem

        def stop(cell, rows):
            if cell.layer == 3:
                raise KeyboardInterrupt
            return problem_of(cell, rows)

        with monkeypatch.context() as patch:
            patch.setattr(Cell, "problem", stop)
            with pytest.raises(KeyboardInterrupt):
                aqstore.probe(store, **options)
        solved.clear()

    return run


def files(folder):
    return {p.relative_to(folder): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}


@pytest.mark.skipif(sys.platform == "win32", reason="has no such signals")
@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
def test_a_killed_sweep_resumes_to_the_same_files(store, solved, said, name):
    command = [sys.executable, "-c", DYING, store.path, str(int(getattr(signal, name)))]
    died = subprocess.run(command, capture_output=True, text=True)
    assert died.returncode
    assert "Traceback" not in died.stderr
    with pytest.raises(AqstoreError, match="unfinished"):
        aqstore.open_results("run")
    aqstore.probe(store, out="run")
    assert solved == [2, 3, 4]
    assert "Resuming: 2 of 5 layers are finished" in said()
    aqstore.probe(store, out="unbroken")
    assert files("run") == files("unbroken")


def test_memory_and_device_may_change(store, interrupt, solved):
    interrupt(store, memory="1MB", device="cpu")
    aqstore.probe(store)
    assert solved == [3, 4]


@pytest.mark.parametrize(
    "options", [{"alphas": 3}, {"folds": 4}, {"where": "group!=0"}, {"select": "same-folds"}]
)
def test_other_settings_reuse_nothing(store, interrupt, solved, options):
    interrupt(store, out="run")
    with pytest.raises(AqstoreError, match="Choose another --out"):
        aqstore.probe(store, out="run", **options)
    interrupt(store)
    aqstore.probe(store, **options)
    assert solved == [0, 1, 2, 3, 4]


def test_a_changed_store_reuses_nothing(store, interrupt, solved):
    interrupt(store, out="run")
    interrupt(store)
    rows = store.rows
    shutil.rmtree(store.path)
    aqstore.from_arrays(LAYERS[::-1], rows, store.path, pool="last")
    with pytest.raises(AqstoreError, match="Choose another --out"):
        aqstore.probe(store.path, out="run")
    aqstore.probe(store.path)
    assert solved == [0, 1, 2, 3, 4]


def test_another_release_reuses_nothing(store, interrupt, solved, monkeypatch):
    interrupt(store)
    monkeypatch.setattr("aqstore.probing.writer.library_versions", lambda *_: {"aqstore": "99"})
    aqstore.probe(store)
    assert solved == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    "name",
    ["predictions/1/resid_last/1.parquet", "probes/0/*/1.safetensors", "_progress/0/*/1.json"],
)
def test_a_layer_whose_file_was_cut_short_is_done_again(store, interrupt, solved, name):
    interrupt(store, out="run")
    (path,) = Path("run").glob(name)
    path.write_bytes(path.read_bytes()[:-9])
    aqstore.probe(store, out="run")
    assert solved == [1, 3, 4]


def test_repeating_a_finished_run_never_spoils_it(store, interrupt):
    first = aqstore.probe(store, out="run")
    interrupt(store, out="run")
    assert aqstore.open_results("run").records == first.records


def test_two_runs_do_not_share_a_folder(store, monkeypatch):
    monkeypatch.setattr(sweep, "CPU_COUNT", 1)
    monkeypatch.setattr(Cell, "problem", lambda *_: aqstore.probe(store))
    with pytest.raises(AqstoreError, match="Another `aqstore probe` is writing"):
        aqstore.probe(store)
