"""Interventions on other probes, stores and runs than a lexicon's mean of the stream."""

import shutil
from pathlib import Path

import by_hand
import numpy as np
import pandas as pd
import pytest
import torch

import aqstore
from aqstore.interventions.ablation import ablations

CHAT = "{% for m in messages %}</s> {{ m.content }} </s> {% endfor %}<s> a"
BRIEFLY = {"strengths": 1, "draws": 0, "max_tokens": 1}


def twins(**columns):
    rows = [
        {"text": f"{word} is {kind} .", "kind": kind, "pair_id": number, "topic": number % 6}
        for number, word in enumerate(by_hand.WORDS[:12])
        for kind in ("bad", "good")
    ]
    return pd.DataFrame(rows).assign(**columns)


def probed(rows, extracting=(), **options):
    given = {"model": by_hand.model(), "tokenizer": by_hand.tokenizer()}
    given["tokenizer"].chat_template = CHAT
    store = aqstore.extract(dataset=rows, **{"pool": "mean"} | dict(extracting), **given)
    return aqstore.probe(store, **{"layers": 2, "controls": False} | options), given


@pytest.mark.parametrize(
    ("site", "pool", "options"),
    [
        ("resid", "max", {"probe": "mlp"}),
        ("neurons", "word", {}),
        ("heads", "last", {"per_head": True}),
    ],
)
@torch.no_grad()
def test_any_probes_read_out_against_plain_hooks(site, pool, options):
    model = by_hand.model("mistral", sliding_window=3)
    run, given = by_hand.probed(model, site, pool, site=site, alphas=None, **options)
    effects = aqstore.patch(run, components="1:2", limit=3, draws=0, **given)
    head = max(run.records, key=lambda own: own["cv_value"] * (own["metric"] == "r2")).get("head")

    def read(text, changes=()):
        values = by_hand.run(model, text, changes, (site, 2))
        pooled = {"max": values.amax(0), "word": values[4], "last": values[-1]}[pool]
        own = pooled if head is None else pooled.split(by_hand.HEAD)[head]
        return run.predict(own[None].numpy(), 2, head=head)["prediction"][0]

    mask, ends = torch.arange(32) // by_hand.HEAD == 2, []
    for clean, corrupted in effects.tables["pairs"][["clean", "corrupted"]].to_numpy():
        donor = by_hand.run(model, clean, read=("heads", 1))
        changes = {("heads", 1): lambda own, donor=donor: torch.where(mask, donor, own)}
        ends.append(np.array([read(corrupted, changes), read(clean)]) - read(corrupted))
    assert effects.frame["restored"][0] == pytest.approx(np.divide(*np.sum(ends, 0)), abs=1e-4)


def test_patching_keeps_the_runs_groups_and_takes_its_classes():
    # A column named `word` need not mark anything, where no pool reads it.
    run, given = probed(twins(word="lemma"), target="kind", group="topic")
    pairs = aqstore.patch(run, layers=1, **given).tables["pairs"]
    assert pairs["group"].tolist() == [*range(6)] * 2
    assert pairs["clean"].str.endswith("good .").all()
    pairs = aqstore.patch(run, layers=1, group="pair_id", **given).tables["pairs"]
    assert pairs["group"].nunique() == 12


@pytest.mark.parametrize("marked", [True, False])
def test_other_pairs_are_pooled_as_the_chats_of_the_store_were(marked):
    rows = twins(span="is") if marked else twins()
    run, given = probed(rows, {"pool": "word", "chat": True}, target="kind")
    bare = pd.DataFrame({"clean": ["good is"], "corrupted": ["bad is"]})
    alike, other = [bare, bare.assign(clean_span="is", corrupted_span="is")][:: -1 if marked else 1]
    assert len(aqstore.patch(run, dataset=alike, layers=1, **given).frame) == 4
    with pytest.raises(aqstore.AqstoreError, match="mark no span" if marked else "whole message"):
        aqstore.patch(run, dataset=other, layers=1, **given)


def test_rounding_is_not_scored_once_a_probes_head_is_gone():
    def labelled(model):  # longer prompts score higher, and a mean's rounding follows the length
        words = by_hand.lexicon(model)
        return words.assign(word=words["word"] + [" a" * int(9 * own) for own in words["score"]])

    run, given = by_hand.probed(by_hand.model(), "heads", lexicon=labelled, site="heads")
    found = aqstore.ablate(run, components="2:0,2:1,2:2,2:3", draws=0, **given).frame
    found = found.set_index("quantity")["value"]
    assert found[["spearman", "spearman_refitted", "negativity_ratio"]].isna().all()
    assert found["r2_refitted"] == pytest.approx(0, abs=0.01)


def test_a_probe_of_one_vector_has_nothing_to_ablate():
    run, given = by_hand.probed(by_hand.model(), pool="first")
    with pytest.raises(aqstore.AqstoreError, match="Every prompt is the same"):
        aqstore.ablate(run, **given)


def test_the_control_of_a_heads_direction_stays_in_that_head():
    random, point, head = np.random.default_rng(0), ("heads", 1), slice(8, 16)
    slopes = {point: random.normal(size=(1, 32)) * (np.arange(32) // 8 == 1)}
    ablation = ablations.of_directions("", {}, slopes, {point: torch.zeros(32)}, head, False)
    own = torch.tensor(random.normal(size=(5, 32))).float()
    real, drawn = (e.change(None, point, own) - own for e in (ablation.edit, ablation.control(0)))
    assert torch.allclose(real.norm(dim=1), drawn[:, head].norm(dim=1), atol=1e-5)


def test_a_class_that_the_halves_would_lack_is_named():
    texts = [f"{word} is" for word in by_hand.WORDS]
    run, given = probed(pd.DataFrame({"text": texts, "label": ["rare"] * 2 + ["no", "ok"] * 35}))
    for limit in (12, 72):
        with pytest.raises(aqstore.AqstoreError, match=r"fewer of .*rare\. Probe more rows"):
            aqstore.ablate(run, limit=limit, **given)


@torch.no_grad()
def test_steering_opens_the_slots_that_trained_the_probe_inside_their_chats():
    extracting = {"templates": by_hand.TEMPLATES, "chat": True}
    words = by_hand.lexicon(by_hand.model())
    run, given = probed(words, extracting, target="score", where="template_id=1")
    effects = aqstore.steer(run, answer="good", **BRIEFLY, **given)
    (prompt,) = effects.tables["generations"]["prompt"].unique()
    assert prompt == "</s> we rate this"
    *ids, good = given["tokenizer"].encode(f"{prompt} good", add_special_tokens=False)
    expected = given["model"](torch.tensor([ids])).logits[0, -1].softmax(0)[good].item()
    assert effects.frame["value"][0] == pytest.approx(expected, rel=1e-4)


def test_dead_neurons_add_nothing_to_the_usual_strengths():
    model = by_hand.model("opt")
    model.model.decoder.layers[1].fc1.bias.data[::2] = -99
    run, given = by_hand.probed(model, "neurons", site="neurons")
    values = aqstore.open(run.store_path).activations(2).compute()
    strongest = aqstore.steer(run, draws=0, generate=0, **given).frame["strength"].max()
    assert strongest == pytest.approx(2 * np.sqrt(values.var(0).sum()), rel=0.05)


def test_a_run_that_travelled_with_its_store(printed):
    run, given = probed(twins(), target="kind")
    calls = {aqstore.patch: {"layers": 1}, aqstore.ablate: {"draws": 0}, aqstore.steer: BRIEFLY}
    expected = [call(run, **options, **given).frame for call, options in calls.items()]
    printed("push", run.store_path, "copy.zip", "--results", run.path)
    shutil.rmtree(run.store_path)
    for (call, options), table in zip(calls.items(), expected, strict=True):
        effects = call(f"copy.zip/_results/{run.path.name}", **options, **given)
        pd.testing.assert_frame_equal(effects.frame, table)
        assert effects.path.parent == Path("results").absolute()
