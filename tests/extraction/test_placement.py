"""Which placement Llama-3-8B's shape gets on which hardware. The hardware is only described."""

from itertools import product

import pytest
import tiny_models as tiny
import torch
from random_llama import LLAMA_3_8B
from transformers import GPT2Config, LlamaConfig

import aqstore
from aqstore import AqstoreError, memory
from aqstore.models import devices, loading
from aqstore.models.checkpoint import Checkpoint
from aqstore.models.placement import Room

GB = 10**9
CONFIG = LlamaConfig(**LLAMA_3_8B, dtype="bfloat16")
GPUS = [torch.device("cuda", index) for index in range(3)]


def placed(device, dtype, free, cap=None, others=(), depth=32, longest=512):
    room = Room(device, dtype, lambda _: free, cap, others)
    return loading.choose_placement(Checkpoint("8B", CONFIG, None, "8B"), depth, longest, room)


@pytest.mark.parametrize(
    ("device", "dtype", "free", "cap", "others", "kind"),
    [
        (GPUS[0], torch.bfloat16, 72 * GB, None, GPUS[1:], "resident"),
        (GPUS[0], torch.bfloat16, 72 * GB, 8 * GB, [], "streamed"),
        (GPUS[0], torch.bfloat16, 15 * GB, None, [], "streamed"),
        (GPUS[0], torch.bfloat16, 15 * GB, None, GPUS[1:], "spread"),
        (GPUS[0], torch.float32, 14 * GB, None, GPUS[1:2], "streamed"),
        (devices.CPU, torch.float32, 100 * GB, None, [], "resident"),
        (devices.CPU, torch.float32, 100 * GB, 35 * GB, [], "streamed"),
        (devices.CPU, torch.float32, 12 * GB, None, [], "streamed"),
        (devices.CPU, torch.float32, 12 * GB, 2 * GB, [], "streamed"),
    ],
)
def test_the_placement_fits_the_memory(device, dtype, free, cap, others, kind):
    placement = placed(device, dtype, free, cap, others)
    assert placement.kind == kind
    assert placement.peak <= min(free, cap or free)


def test_spreading_keeps_blocks_whole_and_in_order_with_room_to_work():
    placement = placed(GPUS[0], torch.bfloat16, 15 * GB, others=GPUS[1:])
    gpus = [placement.device_map[f"layers.{block}"] for block in range(32)]
    assert gpus == sorted(gpus)
    assert max(map(gpus.count, gpus)) * 436_224_000 + placement.work <= 15 * GB


@pytest.mark.parametrize(("second", "kind"), [(73 * GB, "resident"), (9 * GB, "streamed")])
def test_a_busy_first_gpu_is_left_for_a_free_one(second, kind):
    room = Room(
        GPUS[0], torch.bfloat16, lambda at: GB if at == GPUS[0] else second, others=GPUS[1:2]
    )
    placement = loading.choose_placement(Checkpoint("8B", CONFIG, None, "8B"), 32, 512, room)
    assert (placement.kind, placement.devices) == (kind, GPUS[1:2])


def test_blocks_that_are_not_needed_take_no_room():
    assert placed(GPUS[0], torch.bfloat16, 15 * GB, depth=12).kind == "resident"


def test_a_cap_below_one_block_says_what_is_needed():
    with pytest.raises(AqstoreError, match=r"needs 1\.\d+GB .* allows 500MB"):
        placed(devices.CPU, torch.float32, 12 * GB, cap=GB // 2)


@pytest.mark.parametrize(("capability", "dtype"), [((7, 5), "float32"), ((8, 6), "bfloat16")])
def test_a_card_without_bfloat16_does_not_get_float16(capability, dtype, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert devices.choose_dtype(None, CONFIG, GPUS[0]) == getattr(torch, dtype)


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("0::/slurm/job_7/step_0", "slurm/job_7/memory.max"),
        ("4:memory:/docker/abc", "memory/memory.limit_in_bytes"),
    ],
)
def test_a_jobs_own_limit_counts_and_not_the_machines(line, file, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "own")
    (tmp_path / "own").write_text(f"{line}\n")
    (tmp_path / "memory.max").write_text("max\n")
    assert memory.free_on_host() > 0
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("1000\n")
    assert memory.free_on_host() < 1000


def test_a_dry_run_needs_no_weights_and_writes_nothing(tmp_path):
    CONFIG.save_pretrained("8B")
    tiny.tokenizer().save_pretrained("8B")
    options = {"site": "resid,neurons", "pool": "last", "memory": "8GB", "device": "cpu"}
    found = aqstore.dry_run("8B", ["the work was good", "the work was bad"], **options)
    assert found["placement"].startswith("streamed")
    assert (found["rows"], found["tokens"], found["tokens_to_compute"]) == (2, 10, 6)
    assert found["disk_bytes"] == 2 * 4 * (33 * 4096 + 32 * 14336)
    assert found["flops"] == pytest.approx(6 * 2 * 6.98e9, rel=1e-3)
    assert 872e6 < found["weight_bytes"] < found["memory_bytes"] <= 8 * GB
    assert [path.name for path in tmp_path.iterdir()] == ["8B"]


@pytest.mark.parametrize("family", ["llama", "gpt2", "t5"])
def test_a_dry_run_foretells_the_arrays(family):
    options = {"site": "resid,attn,mlp,heads,neurons,final", "pool": "last,tokens"}
    arguments = tiny.saved("model", family), tiny.sentences(20)
    store = aqstore.extract(*arguments, **options)
    assert aqstore.dry_run(*arguments, **options)["arrays"] == aqstore.info(store)["arrays"]


def test_spare_memory_goes_to_computing_a_long_shared_prefix_seldom():
    GPT2Config().save_pretrained("gpt2")
    tiny.tokenizer().save_pretrained("gpt2")
    endings = product(["good", "bad"], repeat=7)
    texts = ["the work " * 250 + " ".join(ending) + " was" * 13 for ending in endings]
    found = aqstore.dry_run("gpt2", texts, device="cpu", memory="4GB")
    assert found["tokens"] > 128 * 520
    assert found["tokens_to_compute"] < 4 * 500 + 128 * 16
