"""Several CPU ranks under the real launchers, into one store. The model is tiny and random."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import tiny_models as tiny

import aqstore

pytestmark = pytest.mark.usefixtures("small_segments")

ROWS = pd.DataFrame({"text": tiny.sentences(100)})
# Starting ranks is slow, so one launch runs several jobs. It notes who wrote which segment.
SCRIPT = """
import json, os, sys, aqstore
from aqstore.store import layout, segment_writer
layout.segment_rows, save, rank = lambda *_: 16, segment_writer.save_record, os.environ["RANK"]

def noting(folder, number, segment):
    save(folder, number, segment)
    with open("writes.txt", "a") as file:
        print(job["out"], rank, number, file=file)

segment_writer.save_record = noting
for job in json.load(open("jobs.json")):
    job["out"] = job["out"].format(rank=rank)
    try:
        rows = len(aqstore.extract(sys.argv[1], device="cpu", **job))
        print(f"{job['out']} {rows} rows")
    except aqstore.AqstoreError as error:
        print(error)
"""


def torchrun(count, port):
    return ["torch.distributed.run", f"--nproc-per-node={count}", f"--master-port={port}"]


def accelerate(count, port):
    launch = ["accelerate.commands.launch", "--multi_gpu", f"--num_processes={count}"]
    return [*launch, f"--main_process_port={port}"]


def launch(launcher, count, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [sys.executable, "-m", *launcher(count, port), *map(str, arguments)]
    run = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr
    return run


def run_jobs(launcher, count, model, *jobs):
    """What the ranks printed, and for each store the segments that each rank wrote."""
    Path("jobs.json").write_text(json.dumps([{"dataset": "rows.csv"} | job for job in jobs]))
    Path("jobs.py").write_text(SCRIPT)
    printed, shares = launch(launcher, count, "jobs.py", model).stdout, {}
    for store, rank, number in map(str.split, Path("writes.txt").read_text().splitlines()):
        shares.setdefault(store, [set() for _ in range(count)])[int(rank)].add(int(number))
    return printed, shares


def assert_holds(path, rows):
    aqstore.verify(path)
    store = aqstore.open(path)
    assert store.rows["text"].tolist() == rows["text"].tolist()
    assert tiny.worst_distance(store, tiny.model(), tiny.tokenizer()) < 1e-4


@pytest.fixture(autouse=True)
def rows_file(own_folder):
    ROWS.to_csv("rows.csv", index=False)


def test_three_ranks_under_torchrun(folder, writes):
    writes.fail_at = 2
    with pytest.raises(OSError, match="No space"):
        aqstore.extract(folder, "rows.csv", out="resumed")
    for out in ("old", "old-stream"):
        aqstore.extract(folder, ROWS[:3], out=out)
    with pytest.raises(OSError, match="No space"):  # a replacement by some other stream
        aqstore.extract(folder, ROWS[1:], out="old-stream", streaming=True, overwrite=True)
    printed, shares = run_jobs(
        torchrun,
        3,
        folder,
        {"out": "resumed"},
        {"out": "few", "limit": 3},
        {"out": "stream", "streaming": True},
        {"out": "few", "append": True},
        {"out": "old", "overwrite": True},
        {"out": "old-stream", "streaming": True, "overwrite": True},
        {"out": "apart-{rank}"},
        {"out": "alone-{rank}", "ranks": False, "limit": 3},
    )
    assert shares["resumed"] == [{2, 5}, {3, 6}, {4}]
    assert shares["stream"] == shares["old"] == [{0, 3, 6}, {1, 4}, {2, 5}]
    assert printed.count("few 3 rows") == printed.count("The ranks differ in --out") == 3
    for path in ("resumed", "stream", "old", "old-stream"):
        assert_holds(path, ROWS)
    assert_holds("few", ROWS)
    assert_holds("alone-2", ROWS[:3])


def test_two_ranks_under_accelerate_fail_together_and_one_resumes(folder, writes):
    ROWS.replace({"good": "good " * 3000}).to_csv("long.csv", index=False)
    lines = Path("long.csv").read_text().splitlines(keepends=True)
    Path("long.csv").write_text("".join([lines[0], *lines[1:97] * 6, *lines[97:]]))
    job = {"out": "s", "dataset": "long.csv", "streaming": True}
    printed, shares = run_jobs(accelerate, 2, folder, job)
    assert "In row 579" in printed
    assert "lost touch" in printed
    assert shares["s"] == [set(range(0, 36, 2)), set(range(1, 36, 2))]
    store = aqstore.extract(folder, **job, limit=578)
    assert writes.numbers == [36]
    assert_holds(store, pd.read_csv("long.csv")[:578])


def test_the_command_itself_is_launched(folder):
    options = ["--model", folder, "--dataset", "rows.csv", "--out", "s", "--device", "cpu"]
    run = launch(accelerate, 2, "-m", "aqstore", "extract", *options)
    assert run.stderr.count("Store: s") == 1
    assert_holds("s", ROWS)
