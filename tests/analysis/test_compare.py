"""`compare` ranks runs that are alike, and names what sets the others apart."""

import json
import shutil

import pandas as pd
import pytest
from click.testing import CliRunner
from planted import QUICK, layered, lexicon_rows, one, probed

import aqstore
from aqstore import AqstoreError
from aqstore.cli import main

ROWS = lexicon_rows()
WEAK, STRONG = layered(ROWS, (1.0, 0.3, 0.2)), layered(ROWS, (1.0, 0.8, 0.1, 0.05))

pytestmark = pytest.mark.usefixtures("few_draws")


def test_like_runs_are_ranked_in_the_order_given():
    runs = [probed("weak", WEAK, ROWS), probed("strong", STRONG, ROWS)]
    comparison = aqstore.compare(runs, names=["step 1,000", "step 143,000"], out="saved")
    assert comparison.frame[["name", "rank", "layer"]].to_numpy().tolist() == [
        ["step 1,000", 2, 2],
        ["step 143,000", 1, 3],
    ]
    for run, line in zip(runs, comparison.records, strict=True):
        analysis = aqstore.analyze(run, **QUICK)
        relative = one(analysis, "H5", "relative")
        assert line["value"] == run.scores.query("metric == 'r2'")["value"].max()
        assert (line["h5_relative"], line["h5_relative_low"]) == (
            relative["value"],
            relative["low"],
        )
        assert line["h7_share"] == one(analysis, "H7", "share")["value"]
    assert comparison.frame["h7_depth"].tolist() == [1 / 2, 2 / 3]
    assert len(pd.read_parquet("saved/layers.parquet")) == 7

    printed = CliRunner().invoke(main, ["compare", "weak", "strong", "--json"]).stdout
    assert [line["rank"] for line in json.loads(printed, parse_constant=pytest.fail)] == [2, 1]


@pytest.mark.parametrize(
    ("rows", "options", "difference"),
    [
        (ROWS.assign(text=ROWS["text"].str.upper()), {}, "differ in prompts."),
        (ROWS.assign(score=ROWS["score"] ** 2), {}, "differ in target values."),
        (ROWS, {"pool": "mean"}, "differ in pools: `last` is not in other"),
        (ROWS, {"select": "same-folds"}, "differ in selection protocol."),
        (ROWS, {"folds": 3}, "differ in folds."),
        (ROWS, {"where": "template_id=0,1"}, "differ in prompts, rows"),
        (ROWS, {"target": "tier"}, "differ in targets: `score` is not in other"),
    ],
)
def test_unlike_runs_are_shown_unranked_with_their_difference(rows, options, difference):
    runs = [probed("first", WEAK, ROWS), probed("other", STRONG, rows, **options)]
    lines = aqstore.compare(runs).records
    assert [line["rank"] for line in lines] == [None, None]
    assert all(line["unranked"] and line["value"] > 0.3 for line in lines)
    assert difference in CliRunner().invoke(main, ["compare", "first", "other"]).output


def test_a_run_without_its_store_is_not_ranked():
    runs = [probed("weak", WEAK, ROWS), probed("strong", STRONG, ROWS)]
    shutil.rmtree("weak.zarr")
    weak, strong = aqstore.compare(runs).records
    assert "prompts of weak cannot be checked" in strong["unranked"]
    assert weak["h5_relative"] is None
    assert "cannot be opened" in weak["reasons"]["h5"]


def test_each_run_needs_its_own_name():
    run = probed("weak", WEAK, ROWS)
    with pytest.raises(AqstoreError, match="2 runs need 2 different names"):
        aqstore.compare([run, run], names="only")
    with pytest.raises(AqstoreError, match="No run has that"):
        aqstore.compare(run, pool="mean")
    with pytest.raises(AqstoreError, match="Give the results folders to compare"):
        aqstore.compare([])


def test_runs_tested_on_different_stores_are_not_ranked():
    runs = []
    for name, change in (("upper", str.upper), ("title", str.title)):
        copy = ROWS.assign(text=ROWS["text"].map(change))
        test = aqstore.from_arrays(WEAK, copy, f"{name}-test.zarr", pool="last")
        runs.append(probed(name, WEAK, ROWS, test=test))
    for line in aqstore.compare(runs).records:
        assert line["unranked"] == "the runs differ in test sets or their stores"


def test_runs_in_folders_of_one_name_are_called_by_what_differs():
    runs = [probed(f"study/{model}/words", WEAK, ROWS) for model in ("bert", "gpt2")]
    assert aqstore.compare(runs).frame["name"].tolist() == ["bert", "gpt2"]


def test_a_grid_of_c_makes_the_selection_protocol_matter():
    options = {"target": "tier", "c": "0.1,1", "layers": 2}
    runs = [probed(own, WEAK, ROWS, select=own, **options) for own in ("nested", "same-folds")]
    assert aqstore.compare(runs).records[0]["unranked"] == "the runs differ in selection protocol"


def test_the_table_tells_which_run_was_tested_and_which_beats_no_baseline():
    probed("tested", WEAK, ROWS, test="template_id=2")
    probed("noise", layered(ROWS.assign(score=0), [1, 1]), ROWS, controls=True)
    shown = CliRunner().invoke(main, ["compare", "tested", "noise"]).stdout
    assert "Scored on template_id=2: tested." in shown
    assert next(line.split()[0] for line in shown.splitlines() if " ! " in line) == "noise"
