"""H2 and Seeds repeat a run's own rows and settings."""

import numpy as np
import pytest
from planted import layered, lexicon_rows, one, probed

import aqstore
from aqstore.workflows import reprobing

pytestmark = pytest.mark.usefixtures("few_draws")

ROWS = lexicon_rows()
VALUES = layered(ROWS, (30, 1.5, 0.2))
PARTS = ROWS.assign(split=np.where(ROWS["word_id"] % 3, "test", "train"))


@pytest.mark.parametrize(
    "options",
    [
        {"where": "template_id!=0", "alphas": "3,300", "select": "same-folds", "folds": 4},
        {"target": "tier", "c": 0.1, "seed": 7, "group": "word"},
        {"target": "tier", "task": "regress", "ignore_groups": True, "layers": "1-2"},
    ],
)
def test_probing_again_gives_what_the_same_command_would(options, said):
    results = probed("run", VALUES, ROWS, **options)
    before = said()
    analysis = aqstore.analyze(results, permutations=49, seeds=2)
    assert said() == before

    def again(name, **changes):
        given = {"target": "score", "controls": False, "out": name} | options | changes
        return aqstore.probe("run.zarr", **given).scores.drop_duplicates("layer")

    expected = again("permuted", permutations=49)
    layers = analysis.tables["layers"]
    assert layers["score_p"].tolist() == expected["p"].tolist()
    assert one(analysis, "H2", "p_corrected")["value"] == expected["p_corrected"].iloc[-1] == 1 / 50
    scores = [again(f"seed{seed}", seed=seed)["value"].iloc[-1] for seed in range(2)]
    assert analysis.tables["seeds"]["score"].tolist() == pytest.approx(scores)
    assert one(analysis, "Seeds", "sd")["value"] == pytest.approx(np.std(scores, ddof=1))
    assert scores[0] != scores[1]


def test_the_rows_that_trained_train_again_whatever_their_split():
    results = probed("run", VALUES, PARTS, train="split=test", test="split=train")
    kept = (PARTS["split"] == "test").to_numpy()
    alone = probed("alone", VALUES[:, kept], ROWS[kept], seed=1).scores["value"]
    found = aqstore.analyze(results, permutations=0, seeds=2).tables["seeds"]["score"]
    assert found[1] == pytest.approx(alone[6])


def test_a_runs_own_permutations_are_used_and_a_large_run_is_left_alone(monkeypatch):
    results = probed("run", VALUES, ROWS, permutations=29)
    monkeypatch.setattr(reprobing, "MOST_ROWS", 100)
    analysis = aqstore.analyze(results)
    assert one(analysis, "H2", "p").items() >= {"value": 1 / 30, "permutations": 29}.items()
    assert one(analysis, "H2", "significant").items() >= {"value": 1, "n": 3}.items()
    assert "needs --seeds N" in one(analysis, "Seeds", "sd")["reason"]
