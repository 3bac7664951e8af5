"""The analyses that need only a run and its store. Each adds to a sweep's findings."""

from contextlib import suppress

import numpy as np
import pandas as pd

from aqstore.analysis import asymmetry, depth
from aqstore.analysis.findings import Findings, lines, stacked
from aqstore.analysis.statistics import Undefined, eta_squared, tier_deltas
from aqstore.store.selection import layer_ranges


def layers(found: Findings) -> None:
    """Each layer's score, and which layers cannot tell the target's values apart."""
    sweep = found.sweep
    for layer, share in sweep.blind_layers.items():
        with found.item("Flag", "blind_layer", layer=layer, head=None) as record:
            record(share, sampled=True)
        found.remarks.append(
            f"Layer {layer} of {sweep.site}, {sweep.pool} pool, is blind: its vectors do not vary "
            "with the target's groups, so a gain from it says nothing of depth."
        )
    with found.item("H1", "tau", layer=None, head=None, metric=sweep.metric) as record:
        table = sweep.scores.rename_axis("layer").to_frame("score")
        blind = pd.array([sweep.is_blind(layer) for layer in table.index], "boolean")
        found.table("layers", table.assign(metric=sweep.metric, blind=blind))
        record(**depth.trend(sweep.scores), sampled=False)


def crystallisation(found: Findings) -> None:
    sweep = found.sweep
    shared = {"layer": None, "head": None, "metric": sweep.metric, "sampled": False}
    with found.item("H7", "ratio", **shared) as record:
        jump = depth.largest_jump(sweep.scores, sweep.by_layer[1])
        at = {"layer": jump["layer"], "from_layer": jump["layer"] - 1}
        record(jump["ratio"], **at, blind=sweep.is_blind(at["from_layer"]))
        record(
            jump["share"],
            "share",
            **at,
            total_gain=jump["total"],
            layers=layer_ranges(sweep.layers),
        )
        with found.item("H7", "depth", **shared | at) as record_depth:
            record_depth(jump["layer"] / max(sweep.stored_layers))
    if sweep.blind_layers:
        with found.item("H7", "ratio_without_blind_layers", **shared) as record:
            jump = depth.largest_jump(sweep.scores.drop([*sweep.blind_layers]), sweep.by_layer[1])
            record(jump["ratio"], layer=jump["layer"], from_layer=jump["layer"] - 1)


def words(found: Findings) -> None:
    """H3, H4 and Variance."""
    sweep, sample = found.sweep, found.sweep.sample
    with found.item("H3", "large_pairs") as record:
        found.table("words", sample.words.drop(columns="row"))
        predictions = sweep.word_predictions(sweep.outputs).rename("prediction")
        found.table("words", predictions.to_frame().join(sweep.word_errors(sweep.outputs)))
        found.table("words", sample.tiers.to_frame())
        found.table("tiers", deltas := tier_deltas(predictions, sample.tiers))
        record(deltas["large"].sum(), n=len(deltas))
        for low, high, delta, large in deltas.itertuples(index=False):
            record(delta, "delta", low_tier=low, high_tier=high, large=large)
    with found.item("H4", "pc1_share", layer=None, head=None) as record:
        by_layer = sample.by_word(sweep.by_layer[0])
        found.table("word_layers", stacked(by_layer, "prediction"))
        record(depth.first_component_share(by_layer))
    with found.item("Variance", "eta2_word") as record:
        record(eta_squared(sweep.per_row(sweep.outputs), sample.units.rename("word")))
    with found.item("Variance", "eta2_template") as record:
        templates = sample.column("template_id")
        if "language" in sample.rows:  # each language numbers its own
            templates = sample.rows["language"] + " " + templates.astype("string")
        record(eta_squared(sweep.per_row(sweep.outputs), templates.rename("template_id")))


def negativity(found: Findings) -> None:
    """H5, and where a store has several languages, N."""
    sweep, sample = found.sweep, found.sweep.sample
    ratio(found)
    languages = sample.rows["language"].unique() if sample.has_words else []
    if len(languages) > 1:
        for language in languages:
            ratio(found, language)
        found.remarks.append(
            "A word and its translations count as independent, so p-values over all languages, "
            "such as H5's, read low. N takes each language alone."
        )
    with found.item("H5", "ratio_equalised") as record:
        graded = sweep.graded(_predictions(found))
        test = asymmetry.against_null(*asymmetry.ratio_and_null(graded, equalise=True))
        record(test.pop("ratio"), **test)


def _predictions(found: Findings, language: str | None = None) -> pd.Series:
    sweep = found.sweep
    if sweep.sample.classes:
        raise Undefined("it needs a regressed target, such as `score`")
    if sweep.layer in sweep.blind_layers:
        raise Undefined(f"layer {sweep.layer} does not vary with the words")
    predictions = sweep.word_predictions(sweep.outputs)
    return predictions[sweep.sample.words["language"] == language] if language else predictions


def ratio(found: Findings, language: str | None = None) -> None:
    """H5's ratio against its null, or N's for one language."""
    id, about = ("N", {"language": language}) if language else ("H5", {})
    with found.item(id, "ratio", **about) as record:
        graded = found.sweep.graded(_predictions(found, language))
        test = asymmetry.against_null(*asymmetry.ratio_and_null(graded))
        low, high = asymmetry.relative_interval(graded)
        record(test["ratio"], null_median=test["null_median"], p=test["p"], n=len(graded.tiers))
        record(test["null_median"], "null_median")
        record(test["p"], "p")
        record(test["relative"], "relative", low=low, high=high)


def negativity_by_layer(found: Findings) -> None:
    sweep, tests = found.sweep, {}
    with suppress(Undefined):
        for layer, predictions in sweep.sample.by_word(sweep.by_layer[0]).items():
            with suppress(Undefined):
                if layer not in sweep.blind_layers:
                    graded = sweep.graded(predictions)
                    tests[layer] = asymmetry.against_null(*asymmetry.ratio_and_null(graded))
        found.table("layers", pd.DataFrame.from_dict(tests, orient="index"))


def heads(found: Findings) -> None:
    """E."""
    sweep, tests = found.sweep, {}
    with found.item("E", "top5_share", layer=None, head=None) as record:
        if sweep.head is None:
            raise Undefined("it needs a run of `probe --site heads --per-head`")
        sweep.graded(_predictions(found))  # to fail for the right reason
        for layer, head in sweep.fitted:
            outputs = sweep.per_row(sweep.all_outputs(layer, head)[sweep.sample.places])
            # A dead head predicts each fold's mean, whose ratio is an accident of the folds.
            spread = outputs.groupby(sweep.sample.rows["fold"]).std().max()
            if spread > 1e-6 * sweep.sample.truth.std() and layer not in sweep.blind_layers:
                with suppress(Undefined):
                    graded = sweep.graded(sweep.word_predictions(outputs.to_numpy()))
                    tests[layer, head] = asymmetry.ratio_and_null(graded)
        if not tests:
            raise Undefined("no head's predictions vary")
        table = pd.DataFrame(
            [asymmetry.against_null(*test) for test in tests.values()],
            pd.MultiIndex.from_tuples(list(tests), names=["layer", "head"]),
        )
        table["excess"] = (table["ratio"] - table["null_median"]).clip(lower=0)
        found.table("heads", table.assign(score=[sweep.fitted[cell] for cell in tests]))
        nulls = np.column_stack([null for _, null in tests.values()])
        record(**asymmetry.top_share(table["ratio"].to_numpy(), nulls), n=len(table))
        for test in lines(table.nlargest(asymmetry.TOP_HEADS, "excess")):
            record(test.pop("ratio"), "head_ratio", **test)
