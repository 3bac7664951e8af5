"""Every committed config, on tiny models with random weights."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest
import tiny_models as tiny
import torch
from transformers import AutoModelForCausalLM

import aqstore
from aqstore.models.checkpoint import resolve

CONFIGS = Path(__file__).parents[2] / "configs"
SMALL = {"num_hidden_layers": 1, "hidden_size": 8, "num_attention_heads": 2}
FAMILIES = {"aqles": "gpt2", "phi-3": "phi3", "llama-3-8b": "llama", "pythia-sizes": "gpt_neox"}
WORDS, SCORES = [f"w{n}" for n in range(25)], sorted([0.1, 0.3, 0.6, 0.8, 0.95] * 5)
OTHERS = {"casing", "cross-lingual", "hallucination", "pythia-checkpoints"}


@pytest.fixture(autouse=True)
def no_forest(monkeypatch):
    """Experiment O has its own tests, and would take most of the time here."""
    monkeypatch.setattr("aqstore.analysis.surface.forest_r2", lambda features, errors: 0.0)


@pytest.fixture
def words():
    pd.DataFrame({"word": WORDS, "score": SCORES}).to_csv("words.csv", index=False)
    Path("templates.txt").write_text("the work was {word} .\nwe rate this {word} .\n")
    return {"dataset": "words.csv", "templates": "templates.txt"}


def saved(folder, family, seed=0):
    """With each word's score planted in its embedding."""
    model, tokenizer = tiny.model(family, seed, **SMALL), tiny.tokenizer()
    embeddings = model.get_input_embeddings().weight.data
    embeddings[tokenizer.convert_tokens_to_ids(WORDS), 0] += torch.tensor(SCORES) - 0.5
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def run(name, family, **flags):
    return aqstore.run(CONFIGS / f"{name}.yaml", model=saved("m", family), **flags)


def records(study, name):
    (path,) = (study.path / name).glob("*.json")
    return json.loads(path.read_text())["records"]


def test_no_config_is_left_out():
    assert {path.stem for path in CONFIGS.glob("*.yaml")} == {*FAMILIES, *OTHERS}


def test_the_manuals_config_passes_its_checks_and_asks_for_each_revision(monkeypatch):
    def refuse(model, tokenizer, revision, trust):
        raise aqstore.AqstoreError(f"{model} at {revision}")

    monkeypatch.setattr("aqstore.extraction.plan.resolve", refuse)
    page = (CONFIGS.parent / "docs/configs.md").read_text(encoding="utf-8")
    Path("study.yaml").write_text(re.findall(r"```yaml\n(.*?)```", page, re.S)[0])
    with pytest.raises(aqstore.AqstoreError) as raised:
        aqstore.run("study.yaml")
    assert {step.problem for step in raised.value.study.steps} == {
        "google-bert/bert-base-cased at None",
        "EleutherAI/pythia-70m at step1000",
        "EleutherAI/pythia-70m at step143000",
        None,
    }


@pytest.mark.parametrize(("name", "family"), FAMILIES.items())
def test_graded_quality(name, family, words):
    study = run(name, family, **words)
    probe = "nested" if name == "aqles" else "layers"
    assert study.results[f"{probe}/m/quality"].scores["p_corrected"].notna().all()
    found = {own["id"] for own in records(study, f"analyses/{probe}/m/quality") if own["value"]}
    assert {"H2", "H5"} <= found
    if name == "aqles":
        found = records(study, "analyses/same-folds/m/quality")
        assert {"H", "I", "Seeds"} <= {own["id"] for own in found if own["value"] is not None}


def test_casing(words):
    study = run("casing", "bert", **words)
    assert set(study.results["casing/m/plain"].scores["test"]) == {"upper.zarr"}
    assert aqstore.open(study.path / "stores/m/upper.zarr").rows["text"][0] == "THE WORK WAS W0 ."


def test_cross_lingual():
    study = run("cross-lingual", "xlm-roberta")
    transfer = study.results["transfer/m/merged"]
    assert transfer.used()["groups"] == 200
    assert set(transfer.records[0]["transfer"]) == {"en", "fr", "es"}
    assert [own["name"] for own in records(study, "comparisons/languages")] == ["en", "fr", "es"]


def test_hallucination():
    AutoModelForCausalLM.from_config(tiny.model("gpt2", **SMALL).config).save_pretrained("m")
    tiny.tokenizer().save_pretrained("m")
    # A random model knows nothing, so half of the questions accept whatever it may say.
    rows = aqstore.prompts.load_prompts("hallucination").rows.groupby(["tier", "label"]).head(20)
    lenient = rows["answers"].notna() & (rows["pair_id"] % 4 < 2)
    rows.loc[lenient, "answers"] = "|".join(word for word in tiny.VOCABULARY if word.isalnum())
    rows.to_csv("questions.csv", index=False)

    study = aqstore.run(CONFIGS / "hallucination.yaml", model="m", dataset="questions.csv")
    used = {name: results.used() for name, results in study.results.items()}
    assert (used["matched/m/untrained"]["groups"], used["split-pairs/m/questions"]["groups"]) == (
        20,
        40,
    )
    assert used["correct/m/questions"]["rows"] == 60
    again = aqstore.run(CONFIGS / "hallucination.yaml", model="m", dataset="questions.csv")
    assert {step.status for step in again.steps} == {"up to date"}


def test_checkpoints(words, monkeypatch):
    """Two folders stand in for the Hub's revisions."""
    early, late = (saved(f"m{seed}", "gpt_neox", seed) for seed in (0, 1))
    monkeypatch.setattr(
        "aqstore.extraction.plan.resolve",
        lambda model, tokenizer, revision, trust: resolve(early if revision == "step0" else late),
    )
    study = aqstore.run(CONFIGS / "pythia-checkpoints.yaml", model="pythia-70m", **words)
    first, second, third, *_ = records(study, "comparisons/heads")
    assert (first["name"], second["name"]) == ("pythia-70m@step0", "pythia-70m@step128")
    assert first["value"] != second["value"] == third["value"]
    assert first["head"] is not None


def test_a_bare_probe_of_the_bundled_questions_is_of_their_label():
    aqstore.extract(saved("m", "gpt2"), "hallucination", pool="last")
    used = aqstore.probe(controls=False).used()
    assert (used["target"], used["group"], used["groups"]) == ("label", "pair_id", 440)
