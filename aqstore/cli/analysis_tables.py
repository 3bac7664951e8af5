"""An analysis for the terminal. `--json` has all that is left out here."""

import math
from collections.abc import Iterator
from textwrap import shorten

from rich.table import Table

from aqstore.cli.printing import Record, grouped, terminal, titled
from aqstore.console import printable
from aqstore.errors import listing

SHOWN_FAILURES = 3
TOPICS = {
    "H1": "depth",
    "H2": "null",
    "H3": "tiers",
    "H4": "one axis",
    "H5": "negativity",
    "H6": "rarity",
    "H7": "jump",
    "A": "contexts",
    "E": "heads",
    "H": "stability",
    "I": "stability",
    "N": "language",
    "O": "surface",
}
# What is said of each quantity, from its record's fields. Those not listed are not printed.
PHRASES = {
    ("H1", "tau"): "τ {value:.2f} between layer and score (p {p:.2g})",
    ("H2", "p_corrected"): "corrected p {value:.2g} from {permutations} permutations",
    ("H2", "significant"): "{value} of {n} probes below 0.05",
    ("H3", "large_pairs"): "{value} of {n} pairs have a large δ",
    ("H4", "pc1_share"): "PC1 holds {value:.1%} of the word × layer variance",
    ("H5", "ratio"): "ratio {value:.2f}, null {null_median:.2f} (p {p:.2g})",
    ("H5", "relative"): "ratio ÷ null {value:.2f} [{low:.2f}, {high:.2f}]",
    ("H5", "ratio_equalised"): "with equal spreads {value:.2f}, null {null_median:.2f} (p {p:.2g})",
    ("H6", "rho_subtokens"): "ρ of error with sub-tokens {value:.3f}",
    ("H6", "rho_subtokens_in_sample"): "in sample {value:.3f}",
    ("H6", "rho_slot_tokens"): "with tokens in the slot {value:.3f}",
    ("H6", "rho_frequency"): "with frequency {value:.3f}",
    ("H7", "ratio"): "layer {from_layer}→{layer} gains {value:.1f}× the mean",
    ("H7", "share"): "{value:.0%} of the total over layers {layers}",
    ("H7", "ratio_without_blind_layers"): "without blind layers {value:.1f}× at layer {layer}",
    ("Geometry", "silhouette"): "silhouette by {by} {value:.3f}",
    ("Geometry", "pc1_rho"): "ρ of PC1 with {target} {value:.2f}",
    ("Variance", "eta2_word"): "η² by word {value:.1%}",
    ("Variance", "eta2_template"): "by template {value:.1%}",
    ("Seeds", "sd"): "SD {value:.4f} over {n} fold assignments",
    ("A", "rho"): "ρ of constraint with {target} {value:.2f} (p {p:.2g}, {n} words)",
    ("E", "top5_share"): "the top 5 of {n} hold {value:.0%} of the excess, null {null_median:.0%}",
    ("H", "rho"): "ρ with error {value:.2f} (p {p:.2g})",
    ("I", "rho"): "ρ with tier {value:.2f} (p {p:.2g})",
    ("N", "ratio"): "{language} {value:.2f}, null {null_median:.2f} (p {p:.2g})",
    ("O", "r2"): "a forest predicts a word's error with R² {value:.2f}",
    ("Sensitivity", "mean_range"): "a prompt moves by {value:.2f} across layers",
    ("Sensitivity", "twins_ordered"): "{value:.0%} of {n} pairs of twins are in order",
}


def print_analysis(records: list[Record]) -> None:
    console = terminal()
    missing: dict[str, dict[str, None]] = {}
    for (target, site, pool), sweep in grouped(records, "target", "site", "pool").items():
        at = next(record for record in sweep if record["id"] == "Failures")
        head = "" if at["head"] is None else f", head {at['head']}"
        title = f"{target} from {site}, {pool} pool, at layer {at['layer']}{head}"
        console.print(titled(title))
        table = Table.grid(padding=(0, 2))
        table.add_column(style="bold", no_wrap=True)
        table.add_column(overflow="fold")
        for (id,), item in grouped(sweep, "id").items():
            said = list(_failures(item) if id == "Failures" else _phrases(item))
            if id == "H7" and not said:  # its reason is this sweep's own
                said = [f"none: {item.pop(0)['reason']}"]
            if said:
                joint = "\n" if id in ("H5", "N", "Failures") else "; "
                table.add_row(f"{id} {TOPICS.get(id, '')}", joint.join(map(printable, said)))
            for record in item:
                if record["value"] is None and (not said or (id, record["quantity"]) in PHRASES):
                    name = f"{id} {record['quantity']}" if said else id
                    missing.setdefault(record["reason"], {})[name] = None
        console.print(table)
    console.print()
    for reason, ids in missing.items():
        console.print(printable(f"No {listing(ids)}: {reason}."), style="dim")


def _phrases(item: list[Record]) -> Iterator[str]:
    for record in item:
        phrase = PHRASES.get((record["id"], record["quantity"]))
        if phrase and record["value"] is not None:
            # Of these fields, only an interval's unbounded end is ever null.
            fields = {name: math.inf if own is None else own for name, own in record.items()}
            tested = f"on {record['test']}, " if record.get("test") and "n" not in record else ""
            blind = ", from a blind layer" * bool(record.get("blind"))
            yield tested + phrase.format_map(fields) + blind


def _failures(item: list[Record]) -> Iterator[str]:
    for record in item[:SHOWN_FAILURES]:
        if record["value"] is not None:
            truth, predicted = (
                f"{own:.2f}" if isinstance(own, float) else own
                for own in (record["truth"], record["prediction"])
            )
            text = shorten(record.get("text") or "", 100) or f"row {record['row']}"
            yield f"{truth} read as {predicted}: {text}"
