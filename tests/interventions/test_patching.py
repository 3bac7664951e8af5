"""Patching, held to plain hooks on one prompt at a time."""

import json
import sys
from pathlib import Path

import by_hand
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import aqstore
from aqstore.interventions.estimates import ratios
from aqstore.interventions.patching import running, sweep
from aqstore.models.anatomy import PACKING_FAMILIES

PAIRS = by_hand.pairs()


def patched(model, pairs=PAIRS, **options):
    options = {"draws": 0} | options
    return aqstore.patch(model=model, tokenizer=by_hand.tokenizer(), dataset=pairs, **options).frame


def logit_difference(model, pair, text, changes=()):
    ids = by_hand.tokenizer().convert_tokens_to_ids([pair.answer, pair.distractor])
    at = by_hand.tokenizer().encode(text).index(95) if "w72" in text else -1
    return -by_hand.run(model, text, changes)[at, ids].diff()[0]


@torch.no_grad()
def restored(
    model, pairs, features, tokens=slice(None), donors=slice(None), effect=logit_difference
):
    """`features` has a slice for each (site, layer) to patch."""
    gains = gaps = 0
    for pair in pairs.itertuples():
        changes = {}
        for point, own in features.items():
            clean = by_hand.run(model, pair.clean, read=point)

            def swap(values, clean=clean, own=own):
                values[tokens, own] = clean[donors][tokens, own]
                return values

            changes[point] = swap
        before = effect(model, pair, pair.corrupted)
        gains += effect(model, pair, pair.corrupted, changes) - before
        gaps += effect(model, pair, pair.clean) - before
    return float(gains / gaps)


@torch.no_grad()
def oriented(model, pairs):
    """With each answer the one that the clean prompt favours, so that gaps do not cancel."""
    gaps = [[logit_difference(model, own, text) for text in own[1:3]] for own in pairs.itertuples()]
    swapped = pairs.rename(columns={"answer": "distractor", "distractor": "answer"})
    wrong = np.diff(gaps)[:, 0] > 0
    return pd.concat([pairs[~wrong], swapped[wrong]]).sort_index()


def head(number):
    return slice(number * by_hand.HEAD, (number + 1) * by_hand.HEAD)


@pytest.mark.parametrize(
    "family", [*sorted(PACKING_FAMILIES), "bloom", "opt", "granite", *by_hand.ENCODERS]
)
def test_heads_restore_what_plain_hooks_do(family):
    capped = {"gemma2": {"final_logit_softcapping": 1.0}, "granite": {"logits_scaling": 3.0}}
    model = by_hand.model(family, **capped.get(family, {}))
    pairs = oriented(model, by_hand.pairs(3, " w72 ." * (family in by_hand.ENCODERS)))
    found = patched(model, pairs)
    assert len(found) == 12
    for row in found.iloc[[1, 6, 11]].itertuples():
        expected = restored(model, pairs, {("heads", row.layer): head(row.head)})
        assert row.restored == pytest.approx(expected, abs=2e-4)
    assert found["restored"].abs().max() > 0.01
    assert not by_hand.has_hooks(model)


@pytest.mark.parametrize("family", ["gpt2", "llama", "bloom", "bert"])
def test_a_whole_layer_restores_everything(family):
    model = by_hand.model(family)
    pairs = oriented(model, by_hand.pairs(20, " w72" * (family == "bert")))
    found = patched(model, pairs, site="resid", draws=3)
    assert found["layer"].tolist() == [0, 1, 2, 3]
    assert found[["restored", "low", "high"]].to_numpy() == pytest.approx(1, abs=1e-3)
    assert found["head"].isna().all()
    assert ((found["control"] - 1).abs() > 0.01).all()


def test_an_empty_patch_changes_nothing():
    found = patched(by_hand.model(), site="resid", span="before", draws=2)
    assert found[["restored", "control_low", "control_high"]].to_numpy() == pytest.approx(
        0, abs=1e-5
    )


def test_spans_of_tokens():
    model, pairs = by_hand.model(), PAIRS.iloc[::2]  # whose fifth token differs
    found = patched(model, pairs, site="resid", layers=1, span="word,after,last,4-5")
    spans = slice(4, 5), slice(5, None), slice(-1, None), slice(4, 6)
    expected = [restored(model, pairs, {("resid", 1): slice(None)}, own) for own in spans]
    assert found["restored"].tolist() == pytest.approx(expected, abs=1e-4)


def test_named_components_go_together_against_random_sets():
    model = by_hand.model()
    (found,) = patched(model, components="1:0,3:2", draws=2).itertuples()
    features = {("heads", 1): head(0), ("heads", 3): head(2)}
    assert found.restored == pytest.approx(restored(model, PAIRS, features), abs=1e-4)
    assert (found.component, found.layer) == ("1:0,3:2", pd.NA)
    # Every random set of twelve heads is all the heads.
    every = [f"{layer}:{number}" for layer in (1, 2, 3) for number in range(4)]
    (whole,) = patched(model, components=every, draws=2).itertuples()
    assert whole.control_low == pytest.approx(whole.restored, abs=1e-5)
    (one,) = patched(model, site="neurons", components="2:7").itertuples()
    assert one.restored == pytest.approx(restored(model, PAIRS, {("neurons", 2): 7}), abs=1e-5)


def test_a_random_direction_moves_each_token_as_far_as_the_patch():
    own, clean = torch.randn(2, 5, 16, generator=torch.Generator().manual_seed(0))
    moved = sweep.Patch({}, "all", noise=0)(("resid", 1), own, clean) - own
    assert torch.allclose(moved.norm(dim=1), (clean - own).norm(dim=1))


@pytest.mark.parametrize(
    ("family", "site"), [("gpt2", "heads"), ("llama", "neurons"), ("bert", "heads")]
)
def test_attribution_is_the_gradient_times_the_difference(family, site):
    model, pairs = by_hand.model(family), by_hand.pairs(4, " w72" * (family == "bert"))
    found = patched(model, pairs, site=site, layers="2", method="attribution")
    assert all(weight.grad is None for weight in model.parameters())
    gains = gaps = 0
    for pair in pairs.itertuples():
        clean, own = (by_hand.run(model, t, read=(site, 2)).detach() for t in pair[1:3])
        effect = logit_difference(
            model, pair, pair.corrupted, {(site, 2): lambda _, own=own: own.requires_grad_()}
        )
        gains += ((clean - own) * torch.autograd.grad(effect, own)[0]).sum(0).detach()
        gaps += (logit_difference(model, pair, pair.clean) - effect).item()
    expected = gains.reshape(len(found), -1).sum(1).numpy() / gaps
    assert found["restored"].to_numpy() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("method", ["exact", "attribution"])
def test_how_pairs_are_cut_up_changes_nothing(method, monkeypatch):
    model = by_hand.model()
    whole = patched(model, method=method, span="all,last")
    monkeypatch.setattr(running, "KEPT_BYTES", 9000)
    monkeypatch.setattr(sweep, "PATCHES_AT_ONCE", 3)
    pd.testing.assert_frame_equal(patched(model, method=method, span="all,last"), whole, atol=1e-3)


def test_only_what_a_patch_can_change_is_computed(monkeypatch):
    model, counts = by_hand.model(), []
    stem = "the work was very truly " * 8
    pairs = pd.DataFrame([(f"{stem} good .", f"{stem} bad .", "w1", "w2")], columns=PAIRS.columns)
    block = type(model.model.layers[0])
    forward = block.forward

    def counted(self, hidden_states, *args, **options):
        counts.append(hidden_states.shape[:2].numel())
        return forward(self, hidden_states, *args, **options)

    monkeypatch.setattr(block, "forward", counted)
    patched(model, pairs)
    # The stem once for four heads, through three, two and one blocks.
    assert counts[-6:] == [41 + 4 * 2] * 6
    assert counts[-7] != counts[-1]


def test_unequal_pairs_align_on_their_spans_or_are_refused_by_name():
    model = by_hand.model()
    pairs = pd.DataFrame(
        [("the very good work is", "the bad work is", "w1", "w2")], columns=PAIRS.columns
    )
    with pytest.raises(
        aqstore.AqstoreError, match=r"row 7 \('the very good work is' and .* 6 and 5"
    ):
        patched(model, pd.concat([PAIRS, pairs]))
    marked = pairs.assign(clean_span="very good", corrupted_span="bad")
    swapped = marked.set_axis(
        ["corrupted", "clean", "answer", "distractor", "corrupted_span", "clean_span"], axis=1
    )
    for own, donors in ((marked, [0, 1, 3, 4, 5]), (swapped, [0, 1, 2, 2, 3, 4])):
        expected = restored(model, own, {("heads", 2): head(0)}, donors=donors)
        assert patched(model, own)["restored"][4] == pytest.approx(expected, abs=1e-4)
    with pytest.raises(aqstore.AqstoreError, match="rest must then be equally long"):
        patched(model, marked.assign(clean_span="good"))


def test_hooks_are_gone_after_an_error(monkeypatch):
    model = by_hand.model().train()
    before = patched(model)

    def fail(*_):
        assert by_hand.has_hooks(model)
        raise KeyboardInterrupt

    with monkeypatch.context() as broken:
        broken.setattr(sweep.Patch, "__call__", fail)
        with pytest.raises(KeyboardInterrupt):
            patched(model, layers=3)
    assert not by_hand.has_hooks(model)
    assert model.training
    pd.testing.assert_frame_equal(patched(model), before)


def test_the_interval_holds_the_ratios_that_a_t_test_allows():
    random = np.random.default_rng(0)
    gaps = random.normal(3, 1, 12)
    gains = 0.4 * gaps + random.normal(0, 0.5, 12)
    (value,), (low,), (high,) = ratios(gains[:, None], gaps)
    assert value == pytest.approx(gains.sum() / gaps.sum())
    assert [stats.ttest_1samp(gains - r * gaps, 0).pvalue for r in (low, high)] == pytest.approx(
        [0.05] * 2
    )
    assert np.isnan(ratios(gains[:, None], gaps - 2.9)[1:]).all()


def test_repeats_of_a_pair_do_not_narrow_the_interval():
    pairs = oriented(model := by_hand.model(), by_hand.pairs(12))
    once = patched(model, pairs)
    assert (once["low"] < once["restored"]).all()
    pd.testing.assert_frame_equal(patched(model, pd.concat([pairs] * 3)), once, atol=1e-4)
    assert patched(model, pairs.assign(group=[0, 1] * 6))["low"].isna().all()


def test_twins_with_one_effect_give_no_share():
    found = aqstore.patch(
        model=by_hand.model(),
        tokenizer=by_hand.tokenizer(),
        dataset=PAIRS.assign(corrupted=PAIRS["clean"]),
    )
    assert {(own["restored"], own["reason"]) for own in found.records} == {
        (None, "the effect is the same in clean and corrupted prompts")
    }


@pytest.mark.parametrize(
    ("family", "kind", "target"),
    [("llama", "linear", "score"), ("bert", "mlp", "score"), ("gpt2", "linear", "tier")],
)
def test_a_probes_read_out_on_two_tiers_of_its_store(family, kind, target):
    model, folder = by_hand.model(family), by_hand.saved(Path("model"), family)
    store = aqstore.extract(
        folder, by_hand.lexicon(model), templates=by_hand.TEMPLATES, pool="mean"
    )
    run = aqstore.probe(store, target=target, layers=2, probe=kind, controls=False)
    effects = aqstore.patch(run, model=folder)
    assert effects.path.parent == run.path / "interventions"
    assert effects.frame["layer"].unique().tolist() == [1, 2]

    pairs, rows = effects.tables["pairs"], store.rows.set_index("text")
    clean, corrupted = (rows.loc[pairs[side]].reset_index() for side in ("clean", "corrupted"))
    assert (set(clean["tier"]), set(corrupted["tier"])) == ({4}, {0})
    assert clean["template_id"].equals(corrupted["template_id"])
    assert pairs["group"].nunique() == clean["word"].nunique() == corrupted["word"].nunique() == 7

    def effect(model, _, text, changes=()):
        values = by_hand.run(model, text, changes, ("resid", 2)).mean(0, keepdim=True).numpy()
        if target == "tier":
            return np.diff(run.pipeline(2).decision_function(values)[0, [0, 4]])[0]
        return run.predict(values, 2)["prediction"][0]

    expected = restored(model, pairs, {("heads", 1): head(3)}, effect=effect)
    assert effects.frame["restored"][3] == pytest.approx(expected, abs=1e-4)
    assert aqstore.patch(run, model=folder, site="resid", draws=0).frame[
        "restored"
    ].tolist() == pytest.approx([1] * 3, abs=1e-4)


def test_a_streamed_model_patches_alike():
    model = by_hand.model(num_hidden_layers=6)
    folder = by_hand.saved(Path("model"), num_hidden_layers=6)
    store = aqstore.extract(
        folder, by_hand.lexicon(model), templates=by_hand.TEMPLATES[:1], pool="last"
    )
    run = aqstore.probe(store, target="score", layers=6, controls=False)
    small = {"model": folder, "memory": "150kB", "device": "cpu"}
    with pytest.raises(aqstore.AqstoreError, match="gradients need all of it"):
        aqstore.patch(run, method="attribution", **small)
    whole = aqstore.patch(run, model=folder, layers="1,5").frame
    pd.testing.assert_frame_equal(aqstore.patch(run, layers="1,5", **small).frame, whole, atol=1e-4)


def test_rows_pair_up_by_pair_id():
    model = by_hand.model()
    rows = PAIRS.reset_index(names="pair_id").melt(
        ["pair_id", "answer", "distractor"], value_name="text"
    )
    rows = rows.assign(label=rows["variable"] == "clean").sample(frac=1, random_state=0)
    lone = pd.DataFrame({"pair_id": [9], "text": "good", "label": True, "variable": "clean"})
    expected = patched(model)
    pd.testing.assert_frame_equal(patched(model, pd.concat([rows, lone])), expected, atol=1e-4)
    sides = {"clean": "variable=clean", "corrupted": "variable!=clean"}
    pd.testing.assert_frame_equal(patched(model, rows, **sides), expected, atol=1e-4)
    with pytest.raises(aqstore.AqstoreError, match="pair_id 9 has more than one clean row"):
        patched(model, pd.concat([rows, lone, lone]))


def test_the_command_reads_a_spreadsheets_file(printed):
    folder = by_hand.saved(Path("model"))
    PAIRS.rename(columns=str.title).to_csv("pairs.csv", sep=";", index=False, encoding="utf-16")
    command = "patch", "--model", folder, "--dataset", "pairs.csv"
    records = json.loads(printed(*command, "--json"))
    assert [(own["layer"], own["head"]) for own in records] == [
        (n, h) for n in (1, 2, 3) for h in range(4)
    ]
    assert [own["restored"] for own in records] == pytest.approx(
        patched(by_hand.model())["restored"].tolist(), abs=1e-5
    )
    saved = next(Path("results").glob("patch-*/effects.parquet"))
    assert f"{records[5]['restored']:.3f}" in next(
        line for line in printed(*command).splitlines() if "2:1" in line
    )
    assert len(pd.read_parquet(saved)) == 12
    assert "1.000" in printed(*command, "--site", "resid", "--draws", "1")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pairs": PAIRS.drop(columns="answer")}, "Add the columns answer and distractor"),
        ({"pairs": PAIRS.drop(columns="corrupted")}, "one named corrupted"),
        ({"pairs": PAIRS.assign(answer=["w1", None] * 3)}, "rows 2, 4, 6: 'answer' is empty"),
        ({"pairs": PAIRS.assign(answer="nonesuch")}, "'nonesuch' is no token"),
        ({"answer": "w1 w2", "distractor": "w1"}, "begin with the same token"),
        ({"pairs": ["good", "bad"]}, "say which rows are which"),
        ({"components": "1.2"}, "so 5.5 is 6:5"),
        ({"components": "4:0"}, "layers 1-3, each with heads 0-3"),
        ({"layers": 0}, "There is no layer 0"),
        ({"site": "final"}, "--site cannot be 'final'"),
        ({"span": "middle"}, "--span takes all"),
        ({"span": "3-40"}, "not within the tokens"),
        ({"site": "resid", "method": "attribution"}, "screens all heads"),
        ({"probe_layer": 2}, "Give RESULTS too"),
        ({"limit": 0}, "--limit takes a number"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(aqstore.AqstoreError, match=message):
        patched(by_hand.model(), **options)


def test_models_that_cannot_give_the_logits():
    with pytest.raises(aqstore.AqstoreError, match="each prompt needs one w72"):
        patched(by_hand.model("bert"))
    with pytest.raises(aqstore.AqstoreError, match="Load the model with AutoModelForCausalLM"):
        patched(by_hand.model().model)


@pytest.mark.download
def test_the_known_heads_of_indirect_objects(monkeypatch):
    monkeypatch.setattr(sys, "path", [str(Path(__file__).parents[2] / "benchmarks"), *sys.path])
    import indirect_objects

    found = aqstore.patch(model="openai-community/gpt2", dataset=indirect_objects.pairs(16)).frame
    order = [f"{own.layer - 1}.{own.head}" for own in found.sort_values("restored").itertuples()]
    assert set(order[-4:]) == {"5.5", "7.9", "8.6", "8.10"}
    assert order[:2] == ["10.7", "11.10"]
    assert (found.nsmallest(2, "restored")["high"] < 0).all()
