"""Ablation, held to plain hooks and scikit-learn."""

import json
from pathlib import Path

import by_hand
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import aqstore
from aqstore.interventions.ablation import ablations, passes
from aqstore.interventions.estimates import sampled


def halves(run, effects):
    rows = aqstore.open(run.store_path).rows.join(effects.tables["rows"].set_index("row"))
    return rows[~rows["held_out"]], rows[rows["held_out"]]


@torch.no_grad()
def pooled(model, rows, changes=(), read=("resid", 2)):
    return np.array([by_hand.run(model, t, changes, read).mean(0).numpy() for t in rows["text"]])


def ridge(model, rows, changes=(), read=("resid", 2)):
    values = pooled(model, rows, changes, read)
    return make_pipeline(StandardScaler(), Ridge(10)).fit(values, rows["score"])


@torch.no_grad()
def loss(model, rows, changes=()):
    losses = [
        torch.nn.functional.cross_entropy(
            by_hand.run(model, text, changes)[:-1],
            torch.tensor(by_hand.tokenizer().encode(text)[1:]),
            reduction="none",
        )
        for text in rows["text"]
    ]
    return torch.cat(losses).mean().item()


def negativity(rows, predictions):
    words = rows.assign(predicted=predictions).groupby("word")[["predicted", "tier"]].mean()
    tiers = [words["predicted"][words["tier"] == tier] for tier in range(5)]

    def deltas(*pairs):
        found = [
            stats.mannwhitneyu(tiers[a], tiers[b]).statistic / len(tiers[a]) / len(tiers[b])
            for a, b in pairs
        ]
        return np.abs(2 * np.array(found) - 1).sum()

    return deltas((0, 1), (0, 2), (1, 2)) / deltas((2, 3), (2, 4), (3, 4))


def by_quantity(effects, column="value"):
    return effects.frame.set_index("quantity")[column]


@pytest.mark.parametrize(
    ("family", "site", "stored", "fill"),
    [
        ("gpt2", "heads", "resid,heads", "mean"),
        ("llama", "heads", "resid", "mean"),
        ("bloom", "neurons", "resid", "zero"),
    ],
)
def test_named_components_against_plain_hooks(family, site, stored, fill):
    run, given = by_hand.probed(model := by_hand.model(family), stored)
    effects = aqstore.ablate(run, site=site, components="1:1,2:3", fill=fill, draws=1, **given)
    training, held_out = halves(run, effects)
    assert not set(training["word"]) & set(held_out["word"])
    assert (len(training), len(held_out)) == (108, 108)

    changes, size = {}, by_hand.HEAD if site == "heads" else 1
    for layer, place in ((1, 1), (2, 3)):
        means = torch.tensor(pooled(model, training, read=(site, layer)).mean(0)) * (fill == "mean")
        mask = torch.arange(len(means)) // size == place
        changes[site, layer] = lambda own, mask=mask, means=means: torch.where(mask, means, own)
    frozen, values = ridge(model, training), pooled(model, held_out, changes)
    predicted = frozen.predict(values)
    expected = {
        "r2": r2_score(held_out["score"], predicted),
        "spearman": stats.spearmanr(held_out["score"], predicted).statistic,
        "r2_refitted": ridge(model, training, changes).score(values, held_out["score"]),
        "negativity_ratio": negativity(held_out, predicted),
        "loss": loss(model, held_out, changes),
    }
    assert by_quantity(effects)[[*expected]].to_dict() == pytest.approx(expected, abs=2e-4)
    intact = [frozen.score(pooled(model, held_out), held_out["score"]), loss(model, held_out)]
    assert by_quantity(effects, "intact")[["r2", "loss"]].tolist() == pytest.approx(
        intact, abs=1e-4
    )
    table = effects.frame
    assert (table["low"] <= table["change"]).all()
    assert (table["change"] <= table["high"]).all()
    assert not by_hand.has_hooks(model)


def test_the_one_head_that_carries_the_signal_is_found():
    model = by_hand.model(num_hidden_layers=6, num_attention_heads=8)
    with torch.no_grad():  # only head 2:5 brings the word to the last token
        for layer, block in enumerate(model.model.layers, 1):
            block.self_attn.o_proj.weight[:, (torch.arange(64) // 8 != 5) | (layer != 2)] = 0
            block.mlp.down_proj.weight[:] = 0
        model.model.layers[1].self_attn.v_proj.weight[:] = (torch.arange(32) == 0) / 4
        model.model.layers[1].self_attn.q_proj.weight[:] = 0
    run, given = by_hand.probed(model, pool="last", layers=6, where="template_id=2")
    effects = aqstore.ablate(run, top="1,2", draws=3, **given)
    ranking = effects.tables["ranking"]
    assert ranking["component"][0] == "2:5"
    assert (ranking["share"][1:] == 0).all()
    assert effects.frame["count"].unique().tolist() == [1, 2]
    found = effects.frame.iloc[0]
    assert found["intact"] > 0.5 > 0.01 > found["value"]
    assert found["high"] < -0.3
    assert found["control"] == pytest.approx(0, abs=1e-4)
    assert found["p"] == 1 / 4


def test_shares_are_the_first_order_loss_of_slope_in_the_training_rows():
    run, given = by_hand.probed(model := by_hand.model())
    found = {
        rank: aqstore.ablate(run, rank=rank, fill="zero", draws=0, **given)
        for rank in ("signal", "asymmetry")
    }
    training, _ = halves(run, found["signal"])
    frozen, step = ridge(model, training), 0.02

    def slopes(factor):
        scale = torch.where(torch.arange(32) // by_hand.HEAD == 2, factor, 1.0)
        predicted = frozen.predict(pooled(model, training, {("heads", 1): lambda own: own * scale}))
        parts = training["tier"] >= 0, training["tier"] <= 2, training["tier"] >= 2
        return np.array([np.polyfit(training["score"][own], predicted[own], 1)[0] for own in parts])

    every, low, high = (slopes(1 + step) - slopes(1 - step)) / (2 * step) / slopes(1)[0]
    shares = [
        own.tables["ranking"].set_index("component")["share"]["1:2"] for own in found.values()
    ]
    assert shares == pytest.approx([every, low - high], abs=2e-3)
    assert abs(low - high) > 0.01


def test_held_out_labels_do_not_reach_the_ranking(monkeypatch):
    run, given = by_hand.probed(by_hand.model())
    first, split = aqstore.ablate(run, draws=0, **given), passes.Halves.of

    def scrambled(*arguments):
        found = split(*arguments)
        found.held_out["code"] = 1 - found.held_out["code"]
        return found

    monkeypatch.setattr(passes.Halves, "of", scrambled)
    second = aqstore.ablate(run, draws=0, **given)
    pd.testing.assert_frame_equal(first.tables["ranking"], second.tables["ranking"])
    assert by_quantity(second, "intact")["r2"] < 0 < by_quantity(first, "intact")["r2"]


@pytest.mark.parametrize("layer", [1, 2])
def test_a_direction_against_plain_hooks(layer):
    run, given = by_hand.probed(model := by_hand.model())
    effects = aqstore.ablate(run, direction=True, layers=layer, draws=1, **given)
    training, held_out = halves(run, effects)
    scaler, fitted = ridge(model, training, read=("resid", layer))
    unit = torch.nn.functional.normalize(torch.tensor(fitted.coef_ / scaler.scale_).float(), dim=0)
    mean = torch.tensor(scaler.mean_).float()
    changes = {("resid", layer): lambda own: own - ((own - mean) @ unit)[:, None] * unit}
    score = ridge(model, training).score(pooled(model, held_out, changes), held_out["score"])
    expected = {"r2": score, "loss": loss(model, held_out, changes)}
    assert by_quantity(effects)[[*expected]].to_dict() == pytest.approx(expected, abs=2e-4)
    # At its own layer only rounding is left to rank.
    assert by_quantity(effects)[["spearman", "negativity_ratio"]].isna().all() == (layer == 2)


def test_a_directions_control_moves_each_token_as_far():
    random, point = np.random.default_rng(0), ("resid", 1)
    slopes, fills = {point: random.normal(size=(3, 16))}, {point: torch.ones(16)}
    ablation = ablations.of_directions("", {}, slopes, fills, slice(None), blinds=False)
    own = torch.tensor(random.normal(size=(5, 16))).float()
    real, drawn = (edit.change(None, point, own) for edit in (ablation.edit, ablation.control(0)))
    assert ablation.count == 2
    assert np.ptp((real - 1).numpy() @ slopes[point].T, axis=1) == pytest.approx(0, abs=1e-5)
    assert torch.allclose((real - own).norm(dim=1), (drawn - own).norm(dim=1), atol=1e-5)
    assert not torch.allclose(real, drawn, atol=0.1)


def test_an_encoders_classes():
    def labelled(model):
        return by_hand.lexicon(model).assign(
            label=lambda own: np.where(own["score"] > 0.5, "yes", "no")
        )

    run, given = by_hand.probed(model := by_hand.model("bert"), lexicon=labelled, target="label")
    effects = aqstore.ablate(run, components="1:0", fill="zero", draws=0, **given)
    training, held_out = halves(run, effects)
    frozen = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-9, max_iter=999))
    frozen.fit(pooled(model, training), training["label"])
    changes = {("heads", 1): lambda own: own * (torch.arange(32) >= by_hand.HEAD)}
    area = roc_auc_score(
        held_out["label"], frozen.decision_function(pooled(model, held_out, changes))
    )
    assert by_quantity(effects)["auroc"] == pytest.approx(area, abs=3e-3)
    assert effects.records[-1]["value"] is None
    assert "encoder" in effects.records[-1]["reason"]


def test_random_weights_are_never_given_the_trained_head():
    folder = by_hand.saved(Path("model"))
    store = aqstore.extract(
        folder, by_hand.lexicon(by_hand.model()), templates=by_hand.TEMPLATES, random_weights=True
    )
    run = aqstore.probe(store, target="score", layers=1, controls=False)
    assert "no trained head" in aqstore.ablate(run, model=folder, draws=0).records[-1]["reason"]


def test_a_sample_keeps_groups_whole_unless_they_are_few_and_large():
    groups = np.arange(1000) // 4
    assert set(np.bincount(groups[sampled(groups, 100)])) == {0, 4}
    assert np.bincount((groups % 5)[sampled(groups % 5, 100)]).tolist() == [20] * 5


def test_the_command_and_its_folder(printed):
    run, _ = by_hand.probed(by_hand.model())
    command = "ablate", run.path, "--model", by_hand.saved(Path("model")), "--draws", 1
    records = json.loads(printed(*command, "--json"))
    assert f"{records[0]['change']:.3f}" in printed(*command)
    (folder,) = (run.path / "interventions").iterdir()
    assert pd.read_parquet(folder / "effects.parquet")["change"].tolist() == [
        own["change"] for own in records
    ]
    assert "/" not in json.dumps(json.loads((folder / "ablate.json").read_text())["settings"])
    printed(*command, "--top", 1)
    assert len([*folder.parent.iterdir()]) == 2
    assert aqstore.open_results(run.path).records == run.records


def test_mistakes():
    run, given = by_hand.probed(by_hand.model())
    for options, message in [
        ({"direction": True, "top": 2}, "Give one of"),
        ({"site": "resid"}, "--site cannot be 'resid'"),
        ({"top": 9}, "from 1 to 8"),
        ({"layers": 3}, "cannot change"),
        ({"components": "3:0"}, "layers 1-2"),
        ({"fill": "noise"}, "--fill cannot be"),
        ({"limit": 12}, "needs 10 groups"),
        ({"target": "tier"}, "no target 'tier'"),
        ({"out": run.store_path / "inside"}, "inside a store"),
        ({"model": by_hand.model("gpt2")}, "not the store's model"),
    ]:
        with pytest.raises(aqstore.AqstoreError, match=message):
            aqstore.ablate(run, **given | options)
