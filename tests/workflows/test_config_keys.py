import inspect
from pathlib import Path

import pytest

import aqstore
from aqstore import AqstoreError
from aqstore.cli import main
from aqstore.workflows.config_inputs import choose_models
from aqstore.workflows.config_keys import RESERVED, read_config

MODEL = "models: [absent]\n"


def read(text, encoding="utf-8"):
    Path("study.yaml").write_text(text, encoding)
    return read_config(Path("study.yaml"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_mean_what_was_typed(encoding):
    config = read(
        """
        models:
          - {model: a/b, revisions: [1234567, 0123456, 1.10, 12e3456, no]}
        extract: &shared
          layers: 0,4-8
          limit: 1e4
          random-weights: no
        datasets:
          no: {<<: *shared, limit: 010, text-column: 'null', templates: null}
        probes:
          1.10: {alphas: [1e4, 0.10], where: {language: no, é: [1.10, on]}, folds: 5}
        """,
        encoding,
    )
    assert config["models"][0]["revisions"] == ["1234567", "0123456", "1.10", "12e3456", "no"]
    assert config["extract"] == {"layers": "0,4-8", "limit": 10_000, "random_weights": False}
    own = {"limit": 10, "text_column": "null", "templates": None}
    assert config["datasets"] == {"no": config["extract"] | own}
    where = {"language": "no", "é": ["1.10", "on"]}
    assert config["probes"] == {"1.10": {"alphas": ["1e4", "0.10"], "where": where, "folds": "5"}}


@pytest.mark.parametrize(
    ("command", "place"),
    [
        ("extract", "extract: {}"),
        ("validate", "datasets: {{a: {{validate: {}}}}}"),
        ("merge", "merge: {}"),
        ("probe", "probes: {{a: {}}}"),
        ("analyze", "probes: {{a: {{analyze: {}}}}}"),
        ("compare", "compare: {{a: {}}}"),
    ],
)
def test_every_flag_is_a_key(command, place):
    flags = {flag.name for flag in main.commands[command].params}
    keys = flags & set(inspect.signature(getattr(aqstore, command)).parameters) - RESERVED
    assert flags - keys - RESERVED <= {"as_json", "dry_run"}
    assert all(key in repr(read(place.format(f"{{{key}: null}}"))) for key in keys)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("modles: [a]", "there is no key modles. Did you mean models"),
        (MODEL + "probes: {a: {permutation: 2}}", r"probes\.a: .* Did you mean permutations"),
        (MODEL + "probes: {a: {analyze: {stabilty: true}}}", r"a\.analyze: .* mean stability"),
        (MODEL + "extract: {trust-remote-code: true}", "the flag --trust-remote-code"),
        (MODEL + "extract: {overwrite: true}", "extract: there is no key overwrite"),
        (MODEL + "extract:\n  pool: mean\n  pool: last", "line 4: the key pool is given twice"),
        (MODEL + "extract: {text-column: a, text_column: b}", "text_column is given twice"),
        (MODEL + "extract: {limit: many}", "extract.limit: takes a whole number, and not 'many'"),
        (MODEL + "extract: {limit: 1.5}", "extract.limit: takes a whole number"),
        (MODEL + "extract: {chat: maybe}", "extract.chat: takes true or false"),
        (MODEL + "extract: {group: [a, b]}", "extract.group: takes one value"),
        (MODEL + "extract: {pool: {a: b}}", "extract.pool: takes a value or a list"),
        (MODEL + "extract: {pool: meen}", "extract.pool: --pool cannot be 'meen'"),
        (MODEL + "extract: {layers: 4-2}", "extract.layers: Cannot read '4-2'"),
        (MODEL + "extract: {dtype: fp16}", "extract.dtype: --dtype cannot be 'fp16'"),
        (MODEL + "extract: {dataset: no.csv}", r"datasets\.prompts: .*no\.csv: no such file"),
        (MODEL + "extract: {dataset: }", "extract.dataset: is empty"),
        (MODEL + "probes: {a: {where: }}", r"probes\.a\.where: takes a value or a list"),
        (MODEL + "probes: [a]", "probes: takes names, each with its settings"),
        (MODEL + "probes: {../a: }", r"probes\.\.\./a: a name is a folder's too"),
        (MODEL + "probes: {a: , A: }", "probes: .* differ only in case"),
        (MODEL + "probes: {a: {select: nestd}}", r"probes\.a\.select: --select cannot be"),
        (MODEL + "probes: {a: {permutations: -1}}", r"probes\.a\.permutations: "),
        (MODEL + "probes: {a: {analyze: }}", r"probes\.a\.analyze: takes true, false or"),
        (MODEL + "probes: {a: {target: scor}}", r"probes\.a\.target: There is no column 'scor'"),
        (MODEL + "probes: {a: {where: tier=7}}", r"probes\.a\.where: No row has tier=7"),
        (MODEL + "probes: {a: {where: [tier=0,4]}}", r"probes\.a\.where: Cannot read '4'"),
        (MODEL + "probes: {a: {pool: max}}", r"probes\.a\.pool: .* Choose from mean, last"),
        (MODEL + "probes: {a: {per-head: true}}", r"probes\.a\.per_head: the site `heads`"),
        (MODEL + "probes: {a: {datasets: b}}", r"probes\.a\.datasets: there is no b"),
        (MODEL + "probes: {a: {test: b}}", r"probes\.a\.test: b is no condition, store or data"),
        (MODEL + "probes: {a: {test: tear=1}}", r"probes\.a\.test: There is no column 'tear'"),
        (MODEL + "probes: {a: }\ncompare: {b: {probes: c}}", r"compare\.b\.probes: there is no c"),
        (MODEL + "probes: {a: {analyze: {seeds: 1}}}", r"a\.analyze\.seeds: One seed"),
        (MODEL + "probes: {a: {pool: mean, analyze: {pool: last}}}", r"a\.analyze\.pool: "),
        (MODEL + "probes: {a: {layers: 0-2, analyze: {layer: 3}}}", r"a\.analyze\.layer: "),
        (MODEL + "probes: {a: {target: score, analyze: {target: tier}}}", r"analyze\.target: "),
        (MODEL + "probes: {a: }\ncompare: {b: {pool: lats}}", r"compare\.b\.pool: .* mean, last"),
        (MODEL + "out: s3://bucket/study", "out: .* not a URL"),
        (MODEL + "out: study.yaml", "out: .* is a file"),
        (MODEL + "---\n" + MODEL, "line 2: expected a single document"),
        ("models:\n\t- a", "line 2: .* Indent with spaces"),
        (MODEL + "compare: {b: }", r"compare\.b: there are no probes"),
        (MODEL + "merge: true", "merge: it needs two data sets"),
        ("models: [a/m, b/m]", "models: two are called m"),
        ("models: [{name: m}]", r"models\[0\]: the key model is missing"),
        ("", "models: there are none"),
        ("models: [a\nout: b", "line 2: "),
        ("models: !!python/name:os.getcwd", "line 1: could not determine a constructor"),
        ("- a", "takes keys with values"),
    ],
)
def test_a_mistake_is_named_before_any_work(text, message):
    Path("study.yaml").write_text(text)
    with pytest.raises(AqstoreError, match=f"^study.yaml.*{message}"):
        aqstore.run("study.yaml")
    assert not Path("results").exists()


def test_all_mistakes_are_named_at_once():
    with pytest.raises(AqstoreError, match=r"(?s)extract\.limit: .*probes\.a\.folds: "):
        read("extract: {limit: 0}\nprobes: {a: {folds: 1}}")


def test_a_model_that_is_asked_for_keeps_what_the_config_says_of_it():
    config = read("models: [a/one, {model: a/two, pool: last, revisions: [x, refs/pr/1]}]")
    assert choose_models(config, Path.cwd(), ["a/two", "b/three"]) == {
        "two@x": {"model": "a/two", "pool": "last", "revision": "x"},
        "two@refs-pr-1": {"model": "a/two", "pool": "last", "revision": "refs/pr/1"},
        "three": {"model": "b/three", "revision": None},
    }
