"""Runs side by side, for the terminal. `--json` has all that is left out here."""

from collections.abc import Callable

from rich import box
from rich.table import Table

from aqstore.cli.printing import Record, figure, grouped, place, terminal, titled
from aqstore.console import printable
from aqstore.errors import listing
from aqstore.probing.metrics import HEADINGS


def _interval(record: Record, value: str, low: str, high: str, digits: int = 3) -> str:
    shown = [f"{record[key]:.{digits}f}" for key in (value, low, high) if record[key] is not None]
    return "{}\n[{}, {}]".format(*shown) if len(shown) == 3 else shown[0]


def headline(record: Record) -> str:
    return figure(record["headline"]) + " !" * (record["beats_baselines"] is False)


def _jump(record: Record) -> str:
    blind = "\n(blind)" * bool(record["h7_blind"])
    depth = "n/a" if record["h7_depth"] is None else f"{record['h7_depth']:.0%}"
    return f"{record['h7_share']:.0%} at {depth}{blind}"


def _heads(record: Record) -> str:
    null = "n/a" if record["e_null_median"] is None else f"{record['e_null_median']:.0%}"
    return f"{record['e_top5_share']:.0%}\n({null})"


# Each column: the field without which it is empty, its heading, and its text.
COLUMNS: list[tuple[str, str, Callable[[Record], str]]] = [
    ("rank", "rank", lambda r: str(r["rank"])),
    ("layer", "layer", lambda r: place(r).replace(" ", "\n", 1)),
    ("value", "", lambda r: _interval(r, "value", "ci_low", "ci_high")),
    ("headline", "headline", headline),
    ("auroc", "AUROC", lambda r: _interval(r, "auroc", "auroc_low", "auroc_high")),
    (
        "h5_relative",
        "H5 ÷ null",
        lambda r: _interval(r, "h5_relative", "h5_relative_low", "h5_relative_high", 2),
    ),
    ("h7_share", "H7 share\nat depth", _jump),
    ("e_top5_share", "E top 5\n(null)", _heads),
]


def print_comparison(records: list[Record]) -> None:
    console = terminal()
    for (target, site, pool), lines in grouped(records, "target", "site", "pool").items():
        console.print(titled(f"{target} from {site}, {pool} pool"))
        columns = [own for own in COLUMNS if any(line[own[0]] is not None for line in lines)]
        metrics = " or ".join(dict.fromkeys(HEADINGS[line["metric"]] for line in lines))
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True, pad_edge=False)
        table.add_column("run", overflow="fold")
        for _, heading, _ in columns:
            table.add_column(heading or metrics, justify="right", no_wrap=True)
        for line in lines:
            cells = ("n/a" if line[field] is None else text(line) for field, _, text in columns)
            table.add_row(printable(line["name"]), *cells)
        console.print(table)
        for (test,), own in grouped(lines, "test").items():
            if test:
                which = listing((line["name"] for line in own), len(own))
                console.print(printable(f"Scored on {test}: {which}."))
        for reason in dict.fromkeys(line["unranked"] for line in lines if line["unranked"]):
            console.print(printable(f"Not ranked: {reason}."))
    console.print(f"\nBrackets are 95% intervals. {legend(records)}", style="dim")


def legend(records: list[Record]) -> str:
    """Of a table of best layers and headlines."""
    said = ["The best layer was picked by cross-validation, whose score there reads a little high."]
    if any(record.get("headline") is not None for record in records):
        said.append(
            "The headline is the whole run's, with site, pool and layer picked inside the training "
            "folds."
        )
    if any(record.get("beats_baselines") is False for record in records):
        said.append("! does not beat its baselines.")
    return " ".join(said)
