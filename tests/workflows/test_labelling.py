"""Labels go to the rows that have their keys, and nothing else in the store changes."""

import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from store import made_stores as made

import aqstore
from aqstore import AqstoreError
from aqstore.store.appending import staging

ROWS = made.prompts(20, id=np.arange(20) + 100, label=np.arange(20) % 2)


@pytest.fixture
def store():
    return made.extract(ROWS)


@pytest.fixture
def labelled(store_of):
    """The rows of a store with these columns, once it has been given this file's text."""

    def label(text, key=None, /, **columns):
        Path("labels.csv").write_text(text, encoding="utf-8")
        store = store_of(np.ones((len(pd.DataFrame(columns)), 2)), **columns)
        return aqstore.label(store, "labels.csv", key=key).rows

    return label


def cells(column):
    return [None if pd.isna(cell) else cell for cell in column]


def test_a_shuffled_file_is_joined_by_key_and_no_shard_is_touched(store, command, tmp_path):
    def shards():
        return {
            n: (store.path / n).stat().st_ino for k in range(3) for n in store.manifest.shards(k)
        }

    before, results = shards(), aqstore.probe(store.pooled, layers=0)
    new = ROWS.assign(label=list("abcd" * 5), **{"a/b": np.arange(20) / 4})
    new.sample(frac=1, random_state=0).to_csv(tmp_path / "mine.csv", index=False)
    assert "20 replaced" in command("label", "s.zarr", tmp_path / "mine.csv")
    pd.testing.assert_frame_equal(aqstore.open("s.zarr").rows, new)
    assert shards() == before
    assert aqstore.verify("s.zarr") == len(made.contents("s.zarr")) - 1
    plain = xr.open_zarr("s.zarr")["resid_last"]
    assert (plain["label"].values.tolist(), plain["a_b"][5].values) == (list("abcd" * 5), 1.25)
    assert results.stale
    entry = {"file": "mine.csv", "key": ["text"], "columns": ["label", "a/b"]}
    assert aqstore.info("s.zarr")["labels"] == [entry]

    before = made.contents("s.zarr")
    assert "unchanged" in command("label", "s.zarr", "mine.csv", "--key", "id")
    assert made.contents("s.zarr") == before


def test_a_coordinate_that_is_renamed_leaves_no_file_behind():
    made.extract(ROWS.assign(**{"a/b": 1}))
    aqstore.label("s.zarr", ROWS[["id"]].assign(A_B=2))
    plain = xr.open_zarr("s.zarr")
    assert (plain["a_b_"][0].values, plain["A_B"][0].values) == (1, 2)
    assert aqstore.verify("s.zarr") == len(made.contents("s.zarr")) - 1


def test_rows_that_the_file_does_not_cover_keep_what_they_have(store, said):
    file = pd.DataFrame(
        {"ID": [119, 101, 7, 102], "Label": [5, 6, 7, None], "n": [2**60 + 1, 2, 3, 4]}
    )
    rows = aqstore.label(store, file).rows
    assert cells(rows["label"]) == [0, 6, None, *ROWS["label"][3:19], 5]
    assert cells(rows["n"]) == [None, 2, 4, *[None] * 16, 2**60 + 1]
    for news in ("match no id in the store: '7'", "covers 3 of 20", "2 replaced, 1 cleared"):
        assert news in said()


@pytest.mark.parametrize(
    ("stored", "typed", "expected"),
    [
        ([7, 8, 9], ["007", "8.0", " 9"], [0, 1, 2]),
        ([7.0, 0.5, None], ["0.50", "7", ""], [1, 0, None]),
        (np.float32([0.1, 0.2]), ["0.2", "0.1"], [1, 0]),
        ([2**60, 2**60 + 1], [2**60 + 1], [None, 0]),
        (["007", "008", "x"], ["7", "8.0", "x "], [0, 1, 2]),
        (["007", "7", "07"], ["7", "007", "7.0"], [1, 0, None]),
        (["007", "1.10"], ["7", "007", "1.1"], [1, None]),
        (["NA", "null", "US", "café"], ["null", "NA", "us", "cafe\u0301"], [1, 0, None, 3]),
        ([True, False], ["FALSE", "1"], [1, 0]),
        (pd.Categorical(["b", "a"]), ["a", "b"], [1, 0]),
        ([datetime.date(2024, 1, 2), datetime.date(2024, 2, 1)], ["2024-02-01 00:00"], [None, 0]),
    ],
)
def test_keys_match_however_they_were_typed(labelled, stored, typed, expected):
    text = "id,n\n" + "".join(f"{key},{n}\n" for n, key in enumerate(typed))
    assert cells(labelled(text, id=stored)["n"]) == expected


def test_the_key_is_chosen_only_where_it_is_plain(labelled):
    stored = {
        "word": ["x", "x", "y"],
        "template_id": [0, 1, 0],
        "a_id": [1, 2, 3],
        "b_id": [3, 2, 1],
    }
    stored |= {"label": [0, 1, 1], "speaker": ["p", "q", "p"]}
    for text, key, expected in [
        ("word,n\ny,5\nx,6", None, [6, 6, 5]),
        ("word,template_id,n\nx,1,5\nx,0,6", None, [6, 5, None]),
        ("b_id,speaker,label,n\n1,p,1,5", None, [None, None, 5]),
        ("speaker, n \np,5", None, [5, None, 5]),
        ("row,n\n1,5", None, [None, 5, None]),
        ("label,speaker,n\n1,p,5", "Speaker, label", [None, None, 5]),
    ]:
        assert cells(labelled(text, key, **stored)["n"]) == expected
    for text in ("label,n\n0,5\n1,6", "a_id,b_id,n\n1,3,5", "n\n1\n2\n3"):
        with pytest.raises(AqstoreError, match="Say with --key"):
            labelled(text, **stored)
    with pytest.raises(AqstoreError, match="other values of a_id"):
        labelled("word,a_id\ny,0", **stored)
    assert labelled("word,a_id\ny,0", "word", **stored)["a_id"].tolist() == [1, 2, 0]


def test_a_repeated_key_must_agree_with_itself(labelled):
    assert labelled("id,n\n1,5\n2,6\n1,5\n9,0\n9,1", id=[1, 2])["n"].tolist() == [5, 6]
    with pytest.raises(AqstoreError, match=r"more than one n for '1' \(lines 2, 4\)"):
        labelled("id,n\n1,5\n2,6\n1.0,7", id=[1, 2])


@pytest.mark.parametrize(
    ("file", "key", "message"),
    [
        ({"id": [1, 2], "n": 0}, None, "No id of the table is in the store.* '1', '2'.* '100'"),
        ({"id": [100]}, None, "no column to set"),
        ({"n": [0], "m": 0}, "id", "the table has no column 'id'"),
        ({"n": [0], "m": 0}, "n", "There is no column 'n'"),
        ({"id": [100], "text": "other"}, "id", "would change text"),
        ({"id": [100], "label": "yes"}, None, "'label' holds int64 in the store and"),
        ({"id": [100], "ID": 5, "n": 0}, None, "more than one column is id"),
    ],
)
def test_mistakes_change_nothing(store, file, key, message):
    before = made.contents(store)
    with pytest.raises(AqstoreError, match=message):
        aqstore.label(store, pd.DataFrame(file), key=key)
    assert made.contents(store) == before


def test_only_a_whole_finished_store_in_a_folder_is_labelled(store):
    file = ROWS.assign(n=1)
    made.extract(made.prompts(22, 20, id=0, label=0), staging(Path("s.zarr")))
    for given, message in [
        ("s.zip", "not a folder on this machine"),
        ("none", "no such folder"),
        (store.select(label=1), "selection cannot"),
        (store, "append of other rows .* left unfinished"),
    ]:
        with pytest.raises(AqstoreError, match=message):
            aqstore.label(given, file)
    assert len(aqstore.open("s.zarr/.staging")) == 2
    assert not Path("none").exists()


def test_lists_label_tokens(store):
    file = pd.DataFrame({"id": [101], "tags": [["x", "y"]]})
    tokens = aqstore.label(store, file).select(id=101).tokens.rows
    assert cells(tokens["tags"]) == [None, "x", "y", None]


def test_the_marks_of_the_word_pool_are_fixed(folder):
    store = aqstore.extract(folder, ["good", "bad"], templates=["a {word}"], pool="word", out="s")
    for column in ({"word": "a"}, {"span": "a"}, {"template_id": 3}):
        with pytest.raises(AqstoreError, match="says what the model was given"):
            aqstore.label(store, pd.DataFrame({"word_id": [0]} | column), key="word_id")


def test_a_column_that_only_looks_like_the_key_is_not_taken_for_it(labelled):
    with pytest.raises(AqstoreError, match="Say with --key"):
        labelled("sentence,region,n\na,north,1", text=["a", "b"], region="north")
    with pytest.raises(AqstoreError, match="not the one that its prompts came with"):
        labelled("word_id,n\n1,5", word_id=[0, 1], lexicon_word_id=[1, 2])


def test_tiers_that_follow_from_the_scores_still_do(labelled):
    stored = {"word": ["x", "y"], "score": [0.1, 0.5]}
    assert labelled("word,score\nx,0.99", **stored, tier=[0, 2])["tier"].tolist() == [4, 2]
    assert labelled("word,score\nx,0.99", **stored, tier=[1, 2])["tier"].tolist() == [1, 2]
    with pytest.raises(AqstoreError, match="Add a 'tier' column"):
        labelled("word,score\nx,7", **stored, tier=[0, 2])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('id, n\n1, noun\n2, "a, b"', ["noun", "a, b"]),
        ("id;n\n1;1.200\n2;0,5", ["1.200", "0,5"]),
        ("id;n\n1;1.200\n2;0.5", [1.2, 0.5]),
    ],
)
def test_spaces_and_points_are_read_as_they_were_meant(labelled, text, expected):
    assert labelled(text, id=[1, 2])["n"].tolist() == expected
