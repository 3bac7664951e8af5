"""Exhibits of several runs: models, checkpoints, languages or protocols."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from aqstore.analysis.findings import Analysis
from aqstore.errors import listing
from aqstore.probing.metrics import HEADINGS
from aqstore.reporting.drawing import bars, lines
from aqstore.reporting.exhibits import TITLES, Exhibit, Section
from aqstore.reporting.subjects import array_names

AT_BEST = "Each run at its best layer, which reads a little high. Lines are 95% intervals."
SYMMETRY = "At 1, the low tiers are no better separated than the high. Lines are 95% intervals."
COLUMNS = {
    "series": "run",
    "model": "model",
    "test": "tested on",
    "layer": "best layer",
    "head": "head",
    "value": "its score",
    "headline": "headline",
    "headline_low": "low",
    "headline_high": "high",
    "beats_baselines": "beats baselines",
    "rank": "rank",
}


def sections(comparison: Analysis) -> Iterator[Section]:
    """One for each target that two runs share."""
    for (target, metric), runs in comparison.frame.groupby(["target", "metric"], sort=False):
        if runs["name"].nunique() < 2:
            continue
        runs = runs.assign(series=runs["name"])
        for axis in (axis for axis in ("site", "pool") if runs[axis].nunique() > 1):
            runs["series"] += ", " + runs[axis]
        alike = runs.groupby(array_names(runs), sort=False)
        rankings = (_ranking(own, str(array), str(metric)) for array, own in alike if len(own) > 1)
        said = [*dict.fromkeys(rankings)] or ["The runs share no site and pool."]
        exhibits = [*_exhibits(runs, comparison.tables.get("layers"), str(metric))]
        yield Section(f"Side by side: {target}", exhibits, said, notes=said)


def _ranking(runs: pd.DataFrame, array: str, metric: str) -> str:
    if len(ranked := runs.dropna(subset="rank").sort_values("rank")) < 2:
        return f"These are not ranked: {listing(runs['unranked'].dropna().unique())}."
    scores = listing((f"{run.name} {run.value:z.3f}" for run in ranked.itertuples()), 5)
    low, high = ranked["ci_low"].astype(float).iloc[0], ranked["ci_high"].astype(float).iloc[1]
    overlap = " The intervals of the first two overlap." * bool(low <= high)
    return f"From {array}, in order of {HEADINGS[metric]} at the best layer: {scores}.{overlap}"


def _exhibits(runs: pd.DataFrame, layers: pd.DataFrame | None, metric: str) -> Iterator[Exhibit]:
    heading, keys = TITLES[metric], ["name", "target", "site", "pool"]
    if layers is not None and len(curves := runs[[*keys, "series"]].merge(layers, on=keys)):
        table = curves[["series", "layer", "score"]].rename(columns={"score": "value"})
        caption = "From cross-validation on each run's training rows."
        yield Exhibit(f"{heading} by layer", caption, table, lines, ("Layer", heading))
    for title, axis, caption, value, ends, base in (
        (f"{heading} at the best layer", heading, AT_BEST, "value", "ci", 0),
        ("AUROC at the best layer", "AUROC", AT_BEST, "auroc", "auroc", 0.5),
        ("Negativity (H5)", "Ratio ÷ its null's median", SYMMETRY, "h5_relative", "h5_relative", 1),
    ):
        table = runs[["series", value, f"{ends}_low", f"{ends}_high"]].dropna(subset=value)
        if len(table := table.set_axis(["run", "value", "low", "high"], axis=1)):
            yield Exhibit(title, caption, table, partial(bars, by="run", base=base), (axis,))
    yield Exhibit(
        "The runs",
        f"Scores are {HEADINGS[metric]}. The headline is the whole run's, with its site, pool and "
        "layer chosen inside the training folds; low to high is its 95% interval. Ranks hold "
        "within one site and pool, among runs that differ only in the model.",
        runs[[*COLUMNS]].rename(columns=COLUMNS).dropna(axis=1, how="all"),
        wide=True,
    )
