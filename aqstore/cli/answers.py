"""Predictions for new text, and the grades of a model's answers, for the terminal."""

from typing import Any

from rich.table import Table

from aqstore.cli.printing import Record, figure, grouped, place, table_of, terminal, titled
from aqstore.console import printable
from aqstore.interventions.grading import GRADES


def print_predictions(records: list[Record]) -> None:
    """A table for each text, site and pool, with a line for each layer."""
    console = terminal()
    tables = grouped(records, "text", "language", "site", "pool")
    for (text, language, site, pool), own in tables.items():
        first = own[0]
        how = f"the mean over {first['prompts']} templates" if first["input"] == "word" else ""
        how += f" in {language}" * (language is not None)
        title = f"The {first['input']} {text!r} from {site}, {pool} pool{how and ': '}{how}"
        console.print(titled(title))
        console.print(_layer_table(own))
        if trained := [target for target, seen in grouped(own, "target", "in_sample") if seen]:
            console.print(
                printable(
                    f"In sample: this {first['input']} is among the training rows of "
                    f"{', '.join(trained)}, so its predictions read too well."
                )
            )
    spread = " ± is the SD over templates." * any(r["spread"] is not None for r in records)
    console.print(f"\n* the target's best layer by cross-validation.{spread}")


def _layer_table(records: list[Record]) -> Table:
    targets = {target: own[0] for (target,), own in grouped(records, "target").items()}
    # A probe of the tier has its say. Without one, the tier is that of the predicted score.
    columns = [
        (target, field)
        for target, first in targets.items()
        for field in ("prediction", "confidence", "tier")
        if first[field] is not None and not (field == "tier" and "tier" in targets)
    ]
    lines = []
    for own in grouped(records, "layer", "head").values():
        found = {record["target"]: record for record in own}
        cells = (_cell(found[t], field) if t in found else "n/a" for t, field in columns)
        lines.append([place(own[0]), *cells])
    return table_of(
        ["layer", *(t if field == "prediction" else field for t, field in columns)], lines
    )


def _cell(record: Record, field: str) -> str:
    if field != "prediction":
        return f"{record[field]:.2f}" if field == "confidence" else str(record[field])
    value, regressed = record[field], record["confidence"] is None
    said = figure(value, record["spread"]) if regressed else printable(str(value))
    return said + (" *" if record["best"] else "  ")


def print_shares(records: list[Record]) -> None:
    def cell(name: str, value: Any) -> str:
        return f"{value:.1%}" if name in GRADES else printable(str(value))

    lines = [[cell(name, value) for name, value in record.items()] for record in records]
    terminal().print(table_of(records[0], lines))
