"""In a merge, what was one group stays one, and what was not does not become one."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from store import made_stores as made

import aqstore
from aqstore import AqstoreError
from aqstore.prompts import load_prompts
from aqstore.store.renumbering import Numbered, renumbering
from aqstore.store.tables import as_table

TEMPLATES = ["a {word} day", "so {word}", "{word} {word} day", "{word}"]


def lexicon(words, templates=TEMPLATES[:2]):
    return load_prompts(words, templates=templates).rows


@pytest.fixture
def merged(store_of):
    def merge(*frames, remembered=(), **options):
        stores = []
        for number, rows in enumerate(map(pd.DataFrame, frames)):
            own = dict(enumerate(remembered)).get(number, {})
            values = [[[number + 1.0]] * len(rows)]
            stores.append(aqstore.from_arrays(values, rows, str(number), overwrite=True, **own))
        return aqstore.merge(stores, "m", overwrite=True, **options)

    return merge


def test_two_lexicons_get_the_ids_of_one(merged):
    rows = merged(
        lexicon(["a", "good", "bad"]), lexicon(["fine", "bad", "poor"], TEMPLATES[1:3])
    ).rows
    assert rows["word_id"].tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 2, 2, 4, 4]
    assert rows["template_id"].tolist() == [0, 1] * 3 + [1, 2] * 3


def some(items):
    return st.lists(st.sampled_from(items), min_size=1, unique=True)


@given(
    st.lists(
        st.tuples(some(["a", "day", "so", "Good", "good"]), some(TEMPLATES)), min_size=2, max_size=3
    )
)
def test_ids_and_their_meanings_are_one_to_one(lexicons):
    # With a word that no template has, the texts leave no doubt of them.
    frames = [lexicon([*words, "zz"], templates) for words, templates in lexicons]
    parts = [Numbered(lambda f=f: [as_table(f)], "text", n) for n, f in enumerate(frames)]
    edits = renumbering(parts, ["word_id", "template_id"])
    rows = pd.concat(
        edit(as_table(frame)).to_pandas().assign(template=[own[n] for n in frame["template_id"]])
        for edit, frame, (_, own) in zip(edits, frames, lexicons, strict=True)
    )
    for meaning in ("word", "template"):
        pairs = rows[[meaning, f"{meaning}_id"]].drop_duplicates()
        assert pairs[meaning].is_unique
        assert sorted(pairs[f"{meaning}_id"]) == list(range(len(pairs)))


def test_a_doubtful_template_is_taken_for_one_that_is_certain(merged):
    rows = merged(lexicon(["a"], TEMPLATES[:1]), lexicon(["good"], TEMPLATES[1::-1])).rows
    assert rows["template_id"].tolist() == [0, 1, 0]


def test_words_that_a_store_grouped_stay_together_and_rows_without_ids_get_them(merged):
    forms = {"word": ["run", "ran", "sit"], "word_id": [4.0, 4.0, None]}
    bare, wordless = {"word": ["ran", "sit", "go", None]}, {"word_id": [4, 0, 4]}
    ids = merged(forms, bare, wordless).rows["word_id"]
    assert ids.tolist() == [4, 4, 5, 4, 5, 6, pd.NA, 7, 8, 7]


def test_ids_of_text_are_told_apart_by_their_words(merged):
    first, second = ({"word": w, "word_id": ["w1", "w2"]} for w in (["x", "y"], ["z", "x"]))
    assert merged(first, second).rows["word_id"].tolist() == ["w1", "w2", "0", "w1"]


@pytest.mark.parametrize("key", ["pair_id", "group"])
def test_each_stores_numbers_are_its_own_and_names_are_shared(merged, key):
    def ids(*columns, **options):
        return merged(*({key: cells} for cells in columns), **options).rows[key].tolist()

    assert ids([0, 0, 1], [1, None, 0], [0]) == [0, 0, 1, 3, pd.NA, 2, 4]
    assert ids([10, 11], [0, 1]) == [10, 11, 0, 1]
    assert ids([0, 1], [1, 0], group=key.upper()) == [0, 1, 1, 0]
    assert ids(["x", "y"], ["y", "z"]) == ["x", "y", "y", "z"]


def test_a_named_group_or_a_target_keeps_its_values(merged):
    rows = {"speaker": [7, 8], "group": [0, 1], "pair_id": [0, 0]}
    store = merged(rows, rows, remembered=[{"group": "speaker", "target": "group"}])
    assert (store.manifest.group, store.manifest.targets) == ("speaker", ("group",))
    assert store.rows.to_dict("list") == {k: v * 2 for k, v in rows.items()} | {
        "pair_id": [0, 0, 1, 1]
    }


def test_beside_word_ids_group_is_a_column_like_any_other(merged):
    frames = (
        lexicon(words, TEMPLATES[:1]).assign(group=[0, 1]) for words in (["x", "y"], ["z", "x"])
    )
    assert merged(*frames).rows["group"].tolist() == [0, 1, 0, 1]


def test_a_group_that_numbers_words_goes_by_them(merged):
    def ids(key, first, second, remembered, **options):
        frames = {"word": list("abc"), key: first}, {"word": list("dce"), key: second}
        store = merged(*frames, remembered=[{"group": remembered}] * 2, **options)
        return store.rows[key].tolist()

    assert ids("item", [0, 1, 2], [0, 1, 2], "item") == [0, 1, 2, 3, 2, 4]
    assert ids("item", [5, 1, 7], [3, 7, 0], "item") == [5, 1, 7, 3, 7, 0]
    assert ids("item", [0, 1, 2], [0, 1, 2], "item", group="item") == [0, 1, 2, 0, 1, 2]
    assert ids("group", [0, 0, 1], [0, 0, 1], None) == [0, 0, 1, 1, 1, 2]
    assert ids("group", [0, 0, 1], [0, 0, 1], "group") == [0, 0, 1, 0, 0, 1]


def test_selections_of_one_store_keep_its_pairs():
    store = made.extract(made.prompts(8, pair_id=[0, 0, 1, 1, 2, 2, 3, 3], label=[0, 1] * 4))
    other = made.extract(made.prompts(10, 8, pair_id=0, label=[0, 1]), "other")
    rows = aqstore.merge([store.select(label=0), other, store.select(label=1)], "m").rows
    assert rows["pair_id"].tolist() == [0, 1, 2, 3, 4, 4, 0, 1, 2, 3]


def test_stores_that_group_by_different_columns_need_a_choice(merged, said):
    frames = lexicon(["good", "bad"]), {"text": ["x", "y"], "group": [0, 0]}
    with pytest.raises(AqstoreError, match=r"0 by word_id, 1 by group\. Name one with --group"):
        merged(*frames)
    assert merged(*frames, group="word_id").manifest.group == "word_id"
    assert "The rows of 1 have no word_id" in said()


def test_no_word_is_in_two_folds(folder):
    for name, words in (("a", range(12)), ("b", range(20, 6, -1))):
        scores = pd.DataFrame({"word": [f"w{n}" for n in words], "score": [n / 20 for n in words]})
        aqstore.extract(folder, scores, templates=[f"{name} {{word}}", "so {word}"], out=name)
    store = aqstore.merge(["a", "b"], "m")
    aqstore.probe(store, target="score", layers=1, pool="last", out="results")
    folds = pd.read_parquet("results/folds/0.parquet").join(store.rows["word"], on="row")
    assert folds["group"].nunique() == 21
    assert folds.groupby("word")["fold"].nunique().max() == 1
    assert store.rows["template_id"].nunique() == 3


def test_rows_that_are_appended_to_a_merge_take_its_ids(folder):
    table = pd.DataFrame({"text": ["we rate bad", "fine work"], "word": ["bad", "fine"]})
    aqstore.extract(folder, ["good", "bad"], templates=["a {word}"], out="a")
    aqstore.merge(["a", aqstore.extract(folder, table, out="b")], "m")
    more = pd.DataFrame({"text": ["good .", "poor ."], "word": ["good", "poor"]})
    for _ in range(2):
        aqstore.extract(folder, more, out="m", append=True)
    templates = ["very {word}", "a {word}"]
    rows = aqstore.extract(folder, ["fine"], templates=templates, out="m", append=True).rows
    assert rows["word_id"].tolist() == [0, 1, 1, 2, 0, 3, 2, 2]
    assert rows["template_id"].tolist() == [0, 0, *[pd.NA] * 4, 1, 0]


def test_subsets_of_one_store_keep_its_pairs():
    made.extract(made.prompts(4, pair_id=[0, 0, 1, 1], label=[0, 1] * 2))
    halves = [aqstore.pull("s.zarr", f"half{n}", where=f"label={n}") for n in (0, 1)]
    assert aqstore.merge(halves, "m").rows["pair_id"].tolist() == [0, 1, 0, 1]


def test_subsets_of_one_store_keep_its_pairs_however_they_were_made():
    store = made.extract(made.prompts(8, pair_id=[0, 0, 1, 1, 2, 2, 3, 3], label=[0, 1] * 4))
    first = aqstore.pull(store, "first", where="label=0", layers=2)
    aqstore.label(store, store.rows[["text"]].assign(note=1))
    second = aqstore.pull(aqstore.pull("s.zarr", "layer", layers=2), "second", where="label=1")
    assert aqstore.merge([first, second], "m").rows["pair_id"].tolist() == [0, 1, 2, 3] * 2
    other = aqstore.pull(made.extract(made.prompts(10, 8, pair_id=0), "o"), "other", layers=2)
    with pytest.raises(AqstoreError, match="in one command"):
        aqstore.merge([aqstore.merge([first, other], "step"), second], "steps")


def test_a_stores_families_of_words_are_not_split(merged):
    words = lexicon(["x", "y"])
    with pytest.raises(AqstoreError, match="--group"):
        merged(words, {"text": ["a", "b"], "word": ["run", "ran"], "group": [0, 0]})
    rows = merged(words, {"text": ["a", "b"], "word": ["run", "y"], "group": [0, 1]}).rows
    assert rows["word_id"].tolist() == [0, 0, 1, 1, 2, 1]


def test_bare_words_are_grouped_with_their_sentences(merged):
    bare = [{}, {"text_column": "word"}]
    rows = merged(lexicon(["x", "y"]), {"word": ["y", "z"]}, remembered=bare).rows
    assert rows[["text", "word", "word_id"]][4:].to_numpy().tolist() == [
        ["y", "y", 1],
        ["z", "z", 2],
    ]


@pytest.mark.parametrize("key", ["word_id", "group"])
def test_a_labs_own_ids_do_not_come_back_through_label_or_append(folder, key):
    def lab(words, frame):
        return pd.DataFrame({"text": [frame + w for w in words], "word": words, key: [0, 1]})

    ours, theirs = lab(["good", "bad"], "a "), lab(["bad", "good"], "the ")
    parts = [aqstore.extract(folder, rows, out=n) for n, rows in {"a": ours, "b": theirs}.items()]
    assert aqstore.merge(parts, "m").manifest.renumbered == (key,)
    with pytest.raises(AqstoreError, match=f"other values of {key}"):
        aqstore.label("m", theirs.assign(n=1))
    with pytest.raises(AqstoreError, match="not the one that its prompts came with"):
        aqstore.label("m", theirs[[key]].assign(n=1))
    grown = pd.concat([theirs, lab(["bad", "good"], "very ")])
    if key == "group":
        with pytest.raises(AqstoreError, match="merge that"):
            aqstore.extract(folder, grown, out="m", append=True)
    else:
        rows = aqstore.extract(folder, grown, out="m", append=True).rows
        assert rows[key].tolist() == [0, 1, 1, 0, 1, 0]
