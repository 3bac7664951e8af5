"""Steering, held to plain hooks and to the library's own generation."""

import json
from collections import Counter
from pathlib import Path

import by_hand
import numpy as np
import pytest
import torch
from scipy import stats

import aqstore
from aqstore.models import generation

PROMPTS = [f"the work was {word} and" for word in by_hand.WORDS[:6]]
WORDS = {"answer": "good,great", "distractor": "bad"}


def adding(run, strength, point=("resid", 2), weights=(1,)):
    probe = run.probe(point[1])
    slope = np.array(weights) @ probe["coef"] / probe["scale"]
    vector = torch.tensor(strength * slope / np.linalg.norm(slope)).float()
    return {point: lambda own: own + vector}


@torch.no_grad()
def chances(model, changes=(), prompts=PROMPTS, at=-1):
    return np.array([by_hand.run(model, t, changes)[at].softmax(0).numpy() for t in prompts])


def ids(*words):
    return by_hand.tokenizer().convert_tokens_to_ids([*words])


@pytest.mark.parametrize(
    ("family", "site"), [("gpt2", "resid"), ("llama", "heads"), ("opt", "resid")]
)
def test_the_response_and_generations_against_plain_hooks(family, site):
    run, given = by_hand.probed(model := by_hand.model(family), site, site=site)
    effects = aqstore.steer(
        run, dataset=PROMPTS, strengths="3,-1", draws=2, max_tokens=4, **WORDS, **given
    )
    assert not by_hand.has_hooks(model)
    assert effects.frame["strength"].unique().tolist() == [-1, 0, 3]

    changes = adding(run, 3, (site, 2))
    before, after = chances(model), chances(model, changes)
    odds = [
        np.log(own[:, ids("good", "great")].sum(1) / own[:, ids("bad")[0]])
        for own in (before, after)
    ]
    contrast, *tokens, divergence = effects.frame.query("strength == 3").itertuples()
    assert contrast.value == pytest.approx(odds[1].mean(), abs=1e-4)
    paired = stats.ttest_rel(odds[1], odds[0]).confidence_interval()
    assert (contrast.change_low, contrast.change_high) == pytest.approx(paired, abs=1e-4)
    assert [own.value for own in tokens] == pytest.approx(
        after[:, ids("good", "great", "bad")].mean(0), rel=1e-3
    )
    assert divergence.value == pytest.approx(stats.entropy(before, after, axis=1).mean(), rel=1e-3)
    assert divergence.control > 0
    assert divergence.control != pytest.approx(divergence.value)

    written = effects.tables["generations"].query("strength == 3")
    for prompt, text in zip(PROMPTS[:3], written["text"], strict=True):
        asked = torch.tensor([by_hand.tokenizer().encode(prompt)])
        with by_hand.hooked(model, changes):
            new = model.generate(asked, max_new_tokens=4, do_sample=False)[0, asked.shape[1] :]
        assert text.strip() == by_hand.tokenizer().decode(new, skip_special_tokens=True)


@pytest.mark.parametrize(
    ("family", "site", "layer"),
    [("gpt2", "resid", 0), ("gpt2", "resid", 3), ("opt", "neurons", 2), ("bloom", "resid", 1)],
)
def test_strengths_that_share_a_batch_write_as_each_would_alone(family, site, layer, monkeypatch):
    run, given = by_hand.probed(model := by_hand.model(family), site, site=site, layers=layer)
    model.generation_config.eos_token_id = ends = [*range(3, 100, 6)]  # rows leave at any step
    monkeypatch.setitem(generation.BATCH_TOKENS, "cpu", 70)  # and the rows need several batches
    prompts = ["the work was", "the work was very good and", "the work is a"]
    effects = aqstore.steer(
        run, dataset=prompts, strengths="-9,-1,2,9", draws=0, max_tokens=5, answer="good", **given
    )
    written = effects.tables["generations"]
    for strength, prompt, text in written.itertuples(index=False):
        asked = torch.tensor([by_hand.tokenizer().encode(prompt)])
        with by_hand.hooked(model, adding(run, strength, (site, layer))):
            new = model.generate(asked, max_new_tokens=5, do_sample=False)[0, asked.shape[1] :]
        kept = [token for token in new.tolist() if token not in ends]
        assert text.strip() == by_hand.tokenizer().decode(kept, skip_special_tokens=True)
    assert written["prompt"].tolist() == prompts * 5
    assert written["text"].nunique() > 3
    assert written["text"].str.split().str.len().nunique() > 1
    expected = chances(model, adding(run, 9, (site, layer)), prompts)[:, ids("good")].mean()
    assert effects.frame["value"].iloc[-2] == pytest.approx(expected, rel=1e-3)


def test_more_strengths_rerun_only_the_later_blocks_and_add_no_step_of_generation(monkeypatch):
    run, given = by_hand.probed(model := by_hand.model())
    model.generation_config.eos_token_id = None
    block, calls = type(model.model.layers[0]), Counter()
    forward = block.forward

    def counted(self, *args, **options):
        calls[self.self_attn.layer_idx] += 1
        return forward(self, *args, **options)

    def count(strengths):
        calls.clear()
        aqstore.steer(run, dataset=PROMPTS, strengths=strengths, draws=2, max_tokens=2, **given)
        return calls.copy()

    monkeypatch.setattr(block, "forward", counted)
    assert count("1,2,3") - count("1") == {2: 2 * 3}  # for two strengths and their controls


def test_likely_tokens_that_read_alike_keep_their_own_probabilities(monkeypatch):
    model, tokenizer = by_hand.model(), by_hand.tokenizer()
    rows = [{"text": f"{word} is", "label": n % 2} for n, word in enumerate(by_hand.WORDS)]
    store = aqstore.extract(model, rows, tokenizer=tokenizer, pool="mean")
    run = aqstore.probe(store, layers=2, controls=False)
    # As Llama's does for "the" with a space before it and without.
    monkeypatch.setattr(type(tokenizer), "decode", lambda *_, **__: "the")
    effects = aqstore.steer(
        run, dataset=PROMPTS, strengths=0, draws=0, generate=0, model=model, tokenizer=tokenizer
    )
    found, expected = effects.frame.query("quantity == 'probability'"), chances(model).mean(0)
    assert ids(*found["token"]) == np.argsort(-expected)[:5].tolist()
    assert found["value"].tolist() == pytest.approx(expected[ids(*found["token"])], rel=1e-3)


def test_a_strength_is_a_length_in_the_models_own_units():
    run, given = by_hand.probed(model := by_hand.model())
    effects = aqstore.steer(run, draws=0, generate=0, **given)
    last = effects.frame.iloc[-1]
    values = aqstore.open(run.store_path).activations(2).compute()
    assert last["strength"] == pytest.approx(2 * np.sqrt(values.var(0).sum()), rel=0.05)
    with torch.no_grad():
        moved = [
            by_hand.run(model, "good", own, ("resid", 2)).mean(0)
            for own in ({}, adding(run, last["strength"]))
        ]
    assert (moved[1] - moved[0]).norm() == pytest.approx(last["strength"])
    shift = run.predict(np.array(moved), 2)["prediction"].diff()[1]
    assert last["probe_shift"] == pytest.approx(shift, rel=1e-4)
    unsteered = effects.frame.query("strength == 0")
    assert (unsteered["change"] == 0).all()


def test_a_lexicon_gives_the_prompts_and_the_words():
    run, given = by_hand.probed(model := by_hand.model())
    effects = aqstore.steer(run, strengths=2, draws=0, **given)
    prompts = ["the work was", "we rate this", "this is very"]
    assert effects.tables["generations"]["prompt"].unique().tolist() == prompts
    found = effects.frame.query("strength == 2 and quantity == 'probability'")
    scores = by_hand.lexicon(model).set_index("word")["score"][found["token"]]
    assert found["kind"].tolist() == ["answer"] * 5 + ["distractor"] * 5
    assert scores.iloc[:5].min() > 0.79 > 0.21 > scores.iloc[5:].max()
    expected = chances(model, adding(run, 2), prompts)[:, ids(*found["token"])].mean(0)
    assert found["value"].tolist() == pytest.approx(expected, rel=1e-3)


def test_an_encoder_fills_its_mask_toward_a_class():
    run, given = by_hand.probed(model := by_hand.model("bert"), target="tier")
    effects = aqstore.steer(run, toward="1", strengths=2, draws=0, answer="good", **given)
    prompts = [own.replace("{word}", "w72") for own in by_hand.TEMPLATES]
    changes = adding(run, 2, weights=[-0.25, 1, -0.25, -0.25, -0.25])
    expected = chances(model, changes, prompts, at=4)[:, ids("good")].mean()
    assert effects.frame["value"].iloc[-2] == pytest.approx(expected, rel=1e-3)
    assert [*effects.tables] == ["effects"]


def test_the_command_on_a_store_with_no_lexicon(printed):
    folder, model = by_hand.saved(Path("model")), by_hand.model()
    rows = [
        {"text": f"{word} is", "label": number % 2} for number, word in enumerate(by_hand.WORDS)
    ]
    run = aqstore.probe(aqstore.extract(folder, rows, pool="mean"), layers=2, controls=False)
    command = (
        "steer",
        run.path,
        "--model",
        folder,
        "--strengths",
        "-1,1",
        "--draws",
        1,
        "--limit",
        99,
    )
    records = json.loads(printed(*command, "--json"))
    likeliest = np.sort(chances(model, prompts=[row["text"] for row in rows]).mean(0))[::-1]
    found = [own["value"] for own in records if own["strength"] == 0 and own["token"]]
    assert found == pytest.approx(likeliest[:5], rel=1e-3)
    assert f"{records[-1]['change']:.3f}" in printed(*command)


def test_mistakes():
    run, given = by_hand.probed(by_hand.model())
    for options, message in [
        ({"strengths": "1,much"}, "--strengths takes numbers"),
        ({"strengths": [np.inf]}, "--strengths takes numbers"),
        ({"toward": 1}, "names a class"),
        ({"answer": "good", "distractor": "good w1"}, "begin with the same token"),
        ({"answer": "nonesuch"}, "no token"),
        ({"draws": -1}, "--draws takes"),
    ]:
        with pytest.raises(aqstore.AqstoreError, match=message):
            aqstore.steer(run, **given | options)
    network = aqstore.probe(run.store_path, target="score", layers=2, probe="mlp", controls=False)
    for call in (
        aqstore.steer,
        lambda *run, **given: aqstore.ablate(*run, direction=True, **given),
    ):
        with pytest.raises(aqstore.AqstoreError, match="An MLP has no direction"):
            call(network, **given)
