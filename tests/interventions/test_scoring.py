"""`score`, held to plain transformers and scikit-learn. Models are tiny and random."""

import json

import numpy as np
import pandas as pd
import pytest
import tiny_models as tiny
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import aqstore
from aqstore import AqstoreError

TEMPLATES = ["the work was {word} .", "{word} , truly {word}", "a very {word} work"]
LEXICON = pd.DataFrame({"word": [f"w{n}" for n in range(30)], "score": [0.1, 0.5, 0.95] * 10})
CHAT = "<s> w70 {% for m in messages %}{{ m.content }} </s> {% endfor %}w71"
QUICK = {"alphas": 10, "controls": False, "folds": 3}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A model's folder, a store of a lexicon, and a run that never saw its last template."""
    home = tmp_path_factory.mktemp("scoring")
    folder, options = tiny.saved(home / "tiny"), {"pool": "last,word", "layers": "1-2"}
    store = aqstore.extract(folder, LEXICON, templates=TEMPLATES, out=home / "s", **options)
    where = ["template_id=0,1", "word!=w29"]
    return folder, store, aqstore.probe(store, where=where, out=home / "r", **QUICK)


def last_states(texts, layer):
    model, tokenizer = tiny.model(), tiny.tokenizer()
    return np.array([tiny.hidden_states(model, tokenizer.encode(t))[layer, -1] for t in texts])


def fitted(estimator, store, target, layer):
    rows = store.rows.query("template_id < 2 and word != 'w29'")
    return make_pipeline(StandardScaler(), estimator).fit(
        last_states(rows["text"], layer), rows[target]
    )


def test_words_go_through_the_templates_that_trained(made):
    folder, store, run = made
    found = aqstore.score(run, ["very good", "w3", "w29"], model=folder)
    texts = found.drop_duplicates("text")[["input", "prompts", "in_sample"]]
    assert texts.to_numpy().tolist() == [["word", 2, seen] for seen in (False, True, False)]
    own = found.query("text == 'very good' and pool == 'last' and layer == 2").set_index("target")
    values = last_states([t.replace("{word}", "very good") for t in TEMPLATES[:2]], 2)
    expected = fitted(Ridge(10), store, "score", 2).predict(values)
    assert own.loc["score", "prediction"] == pytest.approx(expected.mean(), abs=1e-4)
    assert own.loc["score", "spread"] == pytest.approx(expected.std(ddof=1), abs=1e-4)
    assert own.loc["score", "tier"] == np.digitize(expected.mean(), [0.15, 0.45, 0.78, 0.9])
    chances = run.predict(values, 2, "tier", "last")[["p(0)", "p(2)", "p(4)"]].mean()
    assert own.loc["tier", "confidence"] == pytest.approx(chances.max(), abs=1e-4)
    assert chances.idxmax() == f"p({own.loc['tier', 'tier']})"

    stored = store.select(word="w29", template_id=[0, 1]).activations(1, "word").compute()
    own = found.query("text == 'w29' and pool == 'word' and layer == 1 and target == 'score'")
    expected = run.predict(stored, 1, "score", "word")["prediction"].mean()
    assert own["prediction"].item() == pytest.approx(expected, abs=1e-4)
    best = ["target", "pool", "layer"]
    assert {*found.query("best")[best].itertuples(False)} == {
        *run.scores.query("best")[best].itertuples(False)
    }


def test_the_templates_of_two_languages_are_not_averaged_together(made, printed):
    folder, options = made[0], {"layers": 1, "pool": "last"}
    for language, templates in (("en", TEMPLATES[:2]), ("fr", TEMPLATES[2:])):
        words = LEXICON.assign(language=language)
        aqstore.extract(folder, words, templates=templates, out=language, **options)
    printed("merge", "en", "fr", "--group", "word", "--out", "both")
    run = aqstore.probe("both", target="score", **QUICK)
    found = aqstore.score(run, ["w3", "good"], model=folder)
    assert found[["text", "language", "prompts", "in_sample"]].to_numpy().tolist() == [
        [word, *own, word == "w3"] for word in ("w3", "good") for own in (("en", 2), ("fr", 1))
    ]
    values = last_states([t.replace("{word}", "good") for t in TEMPLATES], 1)
    *english, french = run.predict(values, 1)["prediction"]
    assert found["prediction"][2:].tolist() == pytest.approx([np.mean(english), french], abs=1e-4)
    assert "2 templates in en" in printed("score", run.path, "w3", "--model", folder)


def test_whole_prompts(made, said):
    folder, store, run = made
    texts = ["the work was w3 .", "a very w3 work", *tiny.sentences(8)[:4]]
    found = aqstore.score(run.path, texts, prompt=True, model=folder)
    assert "Give it with --span" in said()
    own = found.query("layer == 1 and target == 'tier'")
    assert own["in_sample"].tolist() == [True] + [False] * 5
    classifier = fitted(LogisticRegression(tol=1e-8, max_iter=5000), store, "tier", 1)
    assert own["tier"].tolist() == classifier.predict(last_states(texts, 1)).tolist()
    marked = aqstore.score(run, texts[1], prompt=True, span="w3", model=folder)
    stored = store.select(text=texts[1]).activations(1, "word").compute()
    own = marked.query("layer == 1 and target == 'score' and pool == 'word'")["prediction"]
    assert own.item() == pytest.approx(run.predict(stored, 1, "score", "word").iloc[0, 0], abs=1e-4)


@pytest.mark.parametrize(
    ("extracting", "probing"),
    [
        ({"chat": True, "pool": "word", "dtype": "bfloat16", "batching": "alone"}, {}),
        ({"random_weights": True, "pool": "mean"}, {}),
        ({"site": "heads", "pool": "last"}, {"per_head": True}),
    ],
)
def test_a_stored_prompt_scores_as_its_stored_values_do(extracting, probing):
    folder, tokenizer = tiny.saved("m"), tiny.tokenizer()
    tokenizer.chat_template = CHAT
    tokenizer.save_pretrained(folder)
    table = pd.DataFrame({"text": tiny.sentences(20), "score": np.arange(20.0)})
    store = aqstore.extract(folder, table, layers=2, **extracting)
    run = aqstore.probe(store, **QUICK, **probing)
    found = aqstore.score(run, table["text"][1], model=folder)
    assert len(found) == (4 if probing else 1)
    for row in found.itertuples():
        values = store.at([1]).activations(2, head=row.head).compute()
        expected = run.predict(values, 2, head=row.head)["prediction"][0]
        assert (row.input, row.in_sample) == ("prompt", True)
        assert row.prediction == pytest.approx(expected, abs=1e-3)


def test_the_command(made, printed):
    folder, _, run = made
    shown = printed("score", run.path, "w3", "[b]", "--model", folder)
    assert "The word '[b]' from resid, last pool: the mean over 2 templates" in shown
    assert shown.count("In sample") == 2
    records = json.loads(printed("score", run.path, "a", "--prompt", "--model", folder, "--json"))
    assert [(r["input"], r["layer"], r["confidence"] is None) for r in records] == [
        ("prompt", layer, regressed) for regressed in (True, False) for layer in (1, 2)
    ]


def test_a_changed_store_or_another_model_gives_no_numbers(made):
    folder, _, run = made
    with pytest.raises(AqstoreError, match="does not give the activations"):
        aqstore.score(run, "a", model=tiny.model(seed=1), tokenizer=tiny.tokenizer())
    with pytest.raises(AqstoreError, match="none of them empty"):
        aqstore.score(run, ["a", " "], model=folder)
    with pytest.raises(AqstoreError, match="not UTF-8"):
        aqstore.score(run, b"caf\xe9".decode(errors="surrogateescape"), model=folder)
    options = {"templates": TEMPLATES, "layers": 1, "pool": "last", "out": "s"}
    run = aqstore.probe(aqstore.extract(folder, LEXICON, **options), target="score", **QUICK)
    aqstore.extract(other := tiny.saved("other", seed=1), LEXICON, overwrite=True, **options)
    with pytest.raises(AqstoreError, match="has changed since"):
        aqstore.score(run, "a", model=other)
