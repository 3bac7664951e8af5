"""The tables of `patch`, `ablate` and `steer`."""

from aqstore.cli.printing import Record, figure, grouped, table_of, terminal, titled
from aqstore.console import printable
from aqstore.interventions.effects import Effects

LEADING = 15  # of a sweep's heads or neurons
RANGES = ("95% interval", "control", "95% of controls")


def _range(low: float | None, high: float | None) -> str:
    return "n/a" if low is None else f"{figure(low)} to {figure(high)}"


def _ranges(own: Record) -> list[str]:
    controls = _range(own["control_low"], own["control_high"])
    return [_range(own["low"], own["high"]), figure(own["control"]), controls]


def _reasons(records: list[Record]) -> list[str]:
    reasons = grouped((own for own in records if own["reason"]), "reason")
    return [f"n/a: {reason.rstrip('.')}." for (reason,) in reasons]


def print_patch(effects: Effects) -> None:
    console = terminal()
    for (site, span), records in grouped(effects.records, "site", "span").items():
        title, names = f"Share restored by {site}, tokens: {span}", ["layer"]
        lines = [[own["component"]] for own in records]
        if len(records) > 1 and site in ("heads", "neurons"):
            title += f". The {min(LEADING, len(records))} largest of {len(records):,}"
            largest = sorted(records, key=lambda own: -abs(own["restored"] or 0))[:LEADING]
            records, unit = sorted(largest, key=lambda own: -(own["restored"] or 0)), site[:-1]
            names = [f"layer:{unit}", f"block.{unit}"]
            lines = [[own["component"], f"{own['layer'] - 1}.{own[unit]}"] for own in records]
        elif site in ("heads", "neurons"):
            names = [site]
        for line, own in zip(lines, records, strict=True):
            line += [figure(own["restored"]), *_ranges(own)]
        console.print(titled(title), table_of([*names, "restored", *RANGES], lines))
    console.print(*_reasons(effects.records), sep="\n")


def print_ablate(effects: Effects) -> None:
    console = terminal()
    for (label, count), records in grouped(effects.records, "ablated", "count").items():
        lines = (
            [
                own["quantity"],
                *(figure(own[name]) for name in ("intact", "value", "change")),
                _ranges(own)[0],
                _ranges(own)[2],
                figure(own["p"]),
            ]
            for own in records
        )
        title = label if len(label) < 70 else f"{count:,} {label[:60].rpartition(',')[0]}…"
        headings = ["", "intact", "ablated", "change", RANGES[0], RANGES[2], "p"]
        console.print(titled(f"Without {title}"), table_of(headings, lines))
    console.print(*_reasons(effects.records), sep="\n")


def print_steer(effects: Effects) -> None:
    console, by_quantity = terminal(), grouped(effects.records, "quantity")
    for quantity, title in (
        ("logit_difference", "Log-odds of the answers against the distractors"),
        ("kl", "KL divergence from the unsteered predictions"),
    ):
        if records := by_quantity.get((quantity,)):
            lines = (
                [f"{own['strength']:g}", figure(own["value"]), *_ranges(own)] for own in records
            )
            console.print(titled(title), table_of(["strength", "value", *RANGES], lines))
    by_token = grouped(by_quantity["probability",], "token")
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
                console.print(printable(f"{strength:>9g}  {text.strip()}"))
