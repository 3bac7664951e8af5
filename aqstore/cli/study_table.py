"""What `run` prints of a study."""

from collections import Counter

from rich import box
from rich.table import Table

from aqstore.analysis.caveats import same_folds
from aqstore.cli.comparison_tables import headline, legend
from aqstore.cli.printing import Record, grouped, place, terminal
from aqstore.console import printable
from aqstore.probing.metrics import HEADINGS
from aqstore.probing.results import Results
from aqstore.workflows.running import Study


def print_study(study: Study) -> None:
    """A line for each target, test set, site and pool of each probe run, and the steps' count."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in ("probe/model/data set", "target", "best (pool, layer)", "headline"):
        table.add_column(heading, overflow="fold")
    shown = []
    for name, results in study.results.items():
        shown += (best := _best_records(results))
        for (target, test), records in grouped(best, "target", "test").items():
            biases = ["groups ignored"] * bool(results.run["settings"].get("ignore_groups"))
            biases += ["same folds"] * same_folds(results, target)
            several = len(grouped(records, "site")) > 1
            scores = (
                f"{HEADINGS[own['metric']]} {own['value']:.3f} "
                f"({(own['site'] + ' ') * several}{own['pool']}, {place(own)})"
                for own in records
            )
            table.add_row(
                "\n".join([name, *(f"  with {bias}" for bias in biases)]),
                printable(" on ".join(filter(None, [target, test]))),
                "\n".join(map(printable, scores)),
                "" if records[0].get("headline") is None else headline(records[0]),
            )
    console = terminal()
    if table.rows:
        console.print(table, f"{legend(shown)} `aqstore info FOLDER` prints a run in full.")
    counts = Counter(step.status for step in study.steps)
    steps = ", ".join(f"{count} {status}" for status, count in counts.items())
    console.print(printable(f"Steps: {steps}. Study: {study.path}"), soft_wrap=True)


def _best_records(results: Results) -> list[Record]:
    def metric(target: str) -> str:
        return {0: "r2", 2: "auroc"}.get(len(results.used(target)["classes"]), "accuracy")

    scored = (own for own in results.records if own["best"] and own["value"] is not None)
    return [own for own in scored if own["metric"] == metric(own["target"])]
