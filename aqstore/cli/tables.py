"""Results as tables for the terminal."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from aqstore.console import byte_size, printable
from aqstore.store.selection import layer_ranges
from aqstore.store.summary import array_lines, facts

HEADINGS = {
    "r2": "R²",
    "mae": "MAE",
    "spearman": "Spearman",
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced",
    "auroc": "AUROC",
}

BATCHINGS = {"trees": "prefix trees", "buckets": "length buckets", "alone": "one prompt at a time"}

Record = dict[str, Any]


def _console() -> Console:
    # Names come from users' files, so nothing in them is markup.
    return Console(markup=False, emoji=False, highlight=False)


def _by(records: list[Record], *keys: str) -> dict[tuple, list[Record]]:
    groups: dict[tuple, list[Record]] = {}
    for record in records:
        groups.setdefault(tuple(record[key] for key in keys), []).append(record)
    return groups


def _number(value: float | None, spread: float | None = None) -> str:
    if value is None:
        return "n/a"
    return f"{value:.3f}" if spread is None else f"{value:.3f} ±{spread:.3f}"


def print_scores(records: list[Record]) -> None:
    """A table for each target, site, pool and test set, with a line for each layer."""
    console = _console()
    for (target, site, pool, test), sweep in _by(records, "target", "site", "pool", "test").items():
        protocol = f"tested on {test}" if test else "cross-validated"
        if sweep[0]["select"] == "same-folds" and not test:
            protocol += " on the same folds that chose the penalty (reads high)"
        title = printable(f"{target} from {site}, {pool} pool: {protocol}")
        console.print(f"\n{title}", style="bold")
        console.print(_layer_table(sweep))
        for (metric, reason), affected in _by(sweep, "metric", "reason").items():
            if reason:
                layers = layer_ranges([record["layer"] for record in affected])
                console.print(printable(f"{HEADINGS[metric]}, layer {layers}: {reason}."))
    if records[0]["test"]:
        console.print("\n* best layer by cross-validation on the training rows.")
    else:
        console.print(
            "\n* best layer; as a maximum, it reads a little high. ± is the SD over folds."
        )


def _layer_table(sweep: list[Record]) -> Table:
    layers = _by(sweep, "layer")
    first = next(iter(layers.values()))
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for heading in ("layer", *(HEADINGS[record["metric"]] for record in first), ""):
        table.add_column(heading, justify="right", overflow="fold")
    for (layer,), cells in layers.items():
        numbers = (_number(record["value"], record["std"]) for record in cells)
        best = cells[0]["best"]
        table.add_row(
            str(layer), *numbers, "* best" if best else "", style="bold" if best else None
        )
    if "chance" in first[0]:
        gap = " " * 7 * (first[1]["std"] is not None)  # under the values, not their spreads
        table.add_row("chance", *(_number(r["chance"]) + gap for r in first), style="dim")
    return table


def print_info(summary: dict[str, Any]) -> None:
    _print_facts(facts(summary))


def print_plan(plan: dict[str, Any]) -> None:
    lines = {
        "model": f"{plan['model']}, through {plan['blocks']} blocks",
        "placement": plan["placement"],
        "batching": BATCHINGS[plan["batching"]] + ", with compiled blocks" * plan["compile"],
        "prompts": f"{plan['dataset']}: a stream of unknown length",
        "activations": "\n".join(array_lines(plan["arrays"])),
        "memory": f"up to {byte_size(plan['memory_bytes'])}, "
        f"of which weights take {byte_size(plan['weight_bytes'])}",
    }
    if plan["rows"]:
        about = "about " * plan["estimated"]
        lines |= {
            "prompts": f"{plan['dataset']}: {about}{plan['rows']:,} rows "
            f"of {plan['tokens']:,} tokens in all",
            "to compute": f"{about}{plan['tokens_to_compute']:,} tokens, "
            f"{plan['flops'] / 1e12:,.1f} TFLOP",
            "disk": f"up to {about}{byte_size(plan['disk_bytes'])}, "
            f"with {byte_size(plan['free_disk_bytes'])} free",
        }
    fate = "replaces it" if plan["overwrite"] else "resumes it, or is refused"
    exists = f", which exists: a run {fate}" * plan["store_exists"]
    _print_facts(lines | {"store": plan["store"] + exists})


def _print_facts(lines: dict[str, Any]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    table.add_column(overflow="fold")
    for name, text in lines.items():
        if text:
            table.add_row(name, text)
    _console().print(table)
