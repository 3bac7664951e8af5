"""A probe run as tables for the terminal."""

from collections.abc import Iterator
from typing import Any

from rich.cells import cell_len
from rich.table import Table
from rich.text import Text

from aqstore.cli.printing import Record, figure, grouped, place, table_of, terminal, titled
from aqstore.console import printable
from aqstore.probing.metrics import HEADINGS
from aqstore.probing.results import Results
from aqstore.store.selection import layer_ranges

BASELINES = {"constant": "constant", "tfidf": "TF-IDF", "bow": "BoW", "length": "length"}
PROBES = {"means": ", by difference of means", "mlp": ", by an MLP"}
SHOWN = {"r2", "accuracy", "auroc"}  # in the tables that have room for only some metrics
MOST_HEADS = 12
WIDTH = 80  # that a matrix is cut to

Printed = Iterator[str | Text | Table]


def print_scores(results: Results, remarks: bool = False) -> None:
    """For each target and test set: a table for each site and pool, and then the controls."""
    console, settings = terminal(), results.run["settings"]
    for (target, test), records in grouped(results.records, "target", "test").items():
        ranked_by = results.used(target).get("ranked_by") or records[0]["metric"]
        for sweep in grouped(records, "site", "pool").values():
            for part in _sweep(sweep, settings, ranked_by):
                console.print(part)
        mine = grouped(results.findings.get("controls", []), "target", "test").get((target, test))
        for part in _controls(mine, results) if mine else []:
            console.print(part)
    console.print("", *_legend(results), sep="\n")
    for remark in results.remarks if remarks else []:
        console.print(printable(remark))


def _interval(low: float | None, high: float | None) -> str:
    return "" if low is None else f"{low:z.2f} to {high:z.2f}"


def _sweep(sweep: list[Record], settings: dict[str, Any], ranked_by: str) -> Printed:
    first = sweep[0]
    protocol = f"tested on {first['test']}" if first["test"] else "cross-validated"
    if first["select"] == "same-folds" and not first["test"]:
        protocol += " on the same folds that chose the penalty (reads high)"
    protocol += " with groups and pairs split (biased)" * settings.get("ignore_groups", False)
    probe = PROBES.get(first.get("probe", ""), "")
    yield titled(f"{first['target']} from {first['site']}, {first['pool']} pool{probe}: {protocol}")
    ordered = sorted(sweep, key=lambda record: record["metric"] != ranked_by)
    cells = list(grouped(ordered, "layer", "head").values())
    if first.get("head") is not None and len(cells) > MOST_HEADS:
        yield f"The best {MOST_HEADS} of {len(cells):,} heads; --json has them all."
        known = [cell for cell in cells if cell[0]["cv_value"] is not None] or cells
        cells = sorted(known, key=lambda cell: -(cell[0]["cv_value"] or 0))[:MOST_HEADS]
    lines = [dict(_layer_line(cell)) for cell in cells]
    yield table_of(lines[0], [list(line.values()) for line in lines])
    if ranked_by != first["metric"]:
        yield f"The classes are uneven, so layers are ranked by {HEADINGS[ranked_by]}."
    for (metric, reason), affected in grouped(sweep, "metric", "reason").items():
        if reason:
            layers = layer_ranges(sorted({record["layer"] for record in affected}))
            yield printable(f"{HEADINGS[metric]}, layer {layers}: {reason}.")
    if "grouped" in first:
        yield titled("The same, with groups and pairs kept together")
        shown = [[place(cell[0]), *(figure(own["grouped"]) for own in cell)] for cell in cells]
        yield table_of(["layer", *(HEADINGS[own["metric"]] for own in cells[0])], shown)
    best = [record for record in sweep if record["best"]]
    if best and "by" in first and not settings["controls"]:
        yield titled(f"Layer {place(best[0])}, by {settings['by']}")
        shown = [[name, *(figure(own["by"][name]) for own in best)] for name in first["by"]]
        yield table_of([settings["by"], *(HEADINGS[own["metric"]] for own in best)], shown)
    for record in best:
        if record["metric"] in SHOWN and "transfer" in record:
            yield from _transfer(record, settings["transfer"])


def _transfer(record: Record, column: str) -> Printed:
    matrix, heading = record["transfer"], HEADINGS[record["metric"]]
    yield titled(f"{heading} at layer {place(record)}, from each {column} to each")
    tests = [*dict.fromkeys([*matrix, *(test for row in matrix.values() for test in row)])]
    figures = {test: [figure(row.get(test)) for row in matrix.values()] for test in tests}
    widest = max(cell_len(text) for test in tests for text in (test, *figures[test]))
    step = max(1, (WIDTH - max(map(cell_len, ["trained on", *matrix])) - 2) // (widest + 2))
    for start in range(0, len(tests), step):
        some = tests[start : start + step]
        yield from [""] * bool(start)
        yield table_of(
            ["trained on", *some], zip(matrix, *map(figures.__getitem__, some), strict=True)
        )


def _layer_line(cell: list[Record]) -> Iterator[tuple[str, str]]:
    """Headings with their entries. An interval takes the place of the spread over folds."""
    leading = cell[0]
    yield "layer", place(leading)
    for record in cell:
        spread = None if "ci_low" in record else record["std"]
        yield HEADINGS[record["metric"]], figure(record["value"], spread)
        if record is leading and "ci_low" in record:
            yield "95% interval", _interval(record["ci_low"], record["ci_high"])
    if "p" in leading:
        for key, heading in (("p", "p"), ("p_corrected", "p, best")):
            yield heading, "n/a" if leading[key] is None else f"{leading[key]:.2g}"
    yield "", "* best" if leading["best"] else ""


def _controls(controls: list[Record], results: Results) -> Printed:
    first, whole = controls[0], [own for own in controls if not own["by"]]
    target, test = first["target"], first["test"]
    yield titled(
        f"{target}: the headline and its baselines"
        + f", on {test}" * bool(test)
        + " (biased)" * _biased(results, target)
    )
    lines = [
        ["headline", *(figure(own["headline"]) for own in whole)],
        ["95% interval", *(_interval(own["headline_low"], own["headline_high"]) for own in whole)],
        *(
            [name, *(figure(own[key]) for own in whole)]
            for key, name in ({"chance": "chance"} | BASELINES).items()
            if any(own.get(key) is not None for own in whole)
        ),
    ]
    yield table_of(["", *(HEADINGS[own["metric"]] for own in whole)], lines)
    yield printable(f"Chosen inside the training folds: {_chosen(results, target, test)}.")
    for (metric,), levels in grouped((own for own in controls if own["by"]), "metric").items():
        # Within a band of the target, R² is against next to no spread.
        levels = [own for own in levels if not (metric == "r2" and own.get("band"))]
        if metric in {*SHOWN, "mae"} and any(own["headline"] is not None for own in levels):
            yield titled(f"The headline's {HEADINGS[metric]} by {levels[0]['by']}")
            headings = [levels[0]["by"], "rows", "headline", "95% interval", *BASELINES.values()]
            yield table_of(headings, [list(_level_line(level)) for level in levels])


def _biased(results: Results, target: str) -> bool:
    """Whether the rows that the headline scores, or their twins, had a say in it."""
    own = (record for record in results.records if record["target"] == target)
    return results.run["settings"].get("ignore_groups", False) or any(
        record["select"] == "same-folds" and not record["test"] for record in own
    )


def _chosen(results: Results, target: str, test: str | None) -> str:
    """The cells of those folds whose probes predicted these rows."""
    used = {own["name"]: own for own in results.used(target)["tests"]}.get(test)
    by_folds = used["in_training_groups"] if used else True
    by_final = used and used["rows"] > by_folds
    chosen = [
        own
        for own in results.findings["chosen"]
        if own["target"] == target and (by_final if own["fold"] < 0 else by_folds)
    ]
    places = []
    for (site, pool), cells in grouped(chosen, "site", "pool").items():
        layers = dict.fromkeys(map(place, sorted(cells, key=lambda cell: cell["layer"])))
        places.append(f"{site}, {pool} pool, layer {', '.join(layers)}")
    return "; ".join(places) or "nothing"


def _level_line(control: Record) -> Iterator[str]:
    yield from (control["level"], f"{control['rows']:,}", figure(control["headline"]))
    yield _interval(control["headline_low"], control["headline_high"])
    yield from (figure(control.get(key)) for key in BASELINES)


def _legend(results: Results) -> Iterator[str]:
    record = results.records[0]
    fair = not any(_biased(results, own["target"]) for own in results.run["targets"])
    if record["test"]:
        yield "* best layer by cross-validation on the training rows."
    else:
        yield "* best layer; as a maximum, it reads a little high" + (
            ", so report the headline." if "headline" in record and fair else "."
        )
    if "ci_low" not in record and not record["test"]:
        yield "± is the SD over folds."
    if "p" in record:
        yield "'p, best' is corrected for choosing among all the layers."
