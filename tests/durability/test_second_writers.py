"""While one process extracts, another may not write to its store."""

import multiprocessing
import pkgutil
from functools import partial

import pytest
from interruptions import ROWS, forking, held, same, started

import aqstore
from aqstore import AqstoreError

pytestmark = forking

READING, LOADING = "aqstore.extraction.plan.load_prompts", "aqstore.models.loading.load"
WRITING = "aqstore.store.segment_writer.save_record"


@pytest.mark.parametrize(
    ("stage", "option"),
    [
        (READING, None),
        (LOADING, None),
        (WRITING, None),
        (LOADING, "overwrite"),
        (WRITING, "append"),
    ],
)
def test_a_second_writer_is_refused(extract, monkeypatch, stage, option):
    def first():
        def pausing(*arguments, **options):
            paused.set()
            assert resume.wait(120)
            return call(*arguments, **options)

        call = pkgutil.resolve_name(stage)
        monkeypatch.setattr(stage, pausing)
        return len(extract(**{option: True} if option else {}))

    unbroken = held(extract(out="unbroken"))
    paused, resume = (multiprocessing.get_context("fork").Event() for _ in range(2))
    others = [partial(extract, ROWS[:3]), partial(extract, ROWS[:3], overwrite=True)]
    if option:
        old = held(extract(ROWS[:10]))
        others.append(partial(aqstore.label, "s", ROWS.assign(tag=1)))
    with started(first) as (_, pipe):
        assert paused.wait(120)
        for other in others:
            with pytest.raises(AqstoreError, match="Another process is writing s"):
                other()
        assert not option or same(held("s"), old)
        resume.set()
        assert pipe.poll(120)
        assert pipe.recv() == len(ROWS)
    assert same(held("s"), unbroken)
