"""The explorer in Chromium, held to plain transformers and scikit-learn, on a tiny random model."""

import numpy as np
import pandas as pd
import pytest
import tiny_models as tiny
from playwright.sync_api import expect
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import aqstore
from aqstore.models import loading

TEMPLATES = ["the work was {word} .", "{word} , truly {word}", "a very {word} work"]
LEXICON = pd.DataFrame({"word": [f"w{n}" for n in range(30)], "score": [0.1, 0.5, 0.95] * 10})
AWKWARD = "<script>alert(1)</script> $x$ ${1+1} {{x}} 这很好 عمل رائع"
KINDS = ["<img src=x>", "$y$ 好"]
PROMPTS = pd.DataFrame({"text": [f"w{n} is w{n % 7}" for n in range(40)], "label": KINDS * 20})
QUICK = {"controls": False, "folds": 4}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A lexicon's run and a run of plain prompts, each with a model of its own."""
    home = tmp_path_factory.mktemp("explorer")
    models = [tiny.saved(home / "one"), tiny.saved(home / "two", seed=1)]
    words = aqstore.extract(
        models[0], LEXICON, templates=TEMPLATES, pool="last,word", out=home / "w"
    )
    prompts = aqstore.extract(models[1], PROMPTS, pool="last", layers="1-3", out=home / "p")
    return models, [
        aqstore.probe(words, target="score", alphas=10, out=home / "words", **QUICK),
        aqstore.probe(prompts, out=home / "prompts", **QUICK),
    ]


@pytest.fixture
def page(runs, tab):
    with aqstore.explore(runs[1], model=runs[0], names=["<b>words</b>", "prompts"]) as explorer:
        tab.open(explorer.url).get_by_text("press Enter").wait_for()
        yield tab.page
        assert (tab.errors, tab.outside) == ([], [])


def last_states(texts, seed=0):
    """(layer, text, feature)."""
    model, tokenizer = tiny.model(seed=seed), tiny.tokenizer()
    return np.stack([tiny.hidden_states(model, tokenizer.encode(t))[:, -1] for t in texts], axis=1)


def filled(words):
    return [template.replace("{word}", word) for word in words for template in TEMPLATES]


def type_in(page, text, label="Word or prompt"):
    page.get_by_label(label).fill(text)
    page.get_by_label(label).press("Enter")


def ask(page, text):
    type_in(page, text)
    return answer(page, text)


def answer(page, text):
    """The table's cells, line by line."""
    page.get_by_role("heading", name=text, exact=True).wait_for()
    page.locator(".legendtext", has_text=text[:30]).wait_for()
    return [line.locator("td").all_inner_texts() for line in page.locator("tbody tr").all()]


def choose(page, label):
    page.get_by_label("Model and probe").click()
    page.get_by_role("option", name=label).click()


def check_space(tab, stored, kinds, new):
    """The figure has the `stored` vectors, kind by kind, and last the `new` one."""
    pca = PCA(3, svd_solver="full").fit(stored)
    expected = pca.transform(np.vstack([stored[np.argsort(kinds, kind="stable")], new]))
    drawn = np.vstack([np.transpose([trace[axis] for axis in "xyz"]) for trace in tab.points()])
    signs = np.sign((drawn * expected).sum(axis=0))
    np.testing.assert_allclose(drawn * signs, expected, atol=2e-3 * abs(expected).max())


def test_a_word_is_scored_and_placed_at_every_layer_by_the_model_that_stays_loaded(
    page, tab, runs, monkeypatch
):
    monkeypatch.delattr(loading, "load")
    stored, scores = last_states(filled(LEXICON["word"])), LEXICON["score"].repeat(3)
    held_out = runs[1][0].scores.query("pool == 'last' and metric == 'r2'")["value"].to_numpy()
    best = int(held_out.argmax())
    assert [trace["name"] for trace in tab.points()] == ["0", "2", "4"]
    for word, in_sample in (("very good", 0), ("w3", 1)):
        lines, new = ask(page, word), last_states(filled([word]))
        assert page.get_by_text("In sample").count() == in_sample
        assert [line[0].strip(" †") for line in lines] == ["0", "1", "2", "3"]
        assert [float(line[-1]) for line in lines] == pytest.approx(held_out, abs=1e-3)
        assert (
            f"= {lines[best][1].split()[0]}, " in page.locator("#answer [role=status]").inner_text()
        )
        for layer in (best, *{0, 1, 2, 3} - {best}):
            probe = make_pipeline(StandardScaler(), Ridge(10)).fit(stored[layer], scores)
            expected = probe.predict(new[layer])
            shown = [float(part) for part in lines[layer][1].split("±")]
            assert shown == pytest.approx([expected.mean(), expected.std(ddof=1)], abs=1e-3)
            assert int(lines[layer][2]) == np.digitize(expected.mean(), [0.15, 0.45, 0.78, 0.9])
            if layer != best:
                tab.slide(layer)
            means = stored[layer].reshape(30, 3, -1).mean(axis=1)
            check_space(tab, means, LEXICON["score"], new[layer].mean(axis=0))


def test_another_model_classifies_a_prompt_and_all_text_stays_text(page, tab):
    expect(page.get_by_label("Model and probe")).to_have_value(
        "one: score from resid, last pool (<b>words</b>)"
    )
    choose(page, "two: label")
    page.get_by_text("Type a prompt").wait_for()
    stored = last_states(PROMPTS["text"], seed=1)
    for text in ("w2 is w5", f"{AWKWARD} w8"):
        lines, new = ask(page, text), last_states([text], seed=1)
        probe = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-8))
        expected = [probe.fit(stored[n], PROMPTS["label"]).predict(new[n])[0] for n in (1, 2, 3)]
        assert [line[1] for line in lines] == expected
    assert page.locator(".legendtext").all_text_contents() == [*sorted(KINDS), AWKWARD[:39] + "…"]
    tab.slide(2)
    check_space(tab, stored[2], PROMPTS["label"], new[2])
    assert tab.hover(2, 0).replace(" ", "") == text.replace(" ", "")


def test_a_whole_prompt_takes_a_span_and_a_refusal_leaves_the_page_working(page, runs):
    choose(page, "word pool")
    page.get_by_label("A whole prompt").check()
    type_in(page, text := "we rate this very good")
    page.get_by_role("alert").filter(has_text="needs the part of each prompt").wait_for()
    type_in(page, "very good", "Span")
    found = aqstore.score(runs[1][0], text, prompt=True, span="very good", model=runs[0][0])
    expected = found.query("pool == 'word'")["prediction"].tolist()
    assert [float(line[1]) for line in answer(page, text)] == pytest.approx(expected, abs=1e-3)
    type_in(page, "very good" + " w1" * 2_100)
    page.get_by_role("alert").filter(has_text="longer than the model's context").wait_for()
    assert len(ask(page, "a very good work")) == 4


def test_without_the_model_it_shows_the_stored_geometry_and_says_why(runs, tab, store_of):
    values = np.random.default_rng(0).normal(size=(40, 5))
    arrays = aqstore.probe(store_of(values, label=KINDS * 20), **QUICK)
    with aqstore.explore([runs[1][0], arrays]) as explorer:
        page = tab.open(explorer.url)
        page.get_by_role("alert").filter(has_text="Give that model with --model").wait_for()
        tab.slide(2)
        assert [len(trace["x"]) for trace in tab.points()] == [10, 10, 10]
        choose(page, "label")
        page.get_by_role("alert").filter(has_text="has no model to run").wait_for()
        page.locator(".legendtext", has_text=KINDS[0]).wait_for()
        assert [len(trace["x"]) for trace in tab.points()] == [20, 20]
    assert (tab.errors, tab.outside) == ([], [])


def test_a_damaged_store_is_named_on_the_page(tab, store_of):
    store = store_of(np.random.default_rng(0).normal(size=(40, 5)), label=KINDS * 20)
    results = aqstore.probe(store, **QUICK)
    (results.store_path / (shard := store.arrays()[0].shard(0, 0))).unlink()
    with aqstore.explore(results) as explorer:
        tab.open(explorer.url).get_by_role("alert").filter(has_text=shard).wait_for()
    assert tab.errors == []
