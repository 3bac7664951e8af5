"""The torch solvers: on a GPU where there is one, and always on tensors as strict as a GPU's."""

import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from references import ALPHAS, assert_logistic, assert_nested_ridge, classes_of, problem, value
from torch.utils._pytree import tree_leaves

import aqstore
from aqstore.probing import devices, logistic, plans
from aqstore.probing.cuda import Gpu
from aqstore.probing.footprints import Effort

TORCH_ON_CPU = "cpu:0"
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
EVERY_DEVICE = [TORCH_ON_CPU, pytest.param("cuda", marks=needs_gpu)]


class Elsewhere(torch.Tensor):
    """Refuses to meet the host's arrays, and to be read by any way but `cpu`, which it counts."""

    trips = 0
    READS = ("numpy", "__array__", "item", "tolist", "__bool__", "__float__", "__index__")

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function.__name__ in cls.READS:
            raise AssertionError(f"{function.__name__} read a device's tensor")
        for given in tree_leaves([args, kwargs]):
            if isinstance(given, np.ndarray) or type(given) is torch.Tensor:
                raise AssertionError(f"{function.__name__} mixed the host with the device")
        result = super().__torch_function__(function, types, args, kwargs)
        if function.__name__ == "cpu":
            Elsewhere.trips += 1
            return result.as_subclass(torch.Tensor).clone()
        return result


@pytest.fixture(autouse=True)
def strict_tensors(monkeypatch):
    put = Gpu.put

    def copy_elsewhere(gpu, array):
        tensor = put(gpu, array)
        return tensor if tensor.is_cuda else tensor.clone().as_subclass(Elsewhere)

    monkeypatch.setattr(Gpu, "put", copy_elsewhere)
    devices.open_device.cache_clear()
    yield
    devices.open_device.cache_clear()


@pytest.mark.parametrize(
    "slip",
    [np.asarray, np.sqrt, bool, lambda t: t * np.ones(1), lambda t: t + torch.ones(1)],
)
def test_the_strict_tensors_catch_what_a_gpu_would(slip):
    with pytest.raises(AssertionError, match="device"):
        slip(devices.open_device(TORCH_ON_CPU).zeros(1))


@pytest.mark.parametrize("device", EVERY_DEVICE)
@pytest.mark.parametrize(
    ("rows", "width", "rank"), [(200, 20, 0), (60, 150, 0), (100, 101, 0), (200, 20, 8)]
)
def test_each_solver_matches_scikit_learn(store_of, monkeypatch, device, rows, width, rank):
    for ladder in ("RIDGE", "LOGISTIC", "LOGISTIC_OF_FEW_ROWS"):
        monkeypatch.setattr(plans, ladder, [Effort(12, rank)])
    monkeypatch.setattr("aqstore.probing.systems.SLAB", 64)
    x, y, groups = problem(0, rows, width)
    three, two = classes_of(y, 3), y > 0
    store = store_of(x, a=y, b=three, c=two, d=y**2, group=groups)
    results = aqstore.probe(store, target="a,b,c,d", alphas=ALPHAS, device=device)
    assert_nested_ridge(results, x, y, "a")
    assert_logistic(results, x, three, "b")
    assert_logistic(results, x, two, "c")


@pytest.mark.parametrize("device", EVERY_DEVICE)
@pytest.mark.parametrize(
    "options", [{"memory": "1MB"}, {"test": "part=0"}, {"folds": "loo", "where": "part=0"}]
)
def test_streams_test_sets_and_many_folds_score_as_numpy_does(store_of, device, options):
    x, y, groups = problem(1, 2000, 40)
    x[:, 7] *= 1e25
    store = store_of(x, score=y, label=y > 0, group=groups % 12, part=np.arange(2000) % 7)
    expected, found = (aqstore.probe(store, device=d, out=d, **options) for d in ("cpu", device))
    for task, tolerance in {"regress": 1e-7, "classify": 5e-3}.items():
        mine = expected.scores["task"] == task
        pair = found.scores[mine], expected.scores[mine]
        pd.testing.assert_frame_equal(*pair, atol=tolerance, rtol=0)


def test_the_host_waits_for_the_device_only_a_few_times_a_step(store_of, monkeypatch):
    steps, objective = [], logistic._objective
    monkeypatch.setattr(logistic, "_objective", lambda *a: steps.append(1) or objective(*a))
    monkeypatch.setattr("aqstore.probing.sweep.CPU_COUNT", 1)
    x, y, groups = problem(0, 100, 300)
    store = store_of(x, score=y, label=classes_of(y, 4), group=groups)
    devices.open_device(TORCH_ON_CPU)
    for target in ("score", "label"):
        monkeypatch.setattr(Elsewhere, "trips", 0)
        aqstore.probe(store, target=target, device=TORCH_ON_CPU)
        # Ridge has 16 training sets, which hold out 25 folds between them. Logistic has 6.
        assert 0 < Elsewhere.trips <= (len(steps) + 6 if steps else 2 * 16 + 25) + 2


@pytest.mark.parametrize("device", EVERY_DEVICE)
def test_a_penalty_too_small_to_factorise_costs_no_score(store_of, device):
    x, y, groups = problem(0, 200, 40)
    x[:, 20:] = x[:, :20]
    store, options = store_of(x, score=y, group=groups), {"alphas": [1e-14, 1]}
    expected, found = (aqstore.probe(store, device=d, out=d, **options) for d in ("cpu", device))
    assert value(found, "r2") == pytest.approx(value(expected, "r2"), abs=0.02)


@pytest.mark.parametrize(
    ("name", "message"),
    [("cuda:99", "cannot compute on 'cuda:99'.*--device cpu"), ("gpu", "cpu, cuda or cuda:N")],
)
def test_a_device_that_cannot_compute_is_refused(store_of, name, message):
    x, y, _ = problem(0, 60, 8)
    with pytest.raises(aqstore.AqstoreError, match=message):
        aqstore.probe(store_of(x, score=y), device=name)


def test_a_gpu_is_chosen_only_if_torch_can_use_it(monkeypatch, said):
    monkeypatch.setattr(devices, "_driver_sees_a_gpu", lambda: True)
    usable = torch.cuda.is_available()
    assert devices.choose_device(None) == ("cuda" if usable else "cpu")
    assert ("Probing on the CPU. Torch cannot" in said()) != usable


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), RuntimeError("CUBLAS_STATUS_ALLOC_FAILED")]
)
def test_a_run_keeps_its_digits_and_explains_a_full_gpu(store_of, monkeypatch, request, error):
    products, seen = torch.backends.cuda.matmul, []
    request.addfinalizer(partial(setattr, products, "fp32_precision", products.fp32_precision))
    products.fp32_precision = "tf32"

    def overflow(*_):
        seen.append((products.fp32_precision, torch.is_autocast_enabled("cpu")))
        raise error

    monkeypatch.setattr(Gpu, "add_gram", overflow)
    monkeypatch.setattr("aqstore.probing.sweep.CPU_COUNT", 1)
    x, y, _ = problem(0, 60, 8)
    with torch.autocast("cpu"), pytest.raises(aqstore.AqstoreError, match="ran out of memory"):
        aqstore.probe(store_of(x, score=y), device=TORCH_ON_CPU)
    assert (set(seen), products.fp32_precision) == ({("ieee", False)}, "tf32")


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_probing_imports_neither_torch_nor_distributed(store_of):
    x, y, _ = problem(0, 60, 8)
    script = "import sys, aqstore; aqstore.probe(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", script, store_of(x, score=y, label=y > 0).path]
    modules = subprocess.run(command, capture_output=True, check=True, text=True).stdout.split()
    assert {"aqstore.probing.logistic", "torch", "distributed"} & set(modules) == {
        "aqstore.probing.logistic"
    }


@needs_gpu
@pytest.mark.parametrize(("rows", "width"), [(100_000, 1024), (2000, 8192)])
def test_a_gpu_stays_within_its_free_memory(store_of, monkeypatch, rows, width):
    from aqstore.probing.cuda import RESERVE

    monkeypatch.setattr(Gpu, "free_memory", lambda gpu: 300 * 10**6)
    x = np.random.default_rng(0).standard_normal((rows, width), np.float32)
    store = store_of(x, score=x[:, 0], label=x[:, 1] > x[:, 2])
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    assert aqstore.probe(store).scores["value"].notna().all()
    assert 0 < torch.cuda.max_memory_allocated() - before <= 300 * 10**6 + RESERVE
