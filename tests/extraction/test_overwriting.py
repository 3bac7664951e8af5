"""`--overwrite`, and extracting into a labelled store. The model is tiny and random."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny_models as tiny
from store.made_stores import contents

import aqstore
from aqstore import AqstoreError

pytestmark = pytest.mark.usefixtures("small_segments")

ROWS = pd.DataFrame({"text": [f"the work w{n}" for n in range(60)], "label": np.arange(60) % 2})
LABELLED = ROWS.assign(label=ROWS["label"] + 5, tag="x")


@pytest.fixture
def extract(folder):
    return lambda rows=ROWS, **options: aqstore.extract(folder, rows, out="s", **options)


def assert_holds(store, rows):
    assert aqstore.verify(store) == len(contents(store)) - 1
    pd.testing.assert_frame_equal(store.rows, rows.reset_index(drop=True))
    assert tiny.worst_distance(store, tiny.model(), tiny.tokenizer()) < 1e-4


def interrupted(writes, at, work):
    writes.fail_at, writes.numbers = at, []
    with pytest.raises(AqstoreError, match="No space"):
        work()
    writes.fail_at, writes.numbers = None, []


def test_the_old_store_stays_until_the_new_one_is_finished(extract, writes):
    old = contents(extract(ROWS[:20].assign(old=1), dtype="bfloat16", pool="max", target="old"))
    with pytest.raises(AqstoreError, match="replace the store with --overwrite"):
        extract()
    Path("s/notes.txt").write_text("mine")
    interrupted(writes, 2, lambda: extract(overwrite=True))
    assert old.items() <= contents("s").items()
    assert len(aqstore.open("s")) == 20
    store = extract(overwrite=True)
    assert writes.numbers == [2, 3]
    assert (store.manifest.recipe.dtype, store.manifest.targets) == ("float32", ())
    Path("s/notes.txt").unlink()
    assert_holds(store, ROWS)


def test_with_no_store_there_it_resumes_as_any_extraction_does(extract, writes):
    interrupted(writes, 2, lambda: extract(overwrite=True))
    assert not aqstore.info("s")["finished"]
    assert_holds(extract(overwrite=True), ROWS)
    assert writes.numbers == [2, 3]


def test_a_finished_store_is_made_anew_even_from_the_same_recipe(extract, writes):
    aqstore.label(extract(), LABELLED)
    assert_holds(extract(overwrite=True), ROWS)
    assert writes.numbers == [0, 0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize("streaming", [False, True])
def test_what_other_commands_left_unfinished_is_replaced(extract, writes, streaming):
    options = {"streaming": streaming, "overwrite": True}
    for start in (1, 2):  # the store itself, and then its replacement
        interrupted(writes, 2, lambda start=start: extract(ROWS[start:], **options))
    assert_holds(extract(**options), ROWS)


def test_a_damaged_or_imported_store_is_replaced(extract):
    aqstore.from_arrays(np.ones((1, 2, 2)), ROWS[:2], "s")
    with pytest.raises(AqstoreError, match=r"another store.* --overwrite"):
        extract()
    manifest = extract(overwrite=True).path / "manifest.json"
    manifest.write_bytes(manifest.read_bytes()[:200])
    with pytest.raises(AqstoreError, match=r"not valid JSON.\n.* --overwrite"):
        extract()
    assert_holds(extract(overwrite=True), ROWS)


@pytest.mark.parametrize("name", ["s", "s/thesis.tex", "s/manifest.json"])
def test_what_aqstore_did_not_make_is_never_replaced(extract, name):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("{}")
    with pytest.raises(AqstoreError, match="replaces only what it made"):
        extract(overwrite=True)
    assert [path for path in Path().rglob("*") if path.is_file()] == [Path(name)]


def test_a_mistake_leaves_the_old_store(extract):
    before = contents(extract())
    for mistake, message in (({"layers": 9}, "no layer 9"), ({"append": True}, "Give one")):
        with pytest.raises(AqstoreError, match=message):
            extract(overwrite=True, **mistake)
    assert contents("s") == before


@pytest.mark.parametrize("streaming", [False, True])
def test_a_repair_keeps_labels_even_if_it_is_interrupted(extract, writes, streaming):
    labelled = aqstore.label(extract(streaming=streaming), LABELLED)
    before = contents("s")
    assert contents(extract(streaming=streaming)) == before
    for name in ("resid_last/c/1/0/0", "_token_stats/2.parquet", "tag/c/0"):
        Path("s", name).unlink()
    interrupted(writes, 2, lambda: extract(streaming=streaming))
    store = extract(streaming=streaming)
    assert writes.numbers == [2]
    assert_holds(store, LABELLED)
    assert store.manifest.labels == labelled.manifest.labels


def test_damaged_labels_are_not_replaced_by_the_data_sets(extract):
    aqstore.label(extract(), LABELLED)
    Path("s/_rows/1.parquet").write_bytes(b"")
    before = contents("s")
    with pytest.raises(AqstoreError, match=r"damaged in its labels \(label, tag\)"):
        extract()
    assert contents("s") == before


def test_an_append_keeps_labels_and_knows_the_rows_that_have_them(extract, said):
    aqstore.label(extract(ROWS[:20]), LABELLED)
    assert_holds(extract(ROWS[:20], append=True), LABELLED[:20])
    expected = pd.concat([LABELLED[:20], ROWS[20:]])
    assert_holds(extract(append=True), expected)
    assert "The new rows have no tag" in said()
    assert_holds(extract(ROWS[:20]), expected)
