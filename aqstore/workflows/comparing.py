"""`compare`: probe runs side by side, ranked only where they are alike."""

from collections.abc import Iterable, Iterator
from os import PathLike
from typing import Any

import pandas as pd

from aqstore.analysis import caveats, items, likeness, saving
from aqstore.analysis.findings import Analysis, Findings
from aqstore.analysis.samples import Run
from aqstore.analysis.sweeps import AXES, Record, Sweep, sweeps
from aqstore.console import log
from aqstore.errors import AqstoreError, listing
from aqstore.store.selection import Names
from aqstore.store.selection import names as distinct
from aqstore.workflows.named_runs import Given, listed, named_runs

CONTROLS = ("ci_low", "ci_high", "headline", "headline_low", "headline_high", "beats_baselines")
# A comparison's field, and the item, quantity and field of `analyze` that it is.
ANALYSED = {
    "h5_ratio": ("H5", "ratio", "value"),
    "h5_null_median": ("H5", "null_median", "value"),
    "h5_p": ("H5", "p", "value"),
    "h5_relative": ("H5", "relative", "value"),
    "h5_relative_low": ("H5", "relative", "low"),
    "h5_relative_high": ("H5", "relative", "high"),
    "h7_share": ("H7", "share", "value"),
    "h7_layers": ("H7", "share", "layers"),
    "h7_depth": ("H7", "depth", "value"),
    "h7_layer": ("H7", "ratio", "layer"),
    "h7_blind": ("H7", "ratio", "blind"),
    "e_top5_share": ("E", "top5_share", "value"),
    "e_null_median": ("E", "top5_share", "null_median"),
}


def compare(
    results: Given | Iterable[Given],
    *,
    names: Names | None = None,
    target: Names | None = None,
    site: Names | None = None,
    pool: Names | None = None,
    out: str | PathLike[str] | None = None,
) -> Analysis:
    """Line up probe runs in the order given, each target, site and pool at its best layer.

    There is a record for each of those and each run. `names` label the runs, and are by default
    the parts of their paths that tell them apart.
    """
    folder = saving.out_folder(out, "comparison") if out else None
    runs = named_runs(listed(results, "compare"), names)
    wanted = dict(zip(AXES, map(distinct, (target, site, pool)), strict=True))

    lines: dict[tuple[str, ...], list[tuple[Record, dict[str, Any]]]] = {}
    tables: dict[str, list[pd.DataFrame]] = {}
    said = [
        (name, f"Its store was not used: {run.trouble}.")
        for name, run in runs.items()
        if run.trouble
    ]
    for name, run in runs.items():
        for sweep in sweeps(run):
            if any(chosen and sweep.key[axis] not in chosen for axis, chosen in wanted.items()):
                continue
            found = _analysed(sweep)
            line = _line(name, found), likeness.protocol(sweep)
            lines.setdefault(tuple(sweep.key.values()), []).append(line)
            said += [(name, remark) for remark in (*found.remarks, *caveats.of_run(sweep))]
            for kind, table in found.tidy():
                tables.setdefault(kind, []).append(table.assign(name=name))
    if not lines:
        raise AqstoreError("No run has that target, site and pool. `aqstore info` lists a run's.")

    remarks = [
        f"{listing(distinct(name for name, own in said if own == remark))}: {remark}"
        for remark in distinct(remark for _, remark in said)
    ]
    for key, alike in lines.items():
        absent = [name for name in runs if name not in [record["name"] for record, _ in alike]]
        likeness.rank([record for record, _ in alike], [protocol for _, protocol in alike])
        if absent:
            remarks.append(f"{_lacking(key, absent, runs)}, and only like is lined up with like.")
    records = [record for alike in lines.values() for record, _ in alike]
    joined = {kind: pd.concat(parts, ignore_index=True) for kind, parts in tables.items()}
    comparison = Analysis(records, joined, list(dict.fromkeys(remarks)))
    if folder:
        saving.save(folder, "comparison", joined, records=records, remarks=comparison.remarks)
        log.info("Comparison: %s", folder)
    return comparison


def _analysed(sweep: Sweep) -> Findings:
    found = Findings(sweep)
    items.layers(found)
    items.crystallisation(found)
    items.ratio(found)
    items.heads(found)
    return found


def _line(name: str, found: Findings) -> Record:
    sweep, store = found.sweep, found.sweep.run.opened
    score = sweep.cells[sweep.layer, sweep.head]
    line = {"name": name, "model": store and store.manifest.provenance.model} | found.place
    line |= {key: score[key] for key in ("test", "metric", "value")}
    line |= {key: score.get(key) for key in CONTROLS}
    reasons = {"value": score["reason"]} if score["value"] is None else {}
    reasons |= dict(_uncontrolled(line))
    auroc = sweep.cells_among(sweep.records, "auroc").get((sweep.layer, sweep.head), {})
    line |= {"auroc": auroc.get("value")}
    line |= {f"auroc_{end}": auroc.get(f"ci_{end}") for end in ("low", "high")}
    by_quantity = {(record["id"], record["quantity"]): record for record in found.records}
    for field, (id, quantity, part) in ANALYSED.items():
        line[field] = by_quantity.get((id, quantity), {}).get(part)
    nulls = (own for own in found.records if own["value"] is None and own["id"] != "H1")
    return line | {"reasons": reasons | {own["id"].lower(): own["reason"] for own in nulls}}


def _uncontrolled(line: Record) -> Iterator[tuple[str, str]]:
    for reason, field in (("ci", "ci_low"), ("headline", "headline")):
        if line[field] is None:
            yield reason, "the run's controls did not give it"


def _lacking(key: tuple[str, ...], absent: list[str], runs: dict[str, Run]) -> str:
    """Which of the target, site and pool sets these runs apart."""
    records = [record for name in absent for record in runs[name].results.records]
    for axis, value in zip(AXES, key, strict=True):
        if not (records := [record for record in records if record[axis] == value]):
            return f"The runs differ in {axis}s: `{value}` is not in {listing(absent)}"
    raise AssertionError("a run with all three has a line")
