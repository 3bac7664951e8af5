"""Runs and stores that are not the study's own get right numbers, and say how they differ."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from planted import QUICK, layered, lexicon_rows, one, probed

import aqstore
from aqstore.cli import main

ROWS = lexicon_rows()
VALUES = layered(ROWS)
NAMES = ["Terrible", "Mediocre", "Good", "Excellent", "Exceptional"]

pytestmark = pytest.mark.usefixtures("few_draws")


def analysed(name, rows=ROWS, values=VALUES, **options):
    return aqstore.analyze(probed(name, values, rows, **options), **QUICK)


def test_tiers_may_be_names_or_count_from_one():
    expected = analysed("plain").frame.query("id in ['H3', 'H5']")["value"].tolist()
    named = analysed("named", ROWS.assign(tier=np.take(NAMES, ROWS["tier"])))
    for found in (named, analysed("shifted", ROWS.assign(tier=ROWS["tier"] + 1))):
        assert found.frame.query("id in ['H3', 'H5']")["value"].tolist() == expected
    assert f"by their mean score: {', '.join(NAMES)}." in " ".join(named.remarks)


def test_tiers_that_count_from_the_best_give_no_upturned_ratio():
    analysis = analysed("run", ROWS.assign(tier=4 - ROWS["tier"]))
    assert "the tiers fall" in one(analysis, "H5", "ratio")["reason"]


def test_several_ratings_of_each_prompt_blind_no_layer():
    rows = pd.concat([ROWS, ROWS.assign(score=ROWS["score"] + 0.01)])
    values = np.tile(VALUES, (1, 2, 1))
    values[0] = values[0, rows["template_id"]]
    analysis = analysed("run", rows, values, permutations=9)
    assert "H2 permutes it within the group" in " ".join(analysis.remarks)
    assert one(analysis, "Flag", "blind_layer")["layer"] == 0
    assert one(analysis, "H5", "ratio")["value"] > 1


def test_languages_may_be_numbers_where_there_are_no_words():
    rows = ROWS[["score", "template_id"]].assign(language=ROWS["word_id"] % 2)
    analysis = analysed("run", rows)
    predictions = aqstore.open_results("run").predictions(3)["prediction"]
    means = predictions.groupby([rows["language"], rows["template_id"]]).transform("mean")
    assert one(analysis, "Variance", "eta2_template")["value"] == pytest.approx(
        means.var() / predictions.var()
    )
    assert "each of the run's groups counts as one" in " ".join(analysis.remarks)


def test_a_probe_that_is_always_right_has_no_failures():
    rows = ROWS.assign(label=ROWS["word_id"] % 2)
    values = VALUES + 20 * rows["label"].to_numpy(np.float32)[:, None]
    analysis = analysed("run", rows, values, target="label")
    assert one(analysis, "Failures", "error")["reason"] == "every row is predicted rightly"


@pytest.mark.parametrize(
    ("options", "remark"),
    [
        ({"select": "same-folds"}, "picked on the folds that score them"),
        ({"ignore_groups": True}, "split groups and pairs"),
        ({"group": "template_id", "folds": 3}, "folds split words"),
        ({"layers": "1-3"}, "Only layers 1-3 of 0-3 were probed"),
        ({"values": layered(ROWS.assign(score=0), [1, 1])}, "R² is not above 0"),
    ],
)
def test_what_biases_a_run_is_said(options, remark):
    assert remark in " ".join(analysed("run", **options).remarks)
    remarks = aqstore.compare(["run", probed("plain", VALUES, ROWS)]).remarks
    assert [own[:5] for own in remarks if remark in own] == ["run: "]


def test_a_p_value_of_a_test_set_says_so():
    probed("run", VALUES, ROWS, test="template_id=2", permutations=9)
    shown = CliRunner().invoke(main, ["analyze", "run", "--seeds", "0"]).stdout
    assert "on template_id=2, corrected p 0.1 from 9" in shown
