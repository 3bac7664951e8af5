"""Interventions in a report, from tables in the form that they are saved in."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from reported import Page, lexicon_run, numbers

import aqstore
from aqstore.analysis.saving import save

NO_NUMBERS = dict.fromkeys(["low", "high", "control", "control_low", "control_high"])
CONTROLS = {"control": 0.01, "control_low": -0.02, "control_high": 0.03}


def saved(folder, kind, effects, settings=None, **tables):
    tables["effects"] = pd.DataFrame(NO_NUMBERS | effects)
    save(Path(folder), kind, tables, remarks=[f"Of {kind}."], settings=settings or {})
    return folder


def patched(restored, **cells):
    nothing = dict.fromkeys(["layer", "head", "neuron"])
    effects = nothing | {"span": "all", "method": "exact", "restored": restored} | cells
    effects.setdefault("component", [f"part {n}" for n in range(len(restored))])
    return saved("patch", "patch", effects, {"dataset": str(Path("pairs.csv").absolute())})


def test_patched_heads_are_mapped_and_need_no_probe_run():
    layer, head = np.divmod(np.arange(16), 4)
    restored = np.where(np.arange(16) == 6, 0.8, 0.0)
    page = Page(patched(restored, site="heads", layer=layer, head=head), csv=True)
    cell = numbers("patching-by-head-span-all-exact").query("value > 0")
    assert cell[["layer", "head", "value"]].to_numpy().tolist() == [[1, 2, 0.8]]
    assert "Of patch. Patching part 6 restores 0.80 of the effect, the most of 16" in page.summary
    assert page.texts("pre")[0] == "aqstore patch --dataset pairs.csv"


def test_of_many_neurons_only_the_leading_ones_are_drawn():
    restored = np.random.default_rng(0).normal(size=30_000)
    folder = patched(restored, site="neurons", layer=1, neuron=range(30_000), **CONTROLS)
    assert "12 largest in size, of 30,000" in Page(folder, csv=True).texts("figure")[0]
    shown = numbers("patching-neurons-span-all-exact").groupby("series")["value"].agg(list)
    np.testing.assert_allclose(shown["measured"], restored[np.argsort(-abs(restored))[:12]])
    assert shown["random controls"] == [0.01] * 12


def test_layers_have_a_curve_for_each_span_and_a_set_has_a_bar():
    spans = ["word", "word", "last", "last", "all"]
    page = Page(patched([1, 0.5, 0, None, 0.7], site="mlp", layer=[1, 2, 1, 2, None], span=spans))
    assert page.titles == ["Patching mlp by layer (exact)", "Patching mlp (span all, exact)"]
    assert {"span word", "span last", "part 4"} < {*page.texts("svg text")}


def test_a_runs_ablations_and_steering_follow_its_probes():
    results = lexicon_run(layers="3", controls=False)
    effects = {"ablated": ["top 1", "top 2"], "count": [1, 2], "quantity": "r2", "intact": 0.9}
    effects |= {"value": [0.8, 0.5], "change": [-0.1, -0.4], "p": None, "reason": None}
    ranking = {"layer": 1, "head": [1, 0], "component": ["1:1", "1:0"], "share": [0.7, 0.3]}
    saved("run/interventions/a", "ablate", effects | CONTROLS, ranking=pd.DataFrame(ranking))
    effects = {"strength": [2.0, -2.0, 0.0], "quantity": "kl", "value": [0.3, 0.2, 0]} | CONTROLS
    texts = pd.DataFrame({"strength": [2.0], "prompt": ["It is"], "text": ["<b>good</b>"]})
    saved("run/interventions/b", "steer", effects, {"strengths": [-2, 2]}, generations=texts)

    page = Page(results, csv=True)
    assert numbers("ablation-r2")["value"].tolist() == [-0.1, -0.4, 0.01, 0.01]
    assert numbers("steering-kl-divergence")["value"].tolist() == [0.2, 0, 0.3, *[0.01] * 3]
    assert "Ranking by head" in page.titles
    assert "<b>good</b>" in page.texts("td")
    assert "aqstore steer run --strengths -2,2" in page.texts("pre")

    Path("run/interventions/b/effects.parquet").unlink()
    with pytest.raises(aqstore.AqstoreError, match="Run `aqstore steer` again"):
        aqstore.report(results)
