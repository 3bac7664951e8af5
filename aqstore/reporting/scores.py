"""Exhibits of a run's scores: by layer, by head, and by the values of a column."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from aqstore.probing.controls.verdicts import RIVALS
from aqstore.probing.metrics import HEADINGS
from aqstore.reporting.drawing import bars, heat_map, lines
from aqstore.reporting.exhibits import TITLES, Exhibit
from aqstore.reporting.subjects import BASELINES, Subject

INTERVAL = {"ci_low": "low", "ci_high": "high"}
MOST_LEVELS = 20
BLIND = ", but it starts from a layer that cannot see the target, and says nothing of depth"


def by_layer(subject: Subject) -> Iterator[Exhibit]:
    """For each test set and metric, a curve for each site and pool, or a map of its heads."""
    shown = subject.scores[subject.scores["metric"].isin(subject.metrics)]
    for (test, metric), scores in shown.groupby(["test", "metric"], sort=False):
        if scores["value"].isna().all():
            continue
        heading, on = TITLES[str(metric)], f", on {test}" if test else ""
        scores = scores.rename(columns=INTERVAL)
        if scores["head"].isna().all():
            yield _curves(subject, scores, heading, on)
            continue
        for name, heads in scores.astype({"head": int}).groupby("series", sort=False):
            yield Exhibit(
                f"{heading} by head{on}",
                f"Each head has its own probe, scored on held-out rows ({name}).",
                heads[["layer", "head", "value", "low", "high"]],
                partial(heat_map, x="head", y="layer"),
                ("Head", "Layer", heading),
            )


def _curves(subject: Subject, scores: pd.DataFrame, heading: str, on: str) -> Exhibit:
    blind = {(own.site, own.pool, layer) for own in subject.sweeps for layer in own.blind_layers}
    cells = pd.MultiIndex.from_frame(scores[["site", "pool", "layer"]])
    note = pd.Series(None, scores.index, object).mask(cells.isin(blind), "blind")
    note[subject.at_best(scores, "layer").index] = "best"
    baselines = scores.drop_duplicates("layer").filter(["layer", *BASELINES])
    guides = baselines.rename(columns=BASELINES).melt("layer", var_name="series").dropna()
    table = scores[["series", "layer", "value", "low", "high"]].assign(note=note)
    caption = [
        "Each layer's probe, scored on rows that it was not trained on.",
        "Bands are 95% intervals." * bool(scores["low"].notna().any()),
        "Grey lines are baselines, which never see the activations." * bool(len(guides)),
        f"The best is by cross-validated {HEADINGS[subject.metrics[0]]}.",
        "A blind layer's vectors do not vary with the target." * bool(blind),
    ]
    return Exhibit(
        f"{heading} by layer{on}",
        " ".join(filter(None, caption)),
        pd.concat([table, guides]),
        partial(lines, guides=BASELINES.values()),
        ("Layer", heading),
    )


def gains(subject: Subject) -> Iterator[Exhibit]:
    metric, scores = subject.sweep.metric, subject.scores
    scores = scores[(scores["metric"] == metric) & scores["head"].isna()]
    scores = scores.drop_duplicates(["series", "layer"])  # each test set has the same `cv_value`
    gained = scores.groupby("series")["cv_value"].diff()
    table = scores[["series", "layer"]].assign(value=gained).dropna()
    if table.empty:
        return
    heading = HEADINGS[metric]
    which = f" of {subject.array}," * (table["series"].nunique() > 1)
    finding = "".join(
        f"The largest gain{which} is from layer {jump['from_layer']} to {jump['layer']}, "
        f"{jump['value']:.1f} times the mean gain{BLIND * bool(jump['blind'])}."
        for jump in subject.found("H7", "ratio")
    )
    yield Exhibit(
        "Gain per layer (H7)",
        f"The change in cross-validated {heading} since the layer probed before.",
        table.sort_values("layer", kind="stable"),
        partial(bars, by="layer", upright=True),
        ("Layer", f"Gain in {heading}"),
        finding,
    )


def by_level(subject: Subject) -> Iterator[Exhibit]:
    """What `--by` adds."""
    if not (column := subject.results.run["settings"].get("by")):
        return
    table, caption = _levels(subject)
    metrics = subject.metrics if subject.used["classes"] else ["r2", "mae"]
    table = table[table["metric"].isin(metrics)].dropna(subset="value").fillna({"test": ""})
    for (test, metric), own in table.groupby(["test", "metric"], sort=False):
        levels, heading = own["level"].unique(), TITLES[str(metric)]
        cut = f" These are the first {MOST_LEVELS} of {len(levels):,} values."
        yield Exhibit(
            f"{heading} by {column}" + (f", on {test}" if test else ""),
            caption + cut * (len(levels) > MOST_LEVELS),
            own[own["level"].isin(levels[:MOST_LEVELS])].drop(columns=["test", "metric"]),
            partial(bars, by="level"),
            (heading + " (lower is better)" * (metric == "mae"), column),
        )


def _levels(subject: Subject) -> tuple[pd.DataFrame, str]:
    keys, controls = ["test", "metric", "level"], subject.results.controls
    if controls.empty:
        table = subject.at_best(subject.results.breakdown, "layer", "head")
        return table[[*keys, "value"]], f"The probe of {subject.place}."
    controls = controls[(controls["target"] == subject.target) & controls["by"].notna()]
    controls = controls.reindex(columns=controls.columns.union(["band", *RIVALS]))  # of old runs
    band = controls["band"].eq(True)
    # Within a band of the target, R² is against next to no spread.
    controls = controls[~(band & (controls["metric"] == "r2"))]
    ends = {"headline": "value", "headline_low": "low", "headline_high": "high"}
    probe = controls[[*keys, *ends]].rename(columns=ends).assign(series="probe")
    # A constant guess for one band alone would know the answer.
    rivals = controls.assign(constant=controls["constant"].mask(band))[[*keys, *RIVALS]]
    table = pd.concat([probe, rivals.rename(columns=RIVALS).melt(keys, var_name="series")])
    return table, (
        "The probe whose layer was chosen inside the training folds, with its 95% interval, "
        "beside baselines that never see the activations."
    )


def transfer(subject: Subject) -> Iterator[Exhibit]:
    column = subject.results.run["settings"].get("transfer")
    cells = subject.at_best(subject.results.transfer, "layer", "head")
    for metric in subject.metrics if len(cells) else ():
        if (table := cells[cells["metric"] == metric])["value"].isna().all():
            continue
        yield Exhibit(
            f"Transfer of {HEADINGS[metric]} by {column}",
            f"Probes of {subject.place}, each trained on one {column} alone. No probe is scored "
            "on rows that it was trained on.",
            table[["train", "test", "value"]],
            partial(heat_map, x="test", y="train", centre={"auroc": 0.5, "r2": 0}.get(metric)),
            ("Tested on", "Trained on", TITLES[metric]),
        )
