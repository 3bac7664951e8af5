"""A full disk is one clear error, and loses nothing.

A limit on the size of files gives the kernel's own EFBIG, in the middle of a write. Mounting a
small disk takes privileges on most systems, so ENOSPC is injected, at each file in turn.
"""

import errno
import itertools
import os
import shutil
from functools import partial
from pathlib import Path

import pytest
from click.testing import CliRunner
from interruptions import ROWS, assert_unfinished, forking, held, outcome, same

import aqstore
from aqstore import AqstoreError
from aqstore.cli import main


@forking
def test_files_that_may_not_grow(extract, model):
    def limited(size):
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        options = f"--model {model} --dataset rows.csv --out s --pool last --layers 0,3"
        result = CliRunner().invoke(main, f"extract {options} --device cpu")
        return result.exit_code, result.output.splitlines()[-1]

    ROWS.to_csv("rows.csv", index=False)
    unbroken = held(extract(out="unbroken"))
    shard, metadata = (
        Path("unbroken", n).stat().st_size for n in ("resid_last/c/1/0/0", "zarr.json")
    )
    for size in (100, shard - 100, metadata - 100):
        assert outcome(partial(limited, size)) == (
            1,
            "Error: There is no room to write s: File too large. Nothing is lost. "
            "Free some space, and run the same command again.",
        )
        assert_unfinished("s")
    assert len(list(Path("s/_records").iterdir())) == 3
    assert same(held(extract()), unbroken)


@pytest.fixture
def filling(monkeypatch):
    """Does some work with room for so many files, and says whether that was too little."""

    def fails(work, room):
        def sync(descriptor):
            if Path(f"/dev/fd/{descriptor}").is_file() and next(files) >= room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        files, said = itertools.count(), []
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", sync)
            try:
                work()
            except AqstoreError as error:
                said.append(str(error).partition(". ")[0])
        assert said in ([], ["There is no room to write s: No space left on device"])
        return bool(said)

    return fails


@forking
def test_the_disk_fills_at_each_file_of_an_extraction(extract, filling):
    run = partial(extract, ROWS[:20][["text"]], layers=3)
    unbroken, room = held(run(out="unbroken")), 0
    while filling(run, room):
        assert_unfinished("s")
        assert not list(Path().rglob("*.partial"))
        assert same(held(run()), unbroken)
        shutil.rmtree("s")
        room += 1
    assert room > aqstore.verify("s")


@forking
def test_a_change_that_fills_the_disk_leaves_the_old_store(extract, filling):
    extract(ROWS[:10])
    extract(ROWS[10:20], out="other")
    for change in (
        lambda: aqstore.merge(["s", "other"], "s", overwrite=True),
        lambda: extract(ROWS[20:], append=True),
        lambda: aqstore.label("s", ROWS.assign(tag="x"), key="n"),
        lambda: extract(ROWS[:5], overwrite=True),
    ):
        old, room = held("s"), 2
        while filling(change, room):
            assert same(held("s"), old)
            room *= 2
        assert room > 4
        assert not same(held("s"), old)
