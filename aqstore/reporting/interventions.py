"""Exhibits of what `patch`, `ablate` and `steer` saved."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from aqstore.errors import AqstoreError
from aqstore.probing.metrics import HEADINGS
from aqstore.reporting.drawing import bars, heat_map, lines
from aqstore.reporting.exhibits import Exhibit, Section, interval

FOLDER = "interventions"  # in a probe run's
LEADING, MOST_CONTROLS = 12, 2  # components in a figure; curves whose controls are drawn too
CONTROL, RESTORED = "random controls", "Share of the effect restored"
ENDS = {"control": "value", "control_low": "low", "control_high": "high"}
RANGES = "Each value has its 95% interval, and random controls their 95% range."
WHOLLY = "At 1, the clean prompt's answer is wholly restored."
QUANTITIES = HEADINGS | {"kl": "KL divergence", "relative": "ratio ÷ null"}

Tables = dict[str, pd.DataFrame]


@dataclass(frozen=True)
class Intervention:
    folder: Path
    kind: str
    saved: dict[str, Any]
    tables: Tables

    @classmethod
    def at(cls, folder: Path) -> "Intervention | None":
        for kind in (kind for kind in KINDS if (folder / f"{kind}.json").is_file()):
            try:
                saved = json.loads((folder / f"{kind}.json").read_bytes())
                names = {"effects", *saved["tables"]}
                tables = {name: pd.read_parquet(folder / f"{name}.parquet") for name in names}
            except (OSError, ValueError, LookupError, TypeError) as error:
                raise AqstoreError(
                    f"{folder} is unfinished or damaged ({error}). Run `aqstore {kind}` again."
                ) from None
            return cls(folder, kind, saved, tables)
        return None

    def section(self, title: str) -> Section:
        remarks = self.saved["remarks"]
        return Section(title, [*KINDS[self.kind](self.tables)], remarks, notes=remarks)


def within(results: Path) -> list[Intervention]:
    return [*filter(None, map(Intervention.at, sorted(results.glob(f"{FOLDER}/*"))))]


def _patch(tables: Tables) -> Iterator[Exhibit]:
    effects = tables["effects"].rename(columns={"restored": "value"}).dropna(subset="value")
    whole = effects["head"].isna() & effects["neuron"].isna() & effects["layer"].notna()
    for (site, method), own in effects[whole].groupby(["site", "method"], sort=False):
        own = own.astype({"layer": int}).assign(series="span " + own["span"])
        title = f"Patching {site} by layer ({method})"
        yield _curves(own, "layer", title, f"Each layer is patched alone. {WHOLLY}", RESTORED)
    parts = effects[~whole].groupby(["site", "span", "method"], sort=False, dropna=False)
    for (site, span, method), own in parts:
        about, top = f"(span {span}, {method})", own.sort_values("value").iloc[-1]
        yield from _head_map(own, f"Patching by head {about}", RESTORED)
        yield replace(
            _leading(own, f"Patching {site} {about}", WHOLLY, RESTORED),
            finding=f"Patching {top['component']} restores {top['value']:z.2f} of the effect"
            f"{interval(top['low'], top['high'])}"
            + (f", the most of {len(own):,} {site}." if len(own) > 1 else "."),
        )


def _ablate(tables: Tables) -> Iterator[Exhibit]:
    effects = tables["effects"].assign(quantity=lambda own: own["quantity"].map(_name))
    changes = effects.assign(value=effects["change"], series="ablated").dropna(subset="value")
    # Several sets have a figure for each quantity, and a single set has one figure.
    each, by = ("quantity", "ablated")[:: 1 if changes["ablated"].nunique() > 1 else -1]
    for key, own in changes.groupby(each, sort=False):
        name = str(key)
        table = _beside_controls(own, ["ablated", "count", "quantity"], CONTROL)
        labels = (f"Change in {name if each == 'quantity' else 'each quantity'}",)
        finding = (
            "Without {ablated}, {quantity} changes by {change:+.3f} from {intact:.3f}.".format_map(
                own.iloc[0]
            )
        )
        draw = partial(bars, by=by)
        yield Exhibit(
            f"Ablation: {name}", RANGES, table, draw, labels, finding * (by == "quantity")
        )
    if "ranking" in tables:
        ranking = tables["ranking"].rename(columns={"share": "value"}).dropna(subset="value")
        yield from _head_map(ranking, "Ranking by head", "Share")
        yield _leading(ranking, "Ranked components", "Each one's share in the ranking.", "Share")
    columns = ["ablated", "quantity", "intact", "value", "change", "low", "high", "control", "p"]
    table = effects[[*columns, "reason"]].dropna(axis=1, how="all")
    caption = (
        "Low to high is the change's 95% interval, and control the random controls' mean change."
    )
    yield Exhibit("Effects of ablation", caption, table, wide=True)


def _steer(tables: Tables) -> Iterator[Exhibit]:
    effects = tables["effects"].dropna(subset="value").sort_values("strength", kind="stable")
    names = effects.reindex(columns=["token", "kind"]).astype("string")
    effects["series"] = names["token"].fillna("steered")
    for (quantity, kind), own in effects.groupby(
        ["quantity", names["kind"].fillna("")], sort=False
    ):
        title = f"Steering: {_name(quantity)}" + f" of each {kind}" * bool(kind)
        yield _curves(
            own, "strength", title, "The direction is added at each strength.", _name(quantity)
        )
    if "generations" in tables:
        caption = "How the model went on from a prompt, at each strength."
        yield Exhibit("Steered generations", caption, tables["generations"], wide=True)


KINDS = {"patch": _patch, "ablate": _ablate, "steer": _steer}


def _name(quantity: object) -> str:
    return " ".join(QUANTITIES.get(part, part) for part in str(quantity).split("_"))


def _beside_controls(effects: pd.DataFrame, keys: list[str], name: Any) -> pd.DataFrame:
    """The controls become further rows, in the series of that `name`."""
    own = effects.reindex(columns=["series", *keys, *ENDS.values()])
    controls = effects.reindex(columns=[*keys, *ENDS]).rename(columns=ENDS).assign(series=name)
    return pd.concat([own, controls.dropna(subset="value")])


def _curves(effects: pd.DataFrame, x: str, title: str, caption: str, heading: str) -> Exhibit:
    if (count := effects["series"].nunique()) > MOST_CONTROLS:
        table = effects[["series", x, *ENDS.values(), *ENDS]]
        caption += " Bands are 95% intervals."
        caption += " The random controls are in the CSV of --figures." * bool(
            table["control"].notna().any()
        )
    else:
        names = f"{CONTROL}: " + effects["series"] if count > 1 else CONTROL
        table, caption = _beside_controls(effects, [x], names), f"{caption} {RANGES}"
    draw = partial(lines, x=x, guides={*table["series"]} - {*effects["series"]})
    return Exhibit(title, caption, table, draw, (x.capitalize(), heading))


def _head_map(table: pd.DataFrame, title: str, heading: str) -> Iterator[Exhibit]:
    if len(heads := table.dropna(subset="head")) > 1:
        heads = heads.astype({"layer": int, "head": int}).filter(["layer", "head", *ENDS.values()])
        draw = partial(heat_map, x="head", y="layer", centre=0)
        yield Exhibit(
            title, "Each cell is one attention head.", heads, draw, ("Head", "Layer", heading)
        )


def _leading(table: pd.DataFrame, title: str, caption: str, heading: str) -> Exhibit:
    leading = table.sort_values("value", key=abs, ascending=False, kind="stable")[:LEADING]
    shown = _beside_controls(
        leading.assign(series="measured" * ("control" in table)), ["component"], CONTROL
    )
    caption += f" These are the {LEADING} largest in size, of {len(table):,}." * (
        len(table) > LEADING
    )
    caption += f" {RANGES}" * ("low" in table)
    return Exhibit(title, caption, shown, partial(bars, by="component"), (heading, "Component"))
