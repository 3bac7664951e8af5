import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny_models as tiny
from filelock import FileLock

import aqstore
from aqstore import AqstoreError
from aqstore.workflows.running import UnfinishedError

CONFIG = """
models: [one]
datasets:
  words: {dataset: words.csv, templates: templates.txt, pool: mean, layers: 0-1}
probes:
  ridge: {target: score, controls: false, folds: 3}
compare:
  all:
out: ../out
"""
STORE, RESULTS = Path("out/stores/one/words.zarr"), Path("out/probes/ridge/one/words")


@pytest.fixture(autouse=True)
def home(own_folder, folder):
    """The config's folder, which is not the working one."""
    shutil.copytree(folder, "home/one")
    words = {"word": [f"w{n}" for n in range(20)], "score": np.linspace(0, 1, 20).round(2)}
    pd.DataFrame(words).to_csv("home/words.csv", index=False)
    Path("home/templates.txt").write_text("the work was {word} .\nwe rate this {word}\n")


def run(config=CONFIG, **flags):
    """The commands that had work to do."""
    Path("home/study.yaml").write_text(config)
    steps = aqstore.run("home/study.yaml", **flags).steps
    return [step.command for step in steps if step.status == "done"]


def files(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("[!.]*") if path.is_file()}


def test_a_study_gives_what_its_commands_give_and_is_done_once():
    assert run() == ["extract", "probe", "compare"]
    store = aqstore.extract(
        "home/one", "home/words.csv", templates="home/templates.txt", pool="mean", layers="0-1"
    )
    alone = aqstore.probe(store, target="score", controls=False, folds=3)
    assert aqstore.open_results(RESULTS).records == alone.records
    names = {path.name for path in Path("out").glob("[!.]*")}
    assert names == {"stores", "probes", "comparisons", "study.json"}

    before = files("out")
    assert run() == run(CONFIG.replace("folds: 3", "folds: 3, memory: 1GB")) == []
    assert files("out") == before
    Path("out").rename("moved")
    assert run(out="moved") == []


def test_changed_options_redo_only_what_they_outdate():
    run()
    assert run(CONFIG.replace("folds: 3", "folds: 4")) == ["probe", "compare"]
    assert aqstore.open_results(RESULTS).run["settings"]["folds"] == 4
    assert aqstore.open_results("out/outdated/1/probes/ridge/one/words").used()["folds"] == 3


@pytest.mark.parametrize("change", ["templates", "weights", "pool", "dtype"])
def test_an_outdated_store_is_moved_aside_whole(change):
    run(CONFIG.replace("pool: mean", "pool: mean" + ", dtype: bfloat16" * (change == "dtype")))
    old = aqstore.open(STORE).manifest.digest
    if change == "templates":
        Path("home/templates.txt").write_text("the work is {word} .\n")
    if change == "weights":
        tiny.saved("home/one", seed=1)
    config = CONFIG.replace("pool: mean", "pool: last") if change == "pool" else CONFIG
    assert run(config) == ["extract", "probe", "compare"]
    assert aqstore.open(STORE).manifest.digest != old
    assert not aqstore.open_results(RESULTS).stale
    kept = aqstore.open_results("out/outdated/1/probes/ridge/one/words")
    assert aqstore.verify(kept.store_path)
    assert aqstore.open(kept.store_path).manifest.digest == old


def test_a_changed_stream_is_extracted_anew():
    config = "models: one\nextract: {dataset: words.csv, text-column: word, streaming: true}"
    run(config)
    Path("home/words.csv").write_text("word,score\ngood,1\nbad,0\n")
    run(config)
    assert aqstore.open("results/study/stores/one/prompts.zarr").rows["score"].tolist() == [1, 0]


def test_new_labels_are_kept_and_probed():
    run()
    labels = pd.read_csv("home/words.csv").assign(score=lambda rows: 1 - rows["score"])
    aqstore.label(STORE, labels)
    assert run() == ["probe", "compare"]
    assert aqstore.open_results(RESULTS).folds()["truth"].iloc[0] == 1


def test_lost_files_are_made_again():
    run()
    next(RESULTS.glob("predictions/**/1.parquet")).unlink()
    assert run()[0] == "probe"
    assert len(aqstore.open_results(RESULTS).predictions(1)) == 40

    (STORE / "resid_mean/c/1/0/0").unlink()
    with pytest.raises(UnfinishedError, match="is missing"):
        run(config := CONFIG.replace("folds: 3", "folds: 4"))
    assert run(config) == ["extract", "probe", "compare"]


def test_an_interrupted_probe_is_resumed_in_place(monkeypatch, said):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("aqstore.probing.job.conclude", interrupt)
        with pytest.raises(KeyboardInterrupt):
            run()
    assert run() == ["probe", "compare"]
    assert "Resuming: 2 of 2 layers" in said()


def test_a_model_that_cannot_be_had_costs_only_its_own_steps(command, folder):
    def compared():
        saved = json.loads(Path("out/comparisons/all/comparison.json").read_text())
        return [record["name"] for record in saved["records"]]

    Path("home/two").mkdir()
    Path("home/study.yaml").write_text(config := CONFIG.replace("[one]", "[./two, one]"))
    output = command("run", "home/study.yaml", code=1)
    assert "Steps: 1 failed, 1 not run, 3 done." in output
    assert "ridge/one/words" in output
    assert compared() == ["one"]
    assert not Path("out/stores/two").exists()
    shutil.copytree(folder, "home/two", dirs_exist_ok=True)
    assert run(config) == ["extract", "probe", "compare"]
    assert compared() == ["two", "one"]


def test_a_changed_test_store_or_corpus_outdates_what_read_it(monkeypatch):
    monkeypatch.setattr("aqstore.analysis.surface.forest_r2", lambda *_: 0.0)  # which is slow

    def other(template):
        options = {"pool": "mean", "out": "home/other.zarr", "overwrite": True}
        aqstore.extract("home/one", "home/words.csv", templates=[template], **options)

    steps = "test: other.zarr, analyze: {corpus: corpus.txt, seeds: 0, permutations: 0}"
    config = CONFIG.replace("folds: 3", steps)
    Path("home/corpus.txt").write_text("w1 was good\n")
    other("this is {word}")
    assert run(config) == ["extract", "probe", "analyze", "compare"]
    Path("home/corpus.txt").write_text("w1 was very good\n")
    assert run(config) == ["analyze"]
    other("this was {word}")
    assert run(config) == ["probe", "analyze", "compare"]


def test_the_paths_of_flags_start_at_the_working_folder():
    Path("templates.txt").write_text("truly {word}\n")
    run(model="home/one", templates="templates.txt", out="here")
    assert aqstore.open("here/stores/one/words.zarr").rows["text"].iloc[0] == "truly w0"


def test_a_folder_in_use_is_left_alone():
    Path("out").mkdir()
    with FileLock("out/.lock"), pytest.raises(AqstoreError, match="Another `aqstore run`"):
        run()
    Path("out/study.json").write_text('{"mine": 1}')
    with pytest.raises(AqstoreError, match="is not a study's"):
        run()
    assert Path("out/study.json").read_text() == '{"mine": 1}'


def test_the_summary_names_a_biased_protocol_and_gives_a_run_one_headline(command):
    probes = """\
  ridge: {target: score, folds: 3, select: same-folds}
  split: {target: score, folds: 3, ignore_groups: true, controls: false}
"""
    config = CONFIG.replace("pool: mean", "pool: [mean, last]").partition("  ridge")[0] + probes
    Path("home/study.yaml").write_text(config)
    lines = command("run", "home/study.yaml").partition("probe/model")[2].splitlines()
    headline = aqstore.open_results("results/study/probes/ridge/one/words").records[0]["headline"]
    assert lines[2].split("(mean, ")[1].split()[1] == f"{headline:.3f}"
    assert lines[3].split()[:3] == ["with", "same", "folds"]
    assert lines[3].rstrip().endswith(")")
    assert "with groups ignored" in lines[5]


def test_a_merge_that_was_killed_as_it_ended_is_made_again(monkeypatch):
    merge = aqstore.merge

    def killed(stores, out):
        merge(stores, out=out)
        (out / "manifest.json").unlink()
        raise KeyboardInterrupt

    config = """
    models: one
    extract: {dataset: words.csv, templates: templates.txt, layers: 0}
    datasets: {plain: , upper: {transform: upper}}
    merge: true
    """
    run(config.replace("merge: true", ""))
    with monkeypatch.context() as patch:
        patch.setattr(aqstore, "merge", killed)
        with pytest.raises(KeyboardInterrupt):
            run(config)
    assert run(config) == ["merge"]
    assert len(aqstore.open("results/study/stores/one/merged.zarr")) == 80
