"""Facts about stores, plans and machines, for the terminal."""

from collections.abc import Callable
from typing import Any

from rich.table import Table

from aqstore.cli.printing import table_of, terminal
from aqstore.console import byte_size
from aqstore.store.summary import array_lines, facts

BATCHINGS = {"trees": "prefix trees", "buckets": "length buckets", "alone": "one prompt at a time"}
FIGURES: dict[str, Callable[[float], str]] = {
    "seconds": "{:.3f} s".format,
    "tokens_per_second": "{:,.0f} tokens/s".format,
    "rows_per_second": "{:,.1f} rows/s".format,
    "matrix_share": "{:.0%} of the rate".format,
    "bytes_per_second": lambda rate: f"{byte_size(rate)}/s",
    "layers_per_second": "{:,.1f} layers/s".format,
    "peak_host_bytes": lambda size: f"{byte_size(size)} at peak",
    "peak_gpu_bytes": lambda size: f"{byte_size(size)} on the GPU",
}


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


def print_bench(found: dict[str, Any]) -> None:
    rate = found["matrix_flops_per_second"] / 1e9
    _print_facts(
        {
            "model": "{model}, {placement}".format(**found),
            "machine": ", ".join(filter(None, [found["gpu"], f"{found['cores']} cores"])),
            "rate": f"{rate:,.0f} GFLOP/s in matrix products",
            "prompts": "{dataset}: {rows:,} rows of {tokens:,} tokens, "
            "of which aqstore must compute {distinct_tokens:,}".format(**found),
            "store": "{} layers of {:,} × {:,}, to write and read".format(*found["stored_shape"]),
        }
    )
    lines = []
    for stage in found["stages"]:
        ours, plain = stage["aqstore"], stage["plain"]
        sides = [
            [form(side[key]) if side else "" for key, form in FIGURES.items() if key in ours]
            for side in (ours, plain)
        ]
        gain = f"{plain['seconds'] / ours['seconds']:.2f}×" if plain else ""
        apart = "" if stage["difference"] is None else f"{stage['difference']:.0e}"
        first, *others = zip(*sides, strict=True)
        lines += [(stage["stage"], *first, gain, apart), *(("", *o, "", "") for o in others)]
    terminal().print("", table_of(["", "aqstore", "plain", "speed-up", "difference"], lines))
    if not found["stages"][0]["plain"]:
        terminal().print("The plain loop was not run: it needs the whole model on one device.")


def _print_facts(lines: dict[str, Any]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    table.add_column(overflow="fold")
    for name, text in lines.items():
        if text:
            table.add_row(name, text)
    terminal().print(table)
