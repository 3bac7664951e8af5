import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax
from scipy.stats import spearmanr
from sklearn import metrics as reference
from sklearn.model_selection import GroupKFold

import aqstore
from aqstore import AqstoreError
from aqstore.probing import metrics
from aqstore.probing.folds import assign_folds, link_groups
from aqstore.probing.targets import Target

SEEDS = st.integers(0, 9999).map(np.random.default_rng)


@pytest.fixture
def probe(store_of):
    def run(options=None, **columns):
        x = np.random.default_rng(0).normal(size=(len(next(iter(columns.values()))), 4))
        return aqstore.probe(store_of(x, **columns), **options or {})

    return run


@given(SEEDS, st.booleans(), st.integers(3, 7))
def test_grouped_folds_are_scikit_learns(random, as_text, count):
    labels = np.concatenate([np.arange(12), random.integers(0, 30, random.integers(0, 80))])
    labels = random.permutation(labels).astype(str if as_text else int)
    rows = len(labels)
    groups = link_groups([pd.Series(labels), pd.Series(np.arange(rows)[::-1])], rows)
    folds = assign_folds(groups, Target("y", np.zeros(rows)), count, by=["group"])
    for fold, (_, test) in enumerate(GroupKFold(count).split(labels, groups=labels)):
        assert np.flatnonzero(folds.of_row == fold).tolist() == test.tolist()


def test_groups_pairs_and_identical_texts_all_stay_together(probe):
    rows = np.arange(120)
    links = {
        "word_id": rows // 2,
        "pair_id": np.where(
            rows < 40, (rows + 1) // 2 - (rows % 8 == 0) * 100 * (rows + 1), np.nan
        ),
        "text": [f"t{row % 100}" for row in rows],
    }
    folds = probe(score=np.sin(rows), **links).folds()["fold"]
    assert folds.nunique() == 5
    for link in links.values():
        assert (folds.groupby(pd.Series(link)).nunique() == 1).all()


def test_rows_without_a_pair_are_their_own_groups(probe):
    results = probe(label=[0, 1] * 20, pair_id=[n // 2 for n in range(20)] + [None] * 20)
    assert results.run["targets"][0]["groups"] == 30


def test_no_group_column_stratifies(probe, said):
    folds = probe(label=["a"] * 85 + ["b"] * 10 + ["c"] * 5).folds()
    assert (pd.crosstab(folds["fold"], folds["truth"]) == [17, 2, 1]).all(axis=None)
    assert "no group column" in said()


def test_regression_with_no_group_spreads_each_band(probe):
    folds = probe(score=np.arange(100) / 100).folds()
    assert (pd.crosstab(folds["fold"], folds["row"] // 10) == 2).all(axis=None)


def test_a_fold_that_would_lack_a_class_makes_groups_stratified(probe):
    groups = np.arange(100) // 2
    results = probe(label=groups % 5 == 0, group=groups)
    folds = results.folds()
    assert results.run["targets"][0]["fold_kind"] == "stratified"
    assert (folds.groupby("fold")["truth"].sum() == 4).all()
    assert (folds.groupby(groups)["fold"].nunique() == 1).all()


def test_a_class_too_rare_for_every_fold_is_scored_where_it_can_be(probe):
    auroc = probe(label=[1] * 3 + [0] * 47).scores.set_index("metric").loc["auroc"]
    assert 0 <= auroc["value"] <= 1
    assert auroc["reason"].startswith("from 3 of 5 folds")


def test_balanced_accuracy_is_not_flattered_by_folds_without_the_rare_class(probe):
    results = probe(label=[1] * 3 + [0] * 197)
    found, row = results.predictions(0), results.scores.set_index("metric").loc["balanced_accuracy"]
    assert row["value"] == reference.balanced_accuracy_score(found["truth"], found["prediction"])
    assert row["chance"] == 0.5


def test_blank_groups_link_nothing_and_names_may_differ_in_case(probe):
    results = probe({"target": "Label"}, label=[0, 1] * 20, group=[""] * 30 + ["a"] * 10)
    assert results.run["targets"][0]["groups"] == 31


@pytest.mark.parametrize(
    ("columns", "task", "positive"),
    [
        ({"label": ["no", "yes"] * 30}, "classify", "yes"),
        ({"label": [True, False, None] * 20}, "classify", True),
        ({"label": [0.5, 1.5] * 30}, "classify", 1.5),
        ({"label": [0.0, 1.0, 2.0, np.nan] * 15}, "classify", None),
        ({"label": pd.Categorical([2, 1] * 30)}, "classify", 2),
        ({"label": np.arange(60) % 20}, "classify", None),
        ({"label": np.arange(60) % 21}, "regress", None),
        ({"label": [0.1, 0.2, 0.3] * 20}, "regress", None),
        ({"score": [1, 2, 3] * 20}, "regress", None),
    ],
)
def test_the_task_follows_the_values(probe, columns, task, positive):
    (used,) = probe(**columns).run["targets"]
    assert (used["task"], used["positive_class"]) == (task, positive)


@pytest.mark.parametrize("labels", [["a", "b", None], ["a", "b", ""], [0.5, 1.5, np.nan]])
def test_missing_labels_are_left_out_and_counted(probe, said, labels):
    results = probe(label=labels * 10)
    assert results.folds()["row"].tolist() == [row for row in range(30) if row % 3 < 2]
    assert "Left out 10 rows with a missing label" in said()


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"label": ["a"] * 20}, {}, "only one class"),
        ({"label": [0, 1] * 10}, {"where": "label=1"}, "only one class"),
        (
            {"label": [0, 1] * 10, "group": np.arange(20) % 4},
            {},
            "4 groups, fewer than the 5 folds",
        ),
        ({"label": [0, 1] * 10 + [2]}, {}, "Class 2 of 'label' lies in a single group"),
        ({"label": [None] * 20}, {}, "No training row has a value of 'label'"),
        ({"score": [1, 2, np.inf] * 9}, {}, "not a finite number"),
        ({"label": [[1], [2]] * 9}, {}, "lists"),
        ({"label": [0, 1] * 9, "group": [{"a": 1}] * 18}, {}, "lists or records"),
        ({"score": ["0.5", "NA", "1"] * 9}, {}, "'NA' is not a finite number"),
        ({"score": np.arange(9)}, {"where": "score>=3"}, "like tier=0,4"),
        ({"score": np.arange(9), "split": [0, 1, 1] * 3}, {}, "Name them with --train"),
        ({"label": ["a", "b"] * 9}, {"task": "regress"}, "'a' is not a finite number"),
        ({"text": list("abcdef"), "truth": [0, 1] * 3}, {}, "The candidates are truth"),
        ({"score": np.arange(1001)}, {"folds": "loo"}, "up to 1,000 groups"),
        ({"score": np.arange(9)}, {"target": "scor"}, "no column 'scor'"),
        ({"score": np.arange(9)}, {"group": "grp"}, "no column 'grp'"),
        ({"score": np.arange(9)}, {"where": "score=1,44"}, "No row has score=44"),
        ({"score": np.arange(9)}, {"where": "score"}, "like tier=0,4"),
        ({"score": np.arange(9)}, {"alphas": "1,-1"}, "positive numbers"),
        ({"score": np.arange(9)}, {"folds": 1}, "--folds"),
        ({"score": np.arange(9)}, {"select": "best"}, "nested, same-folds"),
        ({"score": np.arange(9)}, {"memory": "lots"}, "like 2GB"),
        ({"score": np.arange(9)}, {"memory": "100B"}, "Raise --memory"),
    ],
)
def test_what_cannot_be_probed_gets_a_clear_error(probe, tmp_path, columns, options, message):
    with pytest.raises(AqstoreError, match=message):
        probe(options, **columns)
    assert not (tmp_path / "results").exists()


@given(SEEDS)
def test_regression_metrics(random):
    truth, predicted = random.normal(size=(2, 30)).round(1)  # with ties
    assert metrics.r2(truth, predicted) == pytest.approx(reference.r2_score(truth, predicted))
    assert metrics.mae(truth, predicted) == pytest.approx(
        reference.mean_absolute_error(truth, predicted)
    )
    assert metrics.spearman(truth, predicted) == pytest.approx(spearmanr(truth, predicted)[0])


@given(SEEDS, st.integers(2, 4))
def test_classification_metrics(random, classes):
    truth = np.concatenate([np.arange(classes), random.integers(0, classes, 40)])
    predicted = log_softmax(random.normal(size=(9, classes)), axis=1)[
        random.integers(0, 9, len(truth))
    ]
    chosen, chances = predicted.argmax(axis=1), np.exp(predicted)
    expected = {
        metrics.accuracy: reference.accuracy_score(truth, chosen),
        metrics.balanced_accuracy: reference.balanced_accuracy_score(truth, chosen),
        metrics.auroc: reference.roc_auc_score(
            truth, chances[:, 1] if classes == 2 else chances, multi_class="ovr"
        ),
    }
    for metric, value in expected.items():
        assert metric(truth, predicted) == pytest.approx(value)
