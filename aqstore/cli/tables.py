"""Facts about stores and plans, for the terminal."""

from typing import Any

from rich.table import Table

from aqstore.cli.printing import terminal
from aqstore.console import byte_size
from aqstore.store.summary import array_lines, facts

BATCHINGS = {"trees": "prefix trees", "buckets": "length buckets", "alone": "one prompt at a time"}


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
    terminal().print(table)
