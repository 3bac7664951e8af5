"""Whenever a command is killed, no store is wrong, and the same command finishes the work."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from interruptions import ROWS, assert_unfinished, forking, held, kill, same, steps

import aqstore
from aqstore.store.segment_writer import read_records

pytestmark = forking


def test_an_extraction_is_killed_at_50_moments(extract):
    unbroken, random = held(extract(out="unbroken")), np.random.default_rng(0)
    count, stored = steps(extract), set()
    for step in random.choice(count, 50, replace=False):
        shutil.rmtree("s")
        kill(extract, step, delay=random.uniform(0, 0.002))
        if Path("s/manifest.json").exists() and aqstore.info("s")["finished"]:
            assert same(held("s"), unbroken)
        else:
            assert_unfinished("s")
            stored.add(len(read_records(Path("s"))))
        assert same(held(extract()), unbroken)
    assert stored == {0, 1, 2, 3}  # the moments fell before, between and after the segments


@pytest.fixture
def commands(extract):
    return {
        "append": lambda: extract(ROWS[20:], append=True),
        "label": lambda: aqstore.label("s", ROWS.assign(tag=-ROWS["n"]), key="n"),
        "merge": lambda: aqstore.merge(["s", "other"], "s", overwrite=True),
        "overwrite": lambda: extract(ROWS[20:][["text"]], pool="mean", overwrite=True),
    }


@pytest.mark.parametrize("name", ["append", "label", "merge", "overwrite"])
def test_a_killed_change_leaves_the_old_store_or_the_new(extract, commands, name):
    def restore():
        shutil.rmtree("s", ignore_errors=True)
        shutil.copytree("old", "s")

    old, command = held(extract(ROWS[:20], out="old")), commands[name]
    if name == "merge":
        extract(ROWS[20:], out="other")
    restore()
    count, new, changed = steps(command), held("s"), []
    assert not same(old, new)
    for step in (np.arange(8) + np.random.default_rng(0).random(8)) * count // 8:
        restore()
        kill(command, step)
        changed.append(not same(found := held("s"), old))
        if not changed[-1]:
            found = held(command())
        assert same(found, new)
    assert changed == sorted(changed)
    assert set(changed) == {False, True}
