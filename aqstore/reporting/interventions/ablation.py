"""The section of an `ablate`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd

from aqstore.interventions.quantities import quantity_name
from aqstore.reporting.drawing import LONGEST_LABEL, bars
from aqstore.reporting.exhibits import Exhibit, Section, interval
from aqstore.reporting.interventions import effects

REFITTED = (
    "A refitted score is of a probe fitted after the ablation, and says whether the information is "
    "gone. The other scores are of the intact model's probe."
)
SHARES = {
    "signal": "The share of the probe's signal that would go with each, to first order.",
    "asymmetry": "How much more of the probe's signal would go with each in the low tiers than in "
    "the high, to first order.",
}


def section(tables: effects.Tables, settings: dict[str, Any], remarks: list[str]) -> Section:
    table = tables["effects"].assign(
        quantity=lambda own: own["quantity"].map(quantity_name),
        ablated=lambda own: [*map(_short, own["ablated"], own["count"])],
    )
    changes = table.assign(value=table["change"], series="ablated").dropna(subset="value")
    exhibits, title = [*_changes(changes)], f"ablating {table['ablated'].iloc[0]}"
    if "ranking" in tables:
        title = f"ablating {settings['site']}, ranked by {settings['rank']}"
        ranking = tables["ranking"].rename(columns={"share": "value"}).dropna(subset="value")
        first, caption = ranking[: effects.LEADING], SHARES[settings["rank"]]
        exhibits += effects.head_map(ranking, "Ranking by head", "Share")
        exhibits.append(effects.leading(first, f"Leading {settings['site']}", caption, "Share"))
    columns = ["ablated", "quantity", "intact", "value", "change", "low", "high", "control", "p"]
    exhibits.append(
        Exhibit(
            "Effects of ablation",
            "Low to high is the change's 95% interval, and control the random controls' mean "
            "change. p is about the share of controls that change as much.",
            table[[*columns, "reason"]].dropna(axis=1, how="all"),
            wide=True,
        )
    )
    found = [_finding(own) for _, own in changes.drop_duplicates("ablated").iterrows()]
    return Section(title, exhibits, [*found, *remarks[1:]], notes=[*remarks, REFITTED])


def _short(ablated: str, count: int) -> str:
    """A long list of heads or neurons gives way to their number."""
    long = len(ablated) > LONGEST_LABEL and ":" in ablated
    return f"{count:,} {ablated.split()[0]}" if long else ablated.replace(",", ", ")


def _finding(effect: pd.Series) -> str:
    return (
        f"Without {effect['ablated']}, {effect['quantity']} changes from {effect['intact']:z.3f} "
        f"by {effect['change']:+z.3f}{interval(effect['low'], effect['high'])}"
        f"{effects.against_controls(effect, '+z.3f')}."
    )


def _changes(changes: pd.DataFrame) -> Iterator[Exhibit]:
    """Quantities share no axis: R² can fall a hundred times as far as the rest."""
    for quantity, own in changes.groupby("quantity", sort=False):
        yield Exhibit(
            f"Ablation: {quantity}",
            f"In the intact model it is {own['intact'].iloc[0]:z.3f}. {effects.RANGES}",
            effects.beside_controls(own, ["ablated", "count"]),
            partial(bars, by="ablated"),
            (f"Change in {quantity}",),
        )
