"""Any order of commands, some of them killed, leaves the stores that tables in memory predict."""

import itertools
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import tiny_models as tiny
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from interruptions import assert_unfinished, forking, held, kill

import aqstore
from aqstore import AqstoreError

pytestmark = forking

NAMES = st.sampled_from(["a", "b"])
SIZES = st.sampled_from([3, 16, 21])  # a segment has 16 rows
KILLS = st.none() | st.sampled_from(range(4, 200, 7))  # the step; a late one falls after the end


@dataclass
class Command:
    kind: str
    name: str
    run: Callable[[], object]
    result: Callable[[], pd.DataFrame]  # the store's rows afterwards


class Stores(RuleBasedStateMachine):
    def __init__(self, extract, vectors, seen):
        super().__init__()
        self.extract, self.vectors, self.seen = extract, vectors, seen
        self.root, self.numbers = Path(tempfile.mkdtemp(dir=".")), itertools.count()
        self.tables, self.killed = {}, {}  # by store: its rows, and the command to repeat

    def fresh(self, size):
        numbers = [next(self.numbers) for _ in range(size)]
        texts = [f"the w{n // 70} was w{n % 70}" for n in numbers]
        return pd.DataFrame({"text": texts, "n": numbers, "score": 0.0})

    def holds(self, name, rows):
        found, values = held(self.root / name)
        if not found.equals(rows):
            return False
        assert tiny.distance(values, np.array([*map(self.vectors, rows["text"])])) < 1e-4
        return True

    def finished(self, name):
        try:
            return aqstore.info(self.root / name)["finished"]
        except AqstoreError:
            return False

    def perform(self, command, step=None):
        name, new = command.name, command.result()
        if step is None:
            command.run()
        else:
            kill(command.run, step)
        done = step is None or (self.finished(name) and self.holds(name, new))
        self.seen.add((command.kind, done))
        if done:
            self.tables[name] = new
            self.killed.pop(name, None)
        else:
            self.killed[name] = command

    def amendable(self, name):
        """An append that was killed must be repeated before another, or a label."""
        return name in self.tables and not (self.root / name / ".staging/manifest.json").exists()

    @initialize(size=SIZES, step=KILLS)
    def start(self, size, step):
        self.write("a", size, None)
        self.write("b", size, step)

    @rule(name=NAMES, size=SIZES, step=KILLS)
    def write(self, name, size, step):
        rows, out = self.fresh(size), self.root / name
        run = partial(self.extract, rows, out=out, layers=3, overwrite=True)
        self.perform(Command("write", name, run, lambda: rows), step)

    @rule(name=NAMES, size=SIZES, step=KILLS)
    def append(self, name, size, step):
        def result():
            return pd.concat([self.tables[name], rows], ignore_index=True)

        rows, out = self.fresh(size), self.root / name
        if self.amendable(name):
            run = partial(self.extract, rows, out=out, layers=3, append=True)
            self.perform(Command("append", name, run, result), step)

    @rule(name=NAMES, column=st.sampled_from(["score", "new"]), every=st.integers(1, 3), step=KILLS)
    def label(self, name, column, every, step):
        def result():
            rows = self.tables[name]
            return rows.assign(
                **{column: np.where(rows["n"].isin(keys), value, rows.get(column, np.nan))}
            )

        if self.amendable(name):
            keys, value = self.tables[name]["n"][::every], next(self.numbers) + 0.5
            file = pd.DataFrame({"n": keys, column: value})[::-1]
            run = partial(aqstore.label, self.root / name, file, key="n")
            self.perform(Command("label", name, run, result), step and step // 4)

    @rule(name=NAMES, way=st.sampled_from(["push", "pull"]), step=KILLS)
    def copy(self, name, way, step):
        source = {"a": "b", "b": "a"}[name]
        run = partial(getattr(aqstore, way), self.root / source, self.root / name, overwrite=True)
        if source in self.tables:
            self.perform(Command("copy", name, run, lambda: self.tables[source]), step)

    @precondition(lambda self: self.killed)
    @rule(step=KILLS)
    def resume(self, step):
        command = self.killed[min(self.killed)]
        self.seen.add(("resume", True))
        self.perform(command, step)

    @invariant()
    def stores_are_as_predicted(self):
        for name in "ab":
            if name in self.tables:
                assert self.holds(name, self.tables[name])
            else:
                assert_unfinished(self.root / name)


def test_write_kill_resume_append_label_and_copy(extract):
    model, tokenizer, seen = tiny.model(), tiny.tokenizer(), set()
    vectors = cache(lambda text: tiny.hidden_states(model, tokenizer.encode(text))[3, -1])
    budget = settings(max_examples=8, stateful_step_count=16, phases=[Phase.generate])
    run_state_machine_as_test(lambda: Stores(extract, vectors, seen), settings=budget)
    kinds = ["write", "append", "label", "copy"]
    assert seen == {("resume", True), *itertools.product(kinds, [False, True])}
