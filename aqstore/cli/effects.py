"""The tables of `patch`, `ablate` and `steer`."""

from aqstore.cli.printing import Record, figure, grouped, table_of, terminal, titled
from aqstore.console import printable
from aqstore.interventions.components import UNITS
from aqstore.interventions.effects import Effects
from aqstore.interventions.quantities import quantity_name

LEADING = 15  # of a sweep's heads or neurons
INTERVAL, CONTROLS = "95% interval", "95% of controls"
TITLES = {
    "logit_difference": "Log-odds of the answers against the distractors",
    "kl": "KL divergence from the unsteered predictions",
}


def _range(own: Record, prefix: str = "", origin: float = 0) -> str:
    low, high = own[f"{prefix}low"], own[f"{prefix}high"]
    return "n/a" if None in (low, high) else f"{figure(low - origin)} to {figure(high - origin)}"


def _print_reasons(records: list[Record]) -> None:
    for (reason,) in grouped((own for own in records if own["reason"]), "reason"):
        terminal().print(printable(f"n/a: {reason.rstrip('.')}."))


def print_patch(effects: Effects) -> None:
    for (site, span), records in grouped(effects.records, "site", "span").items():
        title, unit = f"Share restored by {site}, at the tokens `{span}`", UNITS.get(site)
        if unit and len(records) > 1:
            title += f": the {min(LEADING, len(records))} largest of {len(records):,}"
            largest = sorted(records, key=lambda own: -abs(own["restored"] or 0))[:LEADING]
            records = sorted(largest, key=lambda own: -(own["restored"] or 0))
        headings = [f"layer:{unit}" if unit else "layer", "restored", INTERVAL, CONTROLS]
        lines = [
            [own["component"], figure(own["restored"]), _range(own), _range(own, "control_")]
            for own in records
        ]
        if unit and records[0]["layer"] is not None:
            headings.insert(1, f"block.{unit}")
            for line, own in zip(lines, records, strict=True):
                line.insert(1, f"{own['layer'] - 1}.{own[unit]}")
        terminal().print(titled(title), table_of(headings, lines))
    _print_reasons(effects.records)


def print_ablate(effects: Effects) -> None:
    for (label, count), records in grouped(effects.records, "ablated", "count").items():
        lines = (
            [
                quantity_name(own["quantity"]),
                *(figure(own["intact"]), figure(own["change"])),
                *(_range(own), _range(own, "control_"), figure(own["p"])),
            ]
            for own in records
        )
        title = label if len(label) < 70 else f"{count:,} {label[:60].rpartition(',')[0]}, …"
        headings = ["", "intact", "change", INTERVAL, CONTROLS, "p"]
        terminal().print(titled(f"Without {title}"), table_of(headings, lines))
    _print_reasons(effects.records)


def print_steer(effects: Effects) -> None:
    console, by_quantity = terminal(), grouped(effects.records, "quantity")
    by_token = grouped(by_quantity.pop(("probability",)), "token")
    for (quantity,), records in by_quantity.items():
        lines = (
            [
                *(f"{own['strength']:g}", figure(own["value"]), figure(own["change"])),
                *(_range(own, "change_"), _range(own, "control_", own["value"] - own["change"])),
            ]
            for own in records
        )
        headings = ["strength", "value", "change", INTERVAL, CONTROLS]
        console.print(titled(TITLES[quantity]), table_of(headings, lines))
    strengths = [f"{strength:g}" for (strength,) in grouped(effects.records, "strength")]
    lines = (
        [token, *(f"{100 * own['value']:.2f}" for own in records)]
        for (token,), records in by_token.items()
    )
    console.print(titled("Probability in %, by strength"), table_of(["token", *strengths], lines))
    if (written := effects.tables.get("generations")) is not None:
        for prompt, own in written.groupby("prompt", sort=False):
            console.print(titled(f"{prompt} …"))
            for strength, text in zip(own["strength"], own["text"], strict=True):
                console.print(printable(f"{strength:>9g}  {text.strip()}"), soft_wrap=True)
