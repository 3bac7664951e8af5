"""The figures that several kinds of intervention share: effects beside their random controls."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd

from aqstore.reporting.drawing import bars, heat_map, lines
from aqstore.reporting.exhibits import Exhibit

LEADING, MOST_CONTROLS = 12, 2  # components in a figure; curves whose controls are drawn too
CONTROL = "random controls"
ENDS = {"control": "value", "control_low": "low", "control_high": "high"}
RANGES = "Each value has its 95% interval, and random controls their 95% range."

Tables = dict[str, pd.DataFrame]


def unit(table: pd.DataFrame) -> str:
    """`head` or `neuron`, where each row is one of them."""
    return next((name for name in ("head", "neuron") if table[name].notna().any()), "")


def against_controls(effect: pd.Series, form: str) -> str:
    """A clause to end a sentence on this effect. It is empty if there are no controls."""
    low, high = effect[["control_low", "control_high"]]
    return "" if pd.isna(low) else f"; 95% of {CONTROL} give {low:{form}} to {high:{form}}"


def beside_controls(effects: pd.DataFrame, keys: list[str], name: Any = CONTROL) -> pd.DataFrame:
    """The controls become further rows, in the series of that `name`."""
    own = effects.reindex(columns=["series", *keys, *ENDS.values()])
    controls = effects.reindex(columns=[*keys, *ENDS]).rename(columns=ENDS).assign(series=name)
    return pd.concat([own, controls.dropna(subset="value")])


def curves(effects: pd.DataFrame, x: str, title: str, caption: str, heading: str) -> Exhibit:
    if (count := effects["series"].nunique()) > MOST_CONTROLS:
        table = effects[["series", x, *ENDS.values(), *ENDS]]
        caption += " Bands are 95% intervals."
        if table["control"].notna().any():
            caption += " The random controls are in the CSV of --figures."
    else:
        names = f"{CONTROL}: " + effects["series"] if count > 1 else CONTROL
        table, caption = beside_controls(effects, [x], names), f"{caption} {RANGES}"
    draw = partial(lines, x=x, guides={*table["series"]} - {*effects["series"]})
    return Exhibit(title, caption, table, draw, (x.capitalize(), heading))


def head_map(table: pd.DataFrame, title: str, heading: str) -> Iterator[Exhibit]:
    if len(heads := table.dropna(subset="head")) > 1:
        heads = heads.astype({"layer": int, "head": int}).filter(["layer", "head", *ENDS.values()])
        caption = "Each cell is one attention head. Layer k has the heads of block k − 1."
        draw = partial(heat_map, x="head", y="layer", centre=0)
        yield Exhibit(title, caption, heads, draw, ("Head", "Layer", heading))


def leading(table: pd.DataFrame, title: str, caption: str, heading: str) -> Exhibit:
    """The components share one control, which gets the last bar."""
    largest = table.sort_values("value", key=abs, ascending=False, kind="stable")[:LEADING]
    control = table[:1].reindex(columns=[*ENDS]).rename(columns=ENDS).dropna(subset="value")
    shown = pd.concat(
        [largest.sort_values("value", ascending=False), control.assign(component=CONTROL)]
    )
    if len(table) > LEADING:
        caption += f" These are the {LEADING} largest in size, of {len(table):,}."
    return Exhibit(
        title,
        caption + f" {RANGES}" * ("low" in table),
        shown.filter(["component", *ENDS.values()] if "low" in table else ["component", "value"]),
        partial(bars, by="component"),
        (heading, f"Layer:{unit(table)}" if unit(table) else ""),
    )
