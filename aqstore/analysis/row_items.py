"""The analyses of single rows: their geometry, the worst failures, and sensitivity."""

from functools import cache

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from aqstore.analysis import geometry, prompts
from aqstore.analysis.findings import Findings, lines, stacked
from aqstore.analysis.samples import some
from aqstore.analysis.statistics import Undefined, correlation
from aqstore.probing.workers import blas_threads

MOST_POINTS = 3_000
FAILURES = 20


def layout(found: Findings) -> None:
    """Geometry."""
    sweep, sample = found.sweep, found.sweep.sample
    places = some(len(sample.rows), MOST_POINTS)
    rows, sampled = sample.rows.iloc[places], len(places) < len(sample.every)
    if len(places) < len(sample.rows):
        found.remarks.append(f"Geometry uses a sample of {MOST_POINTS:,} rows.")
    vectors = cache(lambda: sweep.vectors(rows.index, sweep.layer, sweep.head))
    with found.item("Geometry", "silhouette", sampled=sampled) as record:
        by = rows["truth"].rename(sample.target) if sample.classes else sample.column("tier")
        record(geometry.silhouette(vectors(), by[rows.index]), by=by.name)
    with found.item("Geometry", "pc1_rho", sampled=sampled) as record:
        with blas_threads(1):  # NumPy's and SciPy's threads would only fight
            coordinates, shares = geometry.principal_components(vectors())
        coordinates.index = rows.index
        found.table("pca", sample.described(rows).join(coordinates))
        for count in (2, 3):
            record(shares[:count].sum(), f"pca_{count}d_share")
        if len(sample.classes) > 2 and not is_numeric_dtype(rows["truth"]):
            raise Undefined("the classes have no order")
        truth = pd.Series(sample.truth[places], rows.index, name=sample.target)
        rho = correlation(coordinates["pc1"], truth)["value"]
        # A component's sign is arbitrary, so let it rise with the target.
        found.tables["pca"]["pc1"] *= 1 if rho >= 0 else -1
        record(abs(rho), n=len(rows))


def failures(found: Findings) -> None:
    """Among all rows, and at most one for each word. Of classes, only wrong ones are failures."""
    sweep, sample = found.sweep, found.sweep.sample
    with found.item("Failures", "error", sampled=False) as record:
        outputs, rows = sweep.all_outputs(sweep.layer, sweep.head), sample.every
        truth = sample.encoded(rows["truth"])
        error = pd.Series(prompts.errors(outputs, truth))
        if (wrong := error[prompts.losses(outputs, truth) > 0]).empty:
            raise Undefined("every row is predicted rightly")
        ranked = wrong.sort_values(ascending=False, kind="stable").index.to_numpy()
        if sample.has_words:
            ranked = ranked[~rows["unit"].iloc[ranked].duplicated().to_numpy()]
        worst = np.sort(ranked[:FAILURES])
        predicted = outputs[worst]
        if sample.classes:
            predicted = pd.Series(sample.classes).take(predicted.argmax(axis=1)).to_numpy()
        table = sample.described(rows.iloc[worst])
        table = table.assign(prediction=predicted, error=error[worst].to_numpy())
        found.table("failures", table := table.sort_values("error", ascending=False, kind="stable"))
        for failure in lines(table.filter(["text", "truth", "prediction", "error"])):
            record(failure.pop("error"), **failure)


def sensitivity(found: Findings) -> None:
    sweep, sample = found.sweep, found.sweep.sample
    table = sample.described(sample.rows)
    found.table("sensitivity", table)
    with found.item("Sensitivity", "mean_range", layer=None, head=None) as record:
        by_layer = sweep.by_layer[0]
        shown = by_layer.iloc[some(len(by_layer), MOST_POINTS)]
        found.table("courses", stacked(shown, "value"))
        # Every prompt leaps from a blind layer, which tells nothing about any of them.
        moved = prompts.movement(by_layer.drop(columns=[*sweep.blind_layers], errors="ignore"))
        found.table("sensitivity", moved)
        record(moved["range"].mean(), n=len(moved))
    with found.item("Sensitivity", "twin_gap") as record:
        value = sweep.per_row(prompts.followed(sweep.outputs, sample.truth))
        found.table("sensitivity", value.to_frame("value"))
        twins = prompts.twin_gaps(sweep.outputs, sample.truth, sample.column("pair_id"))
        found.table("sensitivity", twins)
        gaps, pairs = twins["twin_gap"], len(twins) // 2
        record(gaps.mean(), n=pairs)
        record((np.sign(gaps).mean() + 1) / 2, "twins_ordered", n=pairs)  # a tie counts half
