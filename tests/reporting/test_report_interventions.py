"""A report holds the numbers of real interventions, on a tiny model with random weights."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from interventions import by_hand
from reported import Page, numbers

import aqstore
from aqstore.cli import main

ENDS, CONTROLS = ["value", "low", "high"], ["control", "control_low", "control_high"]


def patched(pairs=None, **options):
    (by_hand.pairs() if pairs is None else pairs).to_csv("pairs.csv", index=False)
    model = by_hand.saved("tiny")
    return aqstore.patch(model=model, dataset=Path("pairs.csv").absolute(), draws=2, **options)


def clear_pairs():
    """Each has the answer that its clean prompt favours most, so that the effect has intervals."""
    pairs, model = by_hand.pairs(), by_hand.model()
    ids = by_hand.tokenizer().convert_tokens_to_ids(by_hand.WORDS)
    for row, clean, corrupted, *_ in pairs.itertuples():
        gaps = (by_hand.run(model, clean) - by_hand.run(model, corrupted))[-1, ids]
        ends = [by_hand.WORDS[gaps.argmax()], by_hand.WORDS[gaps.argmin()]]
        pairs.loc[row, ["answer", "distractor"]] = ends
    return pairs


def repeats(command, effects, *more):
    """Whether a report's command gives these effects again."""
    done = CliRunner().invoke(main, [*shlex.split(command)[1:], *more, "--out", "again"])
    assert done.exit_code == 0, done.output
    first = pd.read_parquet(effects.path / "effects.parquet")
    return pd.read_parquet("again/effects.parquet").equals(first)


def test_patched_heads_are_mapped_and_need_no_probe_run():
    effects = patched(clear_pairs())
    page, table = Page(effects.path, csv=True), effects.frame
    expected = table[["layer", "head", "restored", "low", "high"]].astype(float)
    np.testing.assert_allclose(numbers("patching-by-head-span-all-exact"), expected)
    top = table.loc[table["restored"].idxmax()]
    assert (
        "Patching head {head} of layer {layer} restores {restored:.2f} of the effect (95% interval "
        "{low:z.2f} to {high:z.2f}), which none of the {0} heads exceeds; 95% of random controls "
        "give {control_low:z.2f} to {control_high:z.2f}."
    ).format(len(table), **top) in page.summary
    assert page.texts("header h3 a") == [f"tiny: patching heads ({effects.path.name})"]
    assert repeats(page.texts("pre")[0], effects)
    assert str(Path.cwd()) not in page.html


def test_of_many_neurons_the_leading_ones_are_drawn_and_called_estimates():
    table = (effects := patched(site="neurons")).frame
    page, shown = Page(effects.path, csv=True), numbers("patching-neurons-span-all-attribution")
    assert f"12 largest in size, of {len(table)}" in page.texts("figure")[0]
    largest = table.loc[table["restored"].abs().nlargest(12).index].nlargest(12, "restored")
    assert shown["component"].tolist() == [*largest["component"], "random controls"]
    np.testing.assert_allclose(shown["value"][:-1], largest["restored"])
    np.testing.assert_allclose(shown[ENDS].iloc[-1], table[CONTROLS].iloc[0])
    assert "is estimated to restore" in page.summary


def test_layers_have_a_curve_for_each_span_and_a_set_has_a_bar():
    layers, both = patched(site="mlp", span="word,last"), patched(site="mlp", components="1,2")
    page = Page(layers.path, both.path, csv=True)
    assert page.titles == ["Patching mlp by layer", "Patching mlp (span all, exact)"]
    curves, last = numbers("patching-mlp-by-layer"), layers.frame.query("span == 'last'")
    np.testing.assert_allclose(curves.query("series == 'span last'")["value"], last["restored"])
    controls = curves.query("series == 'random controls: span last'")
    np.testing.assert_allclose(controls[ENDS], last[CONTROLS])
    assert f"Patching mlp 1,2 restores {both.frame['restored'].item():z.2f}" in page.summary


def test_the_summary_says_when_a_share_means_nothing():
    pairs = clear_pairs()
    pairs.loc[::2, ["answer", "distractor"]] = pairs.loc[::2, ["distractor", "answer"]].to_numpy()
    assert "shares of that gap mean nothing" in Page(patched(pairs).path).summary


def test_a_runs_interventions_follow_its_probes_with_commands_that_repeat_them():
    results, _ = by_hand.probed(by_hand.model(), "resid,heads", out="run")
    given = {"model": by_hand.saved("tiny"), "draws": 2}
    steered = aqstore.steer(results, strengths="2,-1", generate=1, max_tokens=2, **given)
    ablated = aqstore.ablate(results, top="1,2", **given)
    sides = {"clean": {"tier": [3, 4]}, "corrupted": ["tier!=3,4", "tier!=2"]}
    swapped = aqstore.patch(results, site="resid", layers=1, **sides, **given)
    page = Page(results, csv=True)
    assert [title.partition(" (")[0] for title in page.texts("header h3 a")[1:]] == [
        "run: patching resid, tier=3,4 into tier!=3,4 and tier!=2",
        "run: ablating heads, ranked by signal",
        "run: steering score at layer 2",
    ]

    r2, odds = ablated.frame.query("quantity == 'r2'"), steered.frame.query("quantity != 'kl'")
    expected = [*r2[["change", "low", "high"]].to_numpy(), *r2[CONTROLS].to_numpy()]
    np.testing.assert_allclose(numbers("ablation-r2")[ENDS], expected)
    said = "Without {ablated}, R² changes from {intact:z.3f} by {change:+z.3f}"
    assert said.format(**r2.iloc[0]) in page.summary
    ranking = ablated.tables["ranking"]
    np.testing.assert_allclose(numbers("ranking-by-head")["value"], ranking["share"])
    assert numbers("leading-heads")["component"].tolist() == ranking["component"].tolist()

    answers, odds = odds.query("kind == 'answer'"), odds.query("quantity == 'logit_difference'")
    expected = [*odds[ENDS].to_numpy(), *odds[CONTROLS].to_numpy()]
    np.testing.assert_allclose(numbers("steering-logit-difference")[ENDS], expected)
    shown = numbers("steering-probability-of-each-answer")
    assert shown["series"].tolist() == answers["token"].tolist()
    np.testing.assert_allclose(shown[ENDS + CONTROLS], answers[ENDS + CONTROLS])
    said = "are {1:z.2f}. At strength -1 they are {0:z.2f};"
    assert said.format(*odds["value"]) in page.summary
    assert {*steered.tables["generations"]["text"]} < {*page.texts("td")}

    for command, effects in zip(page.texts("pre")[2:], (swapped, ablated, steered), strict=False):
        assert repeats(command, effects, "--model", "tiny")
        Path("again").rename(effects.path.name)
    assert Page(steered.path).texts("pre")[0].startswith("aqstore steer run --")

    (steered.path / "effects.parquet").unlink()
    with pytest.raises(aqstore.AqstoreError, match="Run `aqstore steer` again"):
        aqstore.report(results)
