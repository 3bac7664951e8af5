"""Exhibits of single prompts: their courses through the layers, their failures and their places."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from aqstore.reporting.drawing import heat_map, points
from aqstore.reporting.exhibits import Exhibit, Scene
from aqstore.reporting.subjects import Subject

SHOWN = 24


def courses(subject: Subject) -> Iterator[Exhibit]:
    if (table := subject.table("courses")).empty:
        return
    rows = subject.table("sensitivity").filter(["row", "text", "truth"])
    rows = rows[rows["row"].isin(table["row"])].sort_values("truth", kind="stable")
    rows = rows.iloc[np.unique(np.linspace(0, len(rows) - 1, SHOWN).round().astype(int))]
    numbers = "row " + rows["row"].astype(str)
    truths = rows["truth"].map(lambda own: f"{own:.3g}" if isinstance(own, float) else str(own))
    names = truths + ": " + rows.get("text", numbers).fillna(numbers)
    rows["prompt"] = names.mask(names.duplicated(), names + " (" + numbers + ")")
    classes, draw = subject.used["classes"], partial(heat_map, x="layer", y="prompt")
    value = "Probability of the true class" if classes else f"Predicted {subject.target}"
    if len(classes) == 2:
        value, draw = f"Probability of {classes[1]}", partial(draw, centre=0.5, reach=0.5)
    yield Exhibit(
        "Prompts through the layers",
        f"Held-out predictions for {len(rows)} of the {subject.used['rows']:,} training rows, "
        f"spread evenly over {subject.target}. Each is listed after its true value."
        + " Probabilities are not calibrated."
        * bool(classes),
        rows.merge(table[["row", "layer", "value"]], on="row"),
        draw,
        ("Layer", "", value),
        wide=True,
    )


def failures(subject: Subject) -> Iterator[Exhibit]:
    if len(table := subject.table("failures")):
        error = "probability of the wrong classes" if subject.used["classes"] else "absolute error"
        columns = ["row", "text", *["tier"] * (subject.target != "tier"), "truth", "prediction"]
        yield Exhibit(
            "Worst failures",
            f"Held-out predictions of training rows at {subject.place}, by {error}. Rows count "
            f"from 0{', and no word is listed twice' * ('word' in table)}.",
            table.filter([*columns, "error"]),
            wide=True,
        )


def plane(subject: Subject) -> Iterator[Exhibit]:
    if not (space := subject.space):
        return
    view, kinds = space.views[space.layer], space.rows["kind"]
    table = pd.DataFrame({"series": kinds, "pc1": view.points[:, 0], "value": view.points[:, 1]})
    order = [kind for kind in space.colours if kind in set(kinds)]
    yield Exhibit(
        "First two principal components",
        f"Layer {space.layer} of {subject.array}. A probe may use other directions than these. "
        + space.note,
        table.reset_index().set_index("series").loc[order].reset_index(),
        partial(points, x="pc1", colours=[space.colours[kind] for kind in order]),
        (*(f"PC{n + 1} ({view.shares[n]:.0%} of the variance)" for n in range(2)), space.legend),
    )


def scene(subject: Subject) -> Scene | None:
    if not (space := subject.space):
        return None
    caption = f"Each layer of {subject.array}, has its own axes. {space.note}"
    return Scene(caption, space.figure().to_dict())
