"""Streams of unknown length, and appending, with a tiny random model."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny_models as tiny

import aqstore
from aqstore import AqstoreError

pytestmark = pytest.mark.usefixtures("small_segments")

ROWS = pd.DataFrame({"text": tiny.sentences(70), "label": np.arange(70) % 2})


def save_shards(rows):
    for number, first in enumerate(range(0, len(rows), 6)):  # over ten, to test their order
        lines = map(json.dumps, rows[first : first + 6].to_dict("records"))
        Path(f"part-{number}.jsonl").write_text("\n".join(lines))


@pytest.fixture
def extract(folder):
    save_shards(ROWS)

    def run(**options):
        given = {"model": folder, "dataset": "part-*.jsonl", "streaming": True, "out": "s.zarr"}
        return aqstore.extract(**given | options)

    return run


def assert_holds(store, rows):
    aqstore.verify(store)
    assert store.rows.to_dict("list") == rows.to_dict("list")
    assert tiny.worst_distance(store, tiny.model(), tiny.tokenizer()) < 1e-4


def interrupt(extract, writes, at, **options):
    writes.fail_at = at
    with pytest.raises(OSError, match="No space"):
        extract(**options)
    writes.fail_at = None


@pytest.mark.parametrize("limit", [None, 1, 32, 33, 1000])
@pytest.mark.parametrize("streaming", [True, False])
def test_a_glob_is_read_in_order_up_to_the_limit(extract, streaming, limit):
    assert_holds(extract(streaming=streaming, limit=limit), ROWS[:limit])


def test_a_stream_resumes_and_then_has_nothing_to_do(extract, writes):
    interrupt(extract, writes, 2)
    assert aqstore.info("s.zarr")["rows"] is None
    assert_holds(extract(), ROWS)
    assert_holds(extract(), ROWS)
    assert writes.numbers == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("limit", [48, 60])
def test_an_unfinished_stream_may_end_anywhere_beyond_what_is_stored(extract, writes, limit):
    interrupt(extract, writes, 3)
    for shorter in (5, 32, 47):
        with pytest.raises(AqstoreError, match="--limit of 48 or more"):
            extract(limit=shorter)
    assert_holds(extract(limit=limit), ROWS[:limit])
    assert writes.numbers == list(range(-(-limit // 16)))


@pytest.mark.parametrize("limit", [20, 32, 48, 60])
def test_a_finished_stream_keeps_its_length(extract, limit):
    extract(limit=40)
    with pytest.raises(AqstoreError, match="finished with 40 rows"):
        extract(limit=limit)
    assert_holds(aqstore.open("s.zarr"), ROWS[:40])


@pytest.mark.parametrize("column", ["text", "label"])
def test_another_stream_is_refused_before_it_fills_a_gap(extract, writes, column):
    interrupt(extract, writes, 3)
    Path("s.zarr/_records/0.json").unlink()
    save_shards(ROWS.assign(**{column: ROWS[column][::-1].tolist()}))
    with pytest.raises(AqstoreError, match="another stream: rows 17 to 32"):
        extract()
    save_shards(ROWS)
    assert_holds(extract(), ROWS)


def test_a_stream_stopped_by_a_long_prompt_goes_on_with_truncation(extract, writes, monkeypatch):
    monkeypatch.setattr("aqstore.extraction.plan.SAMPLE_ROWS", 16)
    model = tiny.saved("short", max_position_embeddings=20)
    save_shards(ROWS.replace({"text": {"good": "good " * 30}}))
    with pytest.raises(AqstoreError, match=r"row 69 .* --truncate"):
        extract(model=model)
    store = extract(model=model, truncate="right")
    assert store.token_stats["truncated"].tolist() == [0] * 68 + [11, 0]
    assert store.manifest.recipe.truncate == "right"
    assert writes.numbers == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("streaming", [True, False])
def test_appending_follows_the_store_and_happens_once(extract, streaming):
    extract(dataset=ROWS[50:], streaming=False, pool="max", layers="1,3")
    for _ in range(2):
        store = extract(streaming=streaming, limit=50, append=True)
    assert_holds(store, pd.concat([ROWS[50:], ROWS[:50]]))
    assert store.manifest.recipe.pools == ("max",)


@pytest.mark.parametrize("streaming", [True, False])
def test_data_that_has_grown_adds_only_its_new_rows(extract, streaming):
    for limit in (20, 21, 45, None):
        store = extract(streaming=streaming, limit=limit, append=True)
    assert_holds(store, ROWS)


def test_appended_rows_may_be_truncated_but_only_on_one_side():
    model, long = tiny.saved("short", max_position_embeddings=4), "good work is good work"
    aqstore.extract(model, ["good"], out="s")
    store = aqstore.extract(model, [long], out="s", append=True, truncate="left")
    assert store.token_stats["truncated"].tolist() == [0, 2]
    with pytest.raises(AqstoreError, match="stored left, asked right"):
        aqstore.extract(model, ["bad"], out="s", append=True, truncate="right")


def test_a_long_prompt_late_in_a_stream_is_held_to_the_cap(extract, monkeypatch):
    monkeypatch.setattr("aqstore.extraction.plan.SAMPLE_ROWS", 16)
    save_shards(ROWS.replace({"text": {"good": "good " * 1000}}))
    with pytest.raises(AqstoreError, match=r"row 69 .* 1,001 tokens need .* Raise --memory"):
        extract(memory="2MB", device="cpu")
    assert len(extract(memory="20MB", device="cpu")) == 70


def test_shards_of_tokens_stay_small_however_long_the_stream_may_be(extract, monkeypatch):
    monkeypatch.setattr("aqstore.extraction.plan.SHARD_BYTES", 4 * 32 * 40)
    assert extract(pool="tokens", limit=20).manifest.segment_rows == 4


def test_an_interrupted_append_leaves_the_old_store_and_resumes(extract, writes, said):
    extract(dataset=ROWS[60:], streaming=False)
    interrupt(extract, writes, 2, limit=60, append=True)
    assert_holds(aqstore.open("s.zarr"), ROWS[60:])
    with pytest.raises(AqstoreError, match=r"deleting the folder s\.zarr/\.staging"):
        extract(dataset=ROWS[:5], streaming=False, append=True)
    assert_holds(extract(limit=60, append=True), pd.concat([ROWS[60:], ROWS[:60]]))
    assert "32 rows are already stored" in said()


def test_an_appended_lexicon_keeps_words_and_ids_together(folder):
    options = {"templates": ["a {word} work", "the work is {word}"], "out": "s.zarr"}
    aqstore.extract(folder, ["good", "bad"], **options, append=True)
    for _ in range(2):
        rows = aqstore.extract(folder, ["fine", "good"], **options, append=True).rows
    assert rows["word_id"].tolist() == [0, 0, 1, 1, 2, 2, 0, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"model": tiny.saved("other", seed=1)}, "model weights"),
        (lambda: {"pool": "max"}, "pools"),
        (lambda: {"dataset": ROWS.rename(columns={"label": "lable"})}, "lable"),
        (lambda: {"out": None}, "--append needs --out"),
    ],
)
def test_rows_that_do_not_belong_are_not_appended(extract, options, message, writes):
    extract(limit=5)
    with pytest.raises(AqstoreError, match=message):
        extract(append=True, **options())
    assert_holds(aqstore.open("s.zarr"), ROWS[:5])
    assert writes.numbers == [0]
