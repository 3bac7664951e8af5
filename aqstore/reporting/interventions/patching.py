"""The section of a `patch`."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from aqstore.reporting.drawing import label
from aqstore.reporting.exhibits import Exhibit, Section, interval
from aqstore.reporting.interventions import effects
from aqstore.store.selection import conditions

RESTORED = "Share of the effect restored"
WHOLLY = "At 1, the corrupted prompt has the whole effect of the clean one."
PATCHING = "Patching copies activations from a clean prompt into its corrupted twin."


def section(tables: effects.Tables, settings: dict[str, Any], remarks: list[str]) -> Section:
    table = tables["effects"].rename(columns={"restored": "value"}).dropna(subset="value")
    title = f"patching {settings['site']}"
    if "clean" in settings:
        sides = (conditions(settings[side]) for side in ("clean", "corrupted"))
        title += ", {} into {}".format(*(" and ".join(map(str, side)) for side in sides))
    # Where there is no interval, the remarks say why, and a share may mean nothing.
    said = remarks if table["low"].isna().all() else remarks[:1]
    found = [_finding(own, settings) for _, own in table.groupby("span", sort=False)]
    first = (label(tables["pairs"][side].iloc[0], 200) for side in ("clean", "corrupted"))
    notes = [PATCHING + " The first pair is “{}” and “{}”".format(*first), *remarks]
    return Section(title, [*_exhibits(table, settings)], [*said, *found], notes=notes)


def _finding(table: pd.DataFrame, settings: dict[str, Any]) -> str:
    top, unit = table.iloc[table["value"].argmax()], effects.unit(table)
    what = f"{settings['site']} {label(top['component'])}"
    if pd.notna(top["layer"]):
        part = f"{unit} {int(top[unit])}" if unit else settings["site"]
        what = f"{part} of layer {int(top['layer'])}"
    return (
        f"Patching {what}{f' at the span {top.span}' * (top.span != 'all')} "
        f"{'restores' if settings['method'] == 'exact' else 'is estimated to restore'} "
        f"{top['value']:z.2f} of the effect{interval(top['low'], top['high'])}"
        + f", which none of the {len(table):,} {unit or 'layer'}s exceeds" * (len(table) > 1)
        + f"{effects.against_controls(top, 'z.2f')}."
    )


def _exhibits(table: pd.DataFrame, settings: dict[str, Any]) -> Iterator[Exhibit]:
    site, method = settings["site"], settings["method"]
    if len(table) and not effects.unit(table) and "components" not in settings:
        table = table.astype({"layer": int}).assign(series="span " + table["span"])
        caption = f"Each layer is patched alone. {WHOLLY}"
        yield effects.curves(table, "layer", f"Patching {site} by layer", caption, RESTORED)
        return
    for span, own in table.groupby("span", sort=False):
        about = f"(span {span}, {method})"
        yield from effects.head_map(own, f"Patching by head {about}", RESTORED)
        yield effects.leading(own, f"Patching {site} {about}", WHOLLY, RESTORED)
