"""What a report says of a run, and which files it may replace."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tiny_models as tiny
from analysis.planted import layered, lexicon_rows, probed
from click.testing import CliRunner
from reported import Page, lexicon_run

import aqstore
from aqstore.cli import main


def test_a_lexicon_has_every_figure_under_a_summary_of_the_runs_own_numbers():
    results = lexicon_run(by="template_id", transfer="template_id")
    page, best = Page(results), results.scores.query("best and metric == 'r2'").iloc[0]
    assert page.titles == [
        *("R² by layer", "Gain per layer (H7)", "Predictions by tier", "Separation of tiers (H3)"),
        *("Negativity ratio against its null (H5)", "Error against frequency (H6)"),
        *("R² by template_id", "MAE by template_id"),
        *("Transfer of R² by template_id", "First two principal components"),
        *("Prompts through the layers", "Worst failures", "The activations in 3-D"),
    ]
    assert f"layer {best['layer']} of resid, last pool: R² {best['value']:.3f}" in page.summary
    headline = "is {headline:.3f} (95% interval {headline_low:.2f} to {headline_high:.2f})"
    assert headline.format_map(best) in page.summary
    assert page.texts(".verdict") == ["Beats its baselines"]
    assert "samples" not in page.summary
    assert str(Path.cwd()) not in page.html


def test_noise_and_a_probe_that_works_in_half_the_rows_get_their_verdicts():
    rows = lexicon_rows(each=12, templates=2)
    values = layered(rows, [0.02])
    noise = probed("noise", values[:, :, 1:], rows, controls=True)
    values[:, rows["template_id"] == 1] = values.mean(axis=1)
    half = probed("half", values, rows, controls=True, by="template_id")
    page = Page(noise, half)
    assert page.texts(".verdict") == ["Does not beat its baselines", "Beats its baselines in part"]
    assert "The probe does not beat its baselines in R²" in page.summary
    assert "Within template_id=1, its R² is not clearly above them" in page.summary


@pytest.mark.parametrize(
    ("options", "caveat"),
    [
        ({"controls": False, "by": "template_id"}, "has no controls"),
        ({"select": "same-folds"}, "reads high"),
        ({"ignore_groups": True}, "is biased"),
    ],
)
def test_a_score_that_is_not_fit_to_report_is_not_called_so(options, caveat):
    summary = Page(lexicon_run(layers="3", **options)).summary
    assert caveat in summary
    assert "figure to report" not in summary


def test_runs_stand_side_by_side_and_only_like_ones_are_ranked():
    rows = lexicon_rows(each=6, templates=2)
    weak, strong = (probed(n, layered(rows, [s]), rows) for n, s in (("weak", 0.3), ("a", 0.05)))
    page = Page(weak, strong, strong.path, names=["small", "large"])
    values = [run.scores.query("metric == 'r2'")["value"].item() for run in (strong, weak)]
    assert "at the best layer: large {:.3f}, small {:.3f}.".format(*values) in page.summary
    assert page.titles[:4] == ["R² by layer", "R² at the best layer", "Negativity (H5)", "The runs"]
    unlike = aqstore.probe("weak.zarr", target="score", controls=False, folds=3, out="unlike")
    assert "not ranked: the runs differ in folds" in Page(weak, unlike).summary


def test_the_commands_in_a_report_make_its_run_again(tmp_path, monkeypatch):
    model = tiny.saved(tmp_path / "tiny")
    store = aqstore.extract(model, layers="1-2", pool="last", random_weights=True, out="a b.zarr")
    options = {"where": ["template_id=0,1", "tier!=2,3"], "test": "template_id=1", "alphas": "1,30"}
    first = aqstore.probe(store, target="score", folds=3, seed=4, controls=False, **options)
    page = Page(first)
    assert "tiny (random weights)" in page.summary
    shutil.copytree(model, "elsewhere/tiny")
    monkeypatch.chdir("elsewhere")
    for command in page.texts("pre"):
        assert CliRunner().invoke(main, shlex.split(command)[1:]).exit_code == 0
    assert aqstore.open("a b.zarr").manifest.recipe == store.manifest.recipe
    assert aqstore.open_results(first.path.name).records == first.records

    script = "import aqstore, sys; aqstore.report(sys.argv[1]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, first.path], check=True)


def test_the_bare_command_takes_the_newest_run_and_prints_the_path():
    assert "no probe run under ./results" in CliRunner().invoke(main, ["report"]).output
    lexicon_run("older", layers="2", controls=False, out="results/z")
    lexicon_run("newer", layers="3", controls=False, out="results/a")
    printed = CliRunner().invoke(main, ["report"]).stdout
    assert printed == f"{Path('report.html').absolute()}\n"
    assert "<h1>Report on a</h1>" in Path("report.html").read_text(encoding="utf-8")


def test_only_a_report_and_its_own_figures_are_replaced():
    results = lexicon_run(layers="3", controls=False, target="tier")
    Path("paper").mkdir()
    for name in ("page.html", "paper/notes.txt", "paper/run-tier--worst-failures.csv"):
        Path(name).write_text("<!doctype html>\nmine")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    for options, error in [
        ({"out": "page.html"}, "is not a report"),
        ({"out": "run/scores.json"}, "is not a report"),
        ({"out": "paper"}, "is not a report"),
        ({"figures": "page.html"}, "is a file"),
        ({"figures": "s3://bucket"}, "--figures takes a folder"),
        ({"figures": "paper"}, "No report wrote"),
    ]:
        with pytest.raises(aqstore.AqstoreError, match=error):
            aqstore.report(results, **options)
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before

    Path("paper/run-tier--worst-failures.csv").unlink()
    pages = {Page(results, out="paper/new/r.html", figures="paper").html for _ in range(2)}
    assert len(pages) == 1
    assert Path("paper/notes.txt").read_text().endswith("mine")
