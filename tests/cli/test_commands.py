import inspect
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import tiny_models as tiny
from click.testing import CliRunner

import aqstore
from aqstore.cli import main


def run(*arguments, code=0):
    result = CliRunner().invoke(main, map(str, arguments), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


@pytest.fixture
def extracted():
    texts = tiny.sentences(60)
    labels = ["[bold]long" if len(text.split()) > 6 else "short" for text in texts]
    pd.DataFrame({"prompt": texts, "[/x]": labels}).to_csv("mine.csv", index=False)
    return run(
        "extract", "--model", tiny.saved("tiny"), "--dataset", "mine.csv", "--target", "[/x]"
    )


def test_extract_reports_on_stderr_alone(extracted):
    assert extracted.stdout == ""
    for expected in ("Size on disk", "rows/s", "stores/tiny-mine.zarr"):
        assert expected in extracted.stderr


def test_bare_probe_prints_a_table_for_each_pool_with_the_best_marked(extracted):
    result = run("probe")
    assert "newest store, stores/tiny-mine.zarr" in result.stderr
    assert "Target [/x]: classify, positive class short (against [bold]long)" in result.stderr
    assert "[/x] from resid, mean pool" in result.stdout
    scores = aqstore.open_results(next(Path("results").iterdir())).scores
    best = scores.query("metric == 'accuracy'").groupby("pool", sort=False)["value"].max()
    marked = [
        line.split()[1] for line in result.stdout.splitlines() if line.rstrip().endswith("* best")
    ]
    assert marked == [f"{value:.3f}" for value in best]


def test_json_is_all_that_stdout_holds_and_equals_python(extracted):
    flags = "--json --layers 1 --layers 3 --pool last --no-controls --folds 3"
    records = json.loads(run("probe", *flags.split()).stdout)
    assert [(r["layer"], r["metric"]) for r in records] == [
        (layer, metric) for layer in (1, 3) for metric in ("accuracy", "balanced_accuracy", "auroc")
    ]
    assert records == aqstore.probe(layers=[1, 3], pool="last", controls=False, folds=3).records


def test_the_newest_store_is_the_one_last_asked_for(extracted):
    first = ["extract", "--model", "tiny", "--dataset", "mine.csv"]
    run("extract", "--model", "tiny", "--layers", "0")
    assert "tiny-quality-en.zarr" in run("probe", "--target", "score").stderr
    run(*first)
    assert "tiny-mine.zarr" in run("probe", "--layers", "0").stderr


def test_same_folds_says_that_it_reads_high(store_of):
    store = store_of([[n, n % 3] for n in range(30)], score=range(30))
    assert "reads high" in run("probe", store.path, "--select", "same-folds").stdout
    assert "reads high" not in run("probe", store.path).stdout


def test_info_and_verify(extracted):
    store = "stores/tiny-mine.zarr"
    assert "pool last: layers 0-3, width 32" in run("info", store).stdout
    assert json.loads(run("info", store, "--json").stdout)["rows"] == 60
    assert "is whole" in run("verify", store).stdout
    Path(store, "resid_last/c/2/0/0").unlink()
    assert "resid_last/c/2/0/0 is missing" in run("verify", store, code=1).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("probe", "no store under ./stores"),
        ("info nowhere", "not a store"),
        ("extract --model tiny --dataset absent.csv", "no such file"),
        ("extract --model tiny --pool median", "--pool cannot be 'median'"),
    ],
)
def test_a_mistake_is_one_line(arguments, message):
    result = run(*arguments.split(), code=1)
    (line,) = result.stderr.splitlines()
    assert message in line


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "aqstore", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "extract" in result.stdout
    assert "numpy" not in result.stderr


def test_a_dry_run_prints_the_plan_and_its_costs():
    Path("mine.txt").write_text("the work was good\nthe work was bad\n")
    options = ["--model", tiny.saved("tiny"), "--dataset", "mine.txt", "--device", "cpu"]
    printed = run("extract", *options, "--site", "heads", "--pool", "last", "--dry-run").stdout
    for expected in ("resident on cpu", "2 rows of 10 tokens", "6 tokens", "in 4 heads", "768B"):
        assert expected in printed
    assert not Path("stores").exists()


def test_every_option_of_the_library_is_a_flag():
    flags = {option.name for option in main.commands["extract"].params}
    arguments = set(inspect.signature(aqstore.extract).parameters)
    assert flags ^ arguments == {"dry_run", "tokenizer", "ranks"}
