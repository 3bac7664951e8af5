"""--memory: the solvers that need little of it, and what a run really takes."""

import subprocess
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from references import ALPHAS, assert_logistic, assert_nested_ridge, classes_of, problem

import aqstore
from aqstore.probing import matrix_free, mlp, plans, sweep
from aqstore.probing.cluster_sweep import cluster_planner
from aqstore.probing.footprints import Effort, Shape
from aqstore.probing.plans import Machine, plan
from aqstore.probing.workers import blas_threads
from aqstore.store.shards import Tile

GB = 10**9


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    """Its own memory would hold what --memory cannot."""
    monkeypatch.setattr("aqstore.probing.devices._driver_sees_a_gpu", lambda: False)


@pytest.fixture
def rows_read(monkeypatch):
    counts, read = [], Tile.read
    monkeypatch.setattr(Tile, "read", lambda tile: counts.append(len(tile)) or read(tile))
    return counts


@pytest.fixture
def sketched(monkeypatch):
    for ladder in ("RIDGE", "LOGISTIC", "LOGISTIC_OF_FEW_ROWS"):
        monkeypatch.setattr(plans, ladder, [Effort(team=5, rank=10)])


# Training sets have far more rows than features, about as many, and far fewer.
@pytest.mark.parametrize(("rows", "width"), [(200, 20), (100, 65), (60, 150)])
def test_solvers_without_moments_match_scikit_learn(store_of, sketched, rows, width):
    x, y, groups = problem(0, rows, width)
    other, labels = 1e3 + x[:, 3] ** 2, classes_of(y, 3)
    store = store_of(x, a=y, b=labels, c=other, group=groups)
    results = aqstore.probe(store, target="a,b,c", alphas=ALPHAS)
    assert_nested_ridge(results, x, y, "a")
    assert_logistic(results, x, labels, "b")
    assert results.probe(0, "c")["intercept"] == pytest.approx(other.mean())


@pytest.mark.parametrize("options", [{}, {"select": "same-folds"}, {"folds": "loo"}])
def test_a_budget_too_small_for_moments_changes_no_ridge_score(store_of, said, options):
    x, y, groups = problem(1, 400, 300)
    store = store_of(x, score=y, group=groups % 6)
    expected = aqstore.probe(store, alphas=ALPHAS, out="exact", **options)
    assert "do not fit" not in said()
    found = aqstore.probe(store, alphas=ALPHAS, memory="2MB", out="small", **options)
    assert "The moments of 300 features do not fit" in said()
    pd.testing.assert_frame_equal(found.scores, expected.scores, atol=1e-7, rtol=0)


def test_ridge_that_ran_out_of_passes_is_no_score(store_of, sketched, monkeypatch):
    monkeypatch.setattr(matrix_free, "MOST_PASSES", 12)  # enough for the larger penalty alone
    x, y, groups = problem(0, 100, 65)
    store = store_of(x, score=y, group=groups)
    assert aqstore.probe(store, alphas=[1e4]).scores["value"].notna().all()
    scores = aqstore.probe(store, alphas=[0.01, 1e4]).scores
    assert scores[["value", "cv_value", "alpha"]].isna().all(axis=None)
    assert set(scores["reason"]) == {"the fit did not converge"}


def test_a_layer_that_never_varies_needs_no_sketch(store_of, sketched):
    _, y, groups = problem(0, 60, 8)
    store = store_of(np.full((60, 8), 0.3), score=y, label=y > 0, group=groups)
    scores = aqstore.probe(store).scores
    np.testing.assert_allclose(scores["value"], scores["chance"].astype(float), atol=1e-6)


def test_ridge_reads_twice_however_many_targets(store_of, rows_read):
    x, y, groups = problem(0, 8000, 128)
    aqstore.probe(store_of(x, a=y, b=y**2, c=-y, group=groups), target="a,b,c", memory="2MB")
    assert 1.5 * 8000 < sum(rows_read) < 2.01 * 8000


@pytest.mark.parametrize("cores", [1, 4])
@pytest.mark.parametrize(
    ("rows", "width", "classes", "megabytes", "options"),
    [
        (40_000, 128, 0, 8, {}),  # moments
        (40_000, 128, 2, 8, {}),
        (4000, 32, 30, 20, {}),  # many outputs
        (300, 4096, 0, 20, {}),  # the dual
        (200, 2048, 20, 60, {}),  # searches that take turns
        (3000, 512, 0, 8, {}),  # sketches
        (3000, 1024, 3, 12, {}),
        (600, 1024, 6, 14, {"c": "0.01,0.1,1"}),
        (3000, 1024, 20, 24, {"probe": "means"}),
        (3000, 1024, 3, 22, {"probe": "mlp"}),
        (40_000, 128, 0, 12, {"probe": "mlp", "controls": False}),
    ],
)
def test_allocations_stay_within_the_budget(
    store_of, monkeypatch, cores, rows, width, classes, megabytes, options
):
    monkeypatch.setattr(mlp, "MOST_STEPS", 10)
    monkeypatch.setattr(plans, "ROW_ALLOWANCE", 0)
    monkeypatch.setattr(sweep, "CPU_COUNT", cores)
    monkeypatch.setattr(sweep, "blas_threads", lambda _: blas_threads(1))
    monkeypatch.setattr(matrix_free, "TOLERANCE", 1e-2)
    x = np.random.default_rng(0).standard_normal((rows, width), np.float32)
    store = store_of(x, label=(np.arange(rows) % classes).astype(str) if classes else x[:, 0])
    probe = aqstore.probe  # imported now, and not while it is measured
    tracemalloc.start()
    scores = probe(store, memory=f"{megabytes}MB", **options).scores
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scores["value"].notna().all()
    assert peak < 1e6 * megabytes


PEAK = """
import pathlib, re
import aqstore.probing.job, sklearn.feature_extraction.text, sklearn.linear_model

def peak():
    status = pathlib.Path("/proc/self/status").read_text()
    return 1024 * int(re.search("VmHWM:(.*)kB", status)[1])

before = peak()
aqstore.probe("s.zarr", memory="20MB", test="part=1", device="cpu")
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_process_holds_neither_the_layer_nor_the_texts(monkeypatch):
    """Each is 200 MB."""
    monkeypatch.setattr("aqstore.store.importing.SEGMENT_BYTES", 2**22)
    x = np.random.default_rng(0).random((1, 100_000, 500), np.float32)
    texts = pd.Series(range(100_000)).astype(str) + " word" * 400
    rows = pd.DataFrame({"text": texts, "score": x[0, :, 0], "part": np.arange(100_000) // 50_000})
    aqstore.from_arrays(x, rows, "s.zarr")
    run = subprocess.run([sys.executable, "-c", PEAK], capture_output=True, check=True)
    assert int(run.stdout) < 150e6


def shape(rows, width, classes=5):
    return Shape(rows, width, 5, solutions=12, classes=classes, outputs=6, predictions=6 * rows)


@pytest.mark.parametrize("width", [4096, 8192, 14_336])
@pytest.mark.parametrize("rows", [2000, 20_000, 1_000_000])
@pytest.mark.parametrize("memory", [GB // 4, 4 * GB])
def test_wide_layers_are_planned_within_the_budget(rows, width, memory):
    cell = shape(rows, width)
    found = plan(cell, 33, Machine(16, memory))
    for need in (cell.ridge(found.method), cell.logistic(found.method)):
        total = found.at_once * (need.host + need.device + found.method.kept)
        assert total <= memory + plans.ROW_ALLOWANCE
    if memory > GB:
        assert bool(found.method.ridge.rank) == (rows > 2000 and width > 8192)


def test_a_gpu_has_a_budget_of_its_own():
    cell = shape(100_000, 8192)
    large, small = (plan(cell, 1, Machine(4, GB, "cuda", gb * GB)).method for gb in (60, 2))
    assert (large.ridge.rank, large.kept) == (0, cell.layer)
    assert small.ridge.rank
    assert 0 < small.kept < 2 * GB - cell.ridge(small).device + 1
    with pytest.raises(aqstore.AqstoreError, match=r"on the GPU, which has 1.00MB.*--device cpu"):
        plan(cell, 1, Machine(4, GB, "cuda", 10**6))


def test_workers_on_one_gpu_share_its_memory():
    def kept(*cards):
        workers = [Machine(1, GB, "cuda", 4 * GB, card=card) for card in cards]
        cluster = SimpleNamespace(address="stand-in", machines=lambda *_: workers)
        choose = cluster_planner(cluster, None, Machine(4, GB))
        return choose(shape(2_000_000, 1024, classes=0), 33).plan.method.kept

    assert kept("a", "b") - kept("a", "a") == pytest.approx(2 * GB)


def test_a_budget_that_nothing_fits_says_what_would(store_of):
    x, y, _ = problem(0, 60, 2000)
    with pytest.raises(aqstore.AqstoreError, match=r"needs [\d.]+MB, and --memory allows 100kB"):
        aqstore.probe(store_of(x, score=y), memory="100kB")
