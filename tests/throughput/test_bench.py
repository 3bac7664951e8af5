import json
from pathlib import Path

import joblib
import numpy as np
import pytest
import tiny_models as tiny
import torch
from click.testing import CliRunner

import aqstore
from aqstore.cli import main
from aqstore.throughput import job, meters, plain, stages

TEXTS = tiny.sentences(40)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(meters, "PAUSE", 0)
    monkeypatch.setattr(stages, "ROWS", 100)
    with joblib.parallel_config("sequential"):
        yield


def bench(family="llama", texts=TEXTS, **options):
    return aqstore.bench(tiny.saved("model", family), texts, repeats=1, **options)


def by_name(found):
    return {stage["stage"]: stage for stage in found["stages"]}


@pytest.mark.parametrize("family", ["llama", "bert", "t5"])
def test_both_ways_do_the_same_work(family):
    found = bench(family)
    timed, ids = by_name(found), tiny.tokenizer()(TEXTS)["input_ids"]
    assert list(timed) == ["extract", "write", "read", "probe"]
    assert timed["extract"]["difference"] < 1e-4
    assert timed["read"]["difference"] == 0
    assert timed["probe"]["difference"] < 1e-3
    prefixes = {tuple(row[: n + 1]) for row in ids for n in range(len(row))}
    assert found["tokens"] == sum(map(len, ids))
    assert found["distinct_tokens"] == (len(prefixes) if family == "llama" else found["tokens"])
    loop = timed["extract"]["plain"]
    assert loop["tokens_per_second"] * loop["seconds"] == pytest.approx(found["tokens"])
    assert [path.name for path in Path().iterdir()] == ["model"]


def test_a_loop_that_differs_shows(monkeypatch):
    loop = plain.loop
    monkeypatch.setattr(plain, "loop", lambda *args: 2 * loop(*args))
    assert by_name(bench())["extract"]["difference"] == pytest.approx(0.5, abs=1e-3)


def test_a_slow_machine_gets_fewer_rows_unless_there_is_a_limit(monkeypatch):
    monkeypatch.setattr(job, "SECONDS", 1e-9)
    assert bench()["rows"] == job.FEWEST_ROWS
    assert bench(limit=25)["rows"] == 25


def test_the_command_times_a_streamed_model_alone(monkeypatch):
    monkeypatch.setattr(
        "aqstore.models.loading.place",
        lambda _, *args: aqstore.models.placement._streamed(*args),
    )
    Path("prompts.txt").write_text("\n".join(TEXTS))
    flags = ["bench", "--model", tiny.saved("model"), "--dataset", "prompts.txt", "--repeats", "1"]
    found = json.loads(CliRunner().invoke(main, [*flags, "--json"]).stdout)
    assert found["placement"].startswith("streamed")
    assert by_name(found)["extract"]["plain"] is None
    printed = CliRunner().invoke(main, flags).stdout
    assert "needs the whole model" in printed
    assert "tokens/s" in printed


def test_a_peak_is_of_memory_that_was_freed_again():
    def peak(size):
        return meters.peak_bytes(lambda: np.ones(size, np.uint8).sum(), torch.device("cpu"))["host"]

    assert peak(400 * 10**6) - peak(1) > 300e6


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"texts": [[{"role": "user", "content": "good"}]] * 10}, "conversations"),
        ({"limit": 0}, "--limit is 0"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(aqstore.AqstoreError, match=cause):
        bench(**options)
