import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny_models as tiny
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import aqstore
from aqstore import AqstoreError
from aqstore.probing.ridge import PENALTIES

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(120, 10)).astype(np.float32)
Y = X[:, 0] + RANDOM.normal(size=120)
WORDS = np.arange(120) // 3
TEXTS = np.array([f"prompt {n}" for n in range(120)])
TRAIN, TEST = np.arange(90), np.arange(90, 120)
PARTS = ["train"] * 90 + ["test"] * 30


def reference(train, test):
    search = GridSearchCV(
        make_pipeline(StandardScaler(), Ridge()), {"ridge__alpha": PENALTIES}, cv=GroupKFold(5)
    )
    return search.fit(X[train], Y[train], groups=WORDS[train]).score(X[test], Y[test])


def r2(results):
    return results.scores.query("metric == 'r2'").set_index("test")["value"].to_dict()


def used(results):
    """The training rows, then each test set's."""
    folds = results.folds()
    return [part["row"].tolist() for _, part in folds.groupby("test", dropna=False, sort=False)]


@pytest.mark.parametrize(
    ("column", "options"),
    [
        ("split", {}),
        ("split", {"train": "split=train"}),
        ("split", {"where": "split=train,test"}),
        ("part", {"train": "part=train", "test": "part=test"}),
        ("part", {"test": {"part": "test"}}),
    ],
)
def test_an_own_split_trains_and_chooses_on_training_rows(store_of, column, options):
    results = aqstore.probe(store_of(X, score=Y, word_id=WORDS, **{column: PARTS}), **options)
    assert r2(results) == pytest.approx({f"{column}=test": reference(TRAIN, TEST)}, abs=1e-5)
    assert used(results) == [TRAIN.tolist(), TEST.tolist()]


def test_test_rows_change_neither_the_probe_nor_the_best_layer(store_of):
    layers = np.stack([X, X + RANDOM.normal(size=X.shape)])
    poisoned = layers.copy()
    poisoned[0, TEST], poisoned[1, TEST, 0] = 1e3 * X[TEST], 5 * Y[TEST]
    runs = [
        aqstore.probe(store_of(values, score=y, split=PARTS))
        for values, y in [(layers, Y), (poisoned, np.where(np.arange(120) < 90, Y, 5 * Y))]
    ]
    np.testing.assert_equal(runs[0].probe(1), runs[1].probe(1))
    for results in runs:
        assert set(results.scores.query("best")["layer"]) == {0}


@pytest.mark.parametrize(
    ("parts", "options", "expected"),
    [
        (["Train", "dev", "TEST"], {}, [[0], [2], [1]]),
        (["train", None, "test"], {}, [[0], [2]]),
        (["train_sft", "train_gen", "test_sft"], {}, [[0, 1], [2]]),
        (["dev", "dev", "test"], {}, [[0, 1], [2]]),
        (["train", "dev", "test"], {"test": "split=dev"}, [[0], [1]]),
        (["train", "dev", "test"], {"train": "split=train,dev"}, [[0, 1], [2]]),
        (["train", "dev", "test"], {"where": "split=test"}, [[2]]),
        (["train", "dev", "test"], {"where": "split=train"}, [[0]]),
        (["test", "test", "test"], {}, [[0, 1, 2]]),
        (["id train", "", "testset"], {}, [[0], [2]]),
        ([None, None, "test"], {}, [[0, 1], [2]]),
        ([0, 1, 2], {"train": "split=0,1,2"}, [[0, 1, 2]]),
        ([0, 1, 2], {"test": "split=2"}, [[0, 1], [2]]),
    ],
)
def test_a_split_column_is_honoured(store_of, parts, options, expected):
    results = aqstore.probe(store_of(X, score=Y, split=parts * 40), **options)
    assert [sorted({row % 3 for row in rows}) for rows in used(results)] == expected


def test_other_conditions_never_let_test_rows_train(store_of):
    store = store_of(X, score=Y, split=PARTS, half=np.arange(120) % 2, late=np.arange(120) >= 90)
    assert used(aqstore.probe(store, train="half=0", test="half=1"))[0] == TRAIN[::2].tolist()
    with pytest.raises(AqstoreError, match="No training rows"):
        aqstore.probe(store, where="late=true")
    with pytest.raises(AqstoreError, match="No training rows"):
        aqstore.probe(store.select(late=True))


def test_a_split_whose_labels_are_withheld_is_skipped(store_of, said):
    hidden = np.where(np.arange(120) < 90, Y, np.nan)
    assert used(aqstore.probe(store_of(X, score=hidden, split=PARTS))) == [TRAIN.tolist()]
    assert "Skipped split=test" in said()


@pytest.mark.parametrize(
    ("key", "theirs", "group", "matched"),
    [
        ("word_id", {"word_id": WORDS}, "word_id", True),
        ("item", {"item": WORDS.astype(str)}, "item", True),
        ("word_id", {"word_id": WORDS}, None, False),
        ("item", {}, "item", False),
    ],
)
def test_groups_across_stores_match_by_a_named_key_or_it_is_said(
    store_of, said, key, theirs, group, matched
):
    ours, other = store_of(X, score=Y, **{key: WORDS}), store_of(X + 1, score=Y, **theirs)
    folds = aqstore.probe(ours, test=other, group=group).folds()["fold"].to_numpy()
    np.testing.assert_array_equal(folds[120:], folds[:120] if matched else -1)
    assert (f"cannot be matched by {key}" in said()) != matched


def test_naming_the_group_makes_another_run_where_it_changes_the_scores(store_of):
    ours, other = store_of(X, score=Y, word_id=WORDS), store_of(X + 1, score=Y, word_id=WORDS)
    unnamed, named = (aqstore.probe(ours, test=other, group=name) for name in (None, "word_id"))
    assert unnamed.path != named.path
    assert aqstore.probe(ours).path == aqstore.probe(ours, group="word_id").path


def test_test_texts_found_in_training_are_dropped_and_counted(store_of, said):
    texts = np.concatenate([TEXTS[:113], TEXTS[:7]])
    results = aqstore.probe(store_of(X, score=Y, word_id=WORDS, text=texts, split=PARTS))
    assert r2(results) == pytest.approx({"split=test": reference(TRAIN, TEST[:-7])}, abs=1e-5)
    assert "7 dropped as also found in training" in said()


def test_another_store_is_matched_by_word_and_not_by_its_ids(store_of):
    def lexicon(rows):
        words = [f"w{word}" for word in WORDS[rows]]
        ids = WORDS[rows] - WORDS[rows[0]]
        return store_of(X[rows], score=Y[rows], word=words, word_id=ids, text=TEXTS[rows])

    results = aqstore.probe(lexicon(TRAIN), test=[str(lexicon(TEST).path), lexicon(TEST[:15])])
    expected = [reference(TRAIN, TEST), reference(TRAIN, TEST[:15])]
    assert list(r2(results).values()) == pytest.approx(expected, abs=1e-5)


def test_a_copy_of_the_same_words_is_predicted_with_those_words_held_out(store_of):
    words = np.array([f"w{word}" for word in WORDS])
    store = store_of(X, score=Y, word=words, word_id=WORDS, text=TEXTS)
    shouted = {"word": np.char.upper(words), "text": np.char.upper(TEXTS), "word_id": 39 - WORDS}
    found = aqstore.probe(store, test=store_of(X, score=Y, **shouted)).predictions(0)
    np.testing.assert_allclose(found["prediction"][120:], found["prediction"][:120], atol=1e-5)


def test_groups_shared_with_the_test_rows_do_not_leak(store_of, said):
    words = np.repeat(np.arange(100), 2)
    x, labels = RANDOM.normal(size=(100, 128))[words], RANDOM.integers(0, 2, 100)[words]
    store = store_of(x, label=labels, word_id=words, template=[0, 1] * 100)
    scores = aqstore.probe(store, train="template=0", test="template=1").scores
    assert scores["value"].max() < 0.7  # the final probe would score 1
    assert "100 in training groups" in said()


@pytest.mark.parametrize(
    ("values", "columns", "message"),
    [
        (X[:, :5], {"label": Y > 0}, "different models"),
        (X, {"label": np.where(Y > 0, "yes", "no")}, "has class .* which the training rows lack"),
        (X, {"label": Y > 0, "text": TEXTS}, "also in the training rows"),
        (X, {"other": Y}, "no column 'label'"),
    ],
)
def test_an_unfit_test_store_is_refused(store_of, values, columns, message):
    with pytest.raises(AqstoreError, match=message):
        aqstore.probe(store_of(X, label=Y > 0, text=TEXTS), test=store_of(values, **columns))


def test_every_where_must_hold_and_equals_a_selection(store_of):
    store = store_of(X, score=Y, kind=np.arange(120) % 4, note=["a,b", "c"] * 60)
    results = aqstore.probe(store, where=["kind=0,1,2", "kind!=1", 'note="a,b"'])
    assert used(results) == [list(range(0, 120, 2))]
    assert aqstore.probe(store.select(kind=[0, 2])).records == results.records


def test_remembered_columns_are_the_defaults():
    rows = pd.DataFrame({"score": Y, "mine": Y > 0, "word_id": WORDS, "family": WORDS // 2})
    store = aqstore.from_arrays(X[None], rows, "s.zarr", target="mine", group="family")
    (target,) = aqstore.probe(store).run["targets"]
    assert (target["target"], target["group"], target["groups"]) == ("mine", "family", 20)


def test_results_reopen_and_know_when_they_are_stale(store_of):
    store = store_of(X, score=Y, tier=WORDS % 3)
    before = sorted(store.path.rglob("*"))
    results = aqstore.probe(store)
    assert sorted(store.path.rglob("*")) == before
    opened = aqstore.open_results(next(Path("results").iterdir()))
    pd.testing.assert_frame_equal(opened.scores, results.scores)
    assert opened.predictions(0, "tier")["truth"].tolist() == (WORDS % 3).tolist()
    with pytest.raises(AqstoreError, match="Give `target` one of score, tier"):
        opened.probe(0)
    assert not opened.stale
    rows = store.rows
    shutil.rmtree(store.path)
    aqstore.from_arrays(-X[None], rows, store.path, pool="last")
    assert opened.stale


def test_results_replace_only_the_same_run(store_of):
    store = store_of(X, score=Y)
    first = aqstore.probe(store, out="mine")
    assert aqstore.probe(store, out="mine").records == first.records
    Path("notes").mkdir()
    Path("notes/run.json").write_text("[]")
    for options in [{"out": "mine", "alphas": 3}, {"out": "notes"}, {"out": store.path / "inside"}]:
        with pytest.raises(AqstoreError, match="Choose another --out"):
            aqstore.probe(store, **options)
    assert aqstore.open_results("mine").records == first.records


def test_texts_link_rows_whether_or_not_they_are_loaded(store_of, small_segments):
    texts = np.array([*TEXTS[:50], *TEXTS[:50], *[""] * 10, *[None] * 10], object)
    store = store_of(X, score=Y, text=texts, unused=TEXTS)
    for options in ({}, {"group": "text"}):
        groups = aqstore.probe(store, **options).folds()["group"].to_numpy()
        np.testing.assert_array_equal(groups[:50], groups[50:100])
        assert len(set(groups)) == 70
    with pytest.raises(AqstoreError, match="The columns are score, text, unused"):
        aqstore.probe(store, where="absent=1")


def test_the_pool_of_tokens_is_probed_and_tested_by_token():
    rows = pd.DataFrame({"text": tiny.sentences(24), "label": ["x", "y"] * 12})
    options = {"tokenizer": tiny.tokenizer(), "pool": "last,tokens", "layers": 0}
    ours, theirs = (
        aqstore.extract(tiny.model(), half, out=name, **options)
        for name, half in {"ours": rows[:12], "theirs": rows[12:]}.items()
    )
    found = aqstore.probe(ours.path, pool="tokens", test=theirs.path, layers=0)
    expected = aqstore.probe(ours.tokens, test=theirs.tokens, layers=0, out="explicit")
    assert found.records == expected.records
    assert len(used(found)[0]) == len(ours.tokens)


@pytest.mark.parametrize("pattern", ["scores.json", "folds/*", "predictions/*/*/*", "probes/*/*/*"])
def test_a_file_cut_short_is_named(store_of, pattern):
    values = np.random.default_rng(0).normal(size=(30, 4))
    path = aqstore.probe(store_of(values, score=values[:, 0]), controls=False).path
    (file,) = path.glob(pattern)
    file.write_bytes(file.read_bytes()[:40])

    def read():
        results = aqstore.open_results(path)
        return results.predictions(0), results.probe(0)

    with pytest.raises(aqstore.AqstoreError, match=f"{file.name} cannot be read"):
        read()


def test_a_stray_word_does_not_turn_numbers_into_classes(store_of):
    values, codes = np.random.default_rng(0).normal(size=(250, 4)), np.arange(250) % 25
    store = store_of(values, code=[f"{n:03}" for n in codes], age=[*map(str, codes[1:]), "?"])
    assert set(aqstore.probe(store, target="code", controls=False).scores["task"]) == {"classify"}
    with pytest.raises(aqstore.AqstoreError, match=r"'\?' is not a finite number"):
        aqstore.probe(store, target="age")
