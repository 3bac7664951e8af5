import numpy as np
import pytest
from references import ALPHAS
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import aqstore
from aqstore import AqstoreError
from aqstore.probing import layout
from aqstore.probing.controls.permutations import shuffled

WORDS = np.arange(150) // 5


def by_word(random, layers=1):
    """Vectors that tell each word from the others, as a model's do."""
    return random.normal(size=(layers, 30, 8))[:, WORDS] + random.normal(size=(layers, 150, 8)) / 9


def test_groups_swap_their_one_label_or_shuffle_their_own():
    groups = np.array([0, 0, 1, 1, 1, 2, 3, 3, 4, 4, 4, 5, 6])
    truth = np.array([0, 0, 1, 1, 1, 2, 3, 4, 5, 5, 6, 7, 8])
    labels = shuffled(truth, groups, (groups > 4).astype(int), 200, seed=0)
    assert labels[0].tolist() == truth.tolist()
    for own in labels:
        assert own[0] == own[1]
        assert own[2] == own[3] == own[4]
        pots = [own[[0, 2, 5]], own[6:8], own[8:11], own[11:]]
        assert [sorted(pot) for pot in pots] == [[0, 1, 2], [3, 4], [5, 5, 6], [7, 8]]
    assert len(np.unique(labels[:, :8], axis=0)) == 12


@pytest.mark.parametrize(("classes", "share"), [(0, 16), (3, 16), (3, 40_000)])
def test_p_values_are_those_of_refitting_ridge(store_of, monkeypatch, classes, share):
    monkeypatch.setattr(layout, "NULL_SHARE", share)  # the last takes the labellings in batches
    random = np.random.default_rng(0)
    x, y = by_word(random, 2).astype(np.float32), random.normal(size=30)[WORDS]
    y = WORDS % 3 if classes else y
    results = aqstore.probe(store_of(x, label=y, word_id=WORDS), alphas=ALPHAS, permutations=15)
    folds = results.folds()["fold"].to_numpy()
    labellings = shuffled(y, WORDS, folds * bool(classes), 15, 0).T
    wide = (np.eye(3)[labellings] if classes else labellings[..., None]).astype(float)

    def statistics(layer, alpha):
        model, flat = make_pipeline(StandardScaler(), Ridge(alpha)), wide.reshape(150, -1)
        predicted = cross_val_predict(model, layer, flat, groups=folds, cv=LeaveOneGroupOut())
        errors = ((predicted - flat) ** 2).reshape(wide.shape).mean(axis=0).sum(axis=1)
        return 1 - errors / wide.var(axis=0).sum(axis=1)

    table = np.array(
        [np.max([statistics(own, a) for a in ALPHAS[1:]], axis=0) for own in x.astype(float)]
    )
    found = results.scores.groupby("layer").first()
    for layer, (true, *null) in enumerate(table):
        assert found["p"][layer] == (1 + np.sum(null >= true)) / 16
        assert found["p_corrected"][layer] == (1 + np.sum(table.max(axis=0)[1:] >= true)) / 16


@pytest.mark.parametrize("task", ["regress", "classify"])
def test_labels_drawn_at_random_for_each_word_are_significant_in_one_seed_of_twenty(store_of, task):
    random, targets = np.random.default_rng(1), [f"y{n}" for n in range(120)]
    labels = {
        name: random.permutation(30)[WORDS] % (2 if task == "classify" else 30) for name in targets
    }
    store = store_of(by_word(random, 3), word_id=WORDS, **labels)
    options = {"task": task, "probe": "means", "permutations": 99, "controls": False}
    scores = aqstore.probe(store, target=targets, **options).scores
    scores = scores[scores["metric"].isin(["spearman", "auroc"])]
    assert scores["value"].mean() == pytest.approx(0.5 if task == "classify" else 0, abs=0.06)
    assert 0.02 < (scores["p"] <= 0.05).mean() < 0.09
    assert 0 < (scores.groupby("target")["p_corrected"].min() <= 0.05).mean() < 0.1
    assert scores["p"].mean() == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("folds", [5, "loo"])
def test_a_signal_within_matched_pairs_is_significant(store_of, folds):
    random, (pair, label) = np.random.default_rng(2), np.divmod(np.arange(120), 2)
    plain = 2 * random.normal(size=(60, 8))[pair] + random.normal(size=(120, 8)) / 2
    store = store_of([plain, plain + label[:, None] / 2], label=label, pair_id=pair)
    found = aqstore.probe(store, permutations=199, folds=folds).scores.groupby("layer").first()
    assert found["p"][0] > 0.05
    assert found["p_corrected"][1] == 1 / 200


@pytest.mark.parametrize("groups", [5, 7])
def test_few_groups_are_still_shuffled(store_of, groups):
    random, group = np.random.default_rng(0), np.arange(140) % groups
    y = group**2 + 0.0
    store = store_of(y[:, None] + random.normal(size=(140, 2)), score=y, group=group)
    assert aqstore.probe(store, permutations=199, alphas=1).records[0]["p"] < 0.05


def test_leave_one_out_of_a_periodic_file_has_a_headline_and_a_small_p(store_of):
    label = np.arange(50) % 5
    x = np.eye(5)[label] + np.random.default_rng(0).normal(size=(2, 50, 5)) / 9
    found = aqstore.probe(store_of(x, label=label), folds="loo", permutations=99).records[0]
    assert (found["headline"], found["p"]) == (1, 0.01)


@pytest.mark.parametrize("task", ["regress", "classify"])
@pytest.mark.parametrize("alike", [True, False])
def test_a_run_says_when_shuffles_barely_move_the_labels(store_of, task, alike):
    group, place = np.divmod(np.arange(200), 20)
    label = (group % 2) ^ (place < (1 if alike else 10))
    store = store_of(np.eye(10)[group], label=label, group=group)
    remarks = aqstore.probe(store, task=task, permutations=19, controls=False).remarks
    assert any("leaves label much as it was" in remark for remark in remarks) == alike


@pytest.mark.parametrize("task", ["regress", "classify"])
def test_a_test_sets_p_is_of_its_own_rows(store_of, task):
    random = np.random.default_rng(3)
    x, part = random.normal(size=(240, 4)), np.repeat(["train", "test", "test_other"], 80)
    label = np.where(part == "test_other", -x[:, 0], x[:, 0]) > 0
    scores = aqstore.probe(
        store_of(x, label=label * 1, split=part), task=task, permutations=99
    ).scores
    found = scores.groupby("test")["p"].first()
    assert found["split=test"] == 0.01
    assert found["split=test_other"] > 0.05


@pytest.mark.parametrize(
    ("options", "message"),
    [({"permutations": -1}, "whole number"), ({"permutations": 9, "probe": "mlp"}, "MLP")],
)
def test_mistakes_are_named(store_of, options, message):
    with pytest.raises(AqstoreError, match=message):
        aqstore.probe(store_of(np.eye(150), score=WORDS), **options)
