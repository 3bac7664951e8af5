"""`analyze`: from a probe run to the studies' quantities."""

from os import PathLike
from typing import Any

import pandas as pd

from aqstore.analysis import caveats, items, row_items, saving
from aqstore.analysis.findings import Analysis, Findings
from aqstore.analysis.samples import Run
from aqstore.analysis.sweeps import Sweep, sweeps
from aqstore.console import log, progress
from aqstore.probing.results import Results, open_results
from aqstore.store.selection import Names
from aqstore.workflows.reprobing import Reprobing, read_permutations, read_seeds
from aqstore.workflows.word_traits import Traits

IDS = (
    *("Flag", "H1", "H2", "H3", "H4", "H5", "H6", "H7", "Geometry", "Variance", "Seeds"),
    *("A", "E", "H", "I", "N", "O", "Sensitivity", "Failures"),
)
FOLDS_DIFFER = "Each fold has its own probe, and H3 and H5 compare predictions across folds."


def analyze(
    results: str | PathLike[str] | Results,
    *,
    target: Names | None = None,
    site: Names | None = None,
    pool: Names | None = None,
    layer: int | None = None,
    corpus: Any = None,
    stability: bool = False,
    model: Any = None,
    tokenizer: Any = None,
    trust_remote_code: bool = False,
    device: str | None = None,
    memory: int | str | None = None,
    permutations: int | None = None,
    seeds: int | None = None,
    out: str | PathLike[str] | None = None,
) -> Analysis:
    """Analyse every target, site and pool of a probe run, each at its best layer.

    The arguments are the flags of `aqstore analyze`. `corpus` is anything that `extract` takes as
    a data set, and a loaded `model` comes with its `tokenizer`.
    """
    permutations = None if permutations is None else read_permutations(permutations)
    reprobing = Reprobing(permutations, None if seeds is None else read_seeds(seeds))
    folder = saving.out_folder(out, "analysis") if out else None
    run = Run.of(open_results(results))
    chosen = list(sweeps(run, target, site, pool, layer))
    placing = {"trust_remote_code": trust_remote_code, "device": device, "memory": memory}
    traits = Traits(run, corpus, stability, model, tokenizer, **placing)
    analysis = of_sweeps(chosen, traits, reprobing)
    if folder:
        content = {"records": analysis.records, "remarks": analysis.remarks}
        saving.save(folder, "analysis", analysis.tables, **content)
        log.info("Analysis: %s", folder)
    return analysis


def of_sweeps(chosen: list[Sweep], traits: Traits, reprobing: Reprobing) -> Analysis:
    graded = any(not sweep.sample.classes for sweep in chosen)
    findings = [Findings(sweep) for sweep in chosen]
    with progress("Analysing", len(findings), "sweeps") as bar:
        for found in findings:
            items.layers(found)
            items.crystallisation(found)
            row_items.layout(found)
            row_items.failures(found)
            row_items.sensitivity(found)
            if not found.sweep.sample.classes:
                items.words(found)
                items.negativity(found)
                items.negativity_by_layer(found)
                items.heads(found)
                traits.add_to(found)
            elif not graded:
                items.ratio(found)  # which says why it has no value
            reprobing.add_to(found)
            bar.update()
    return _gathered(traits.run, findings)


def _gathered(run: Run, findings: list[Findings]) -> Analysis:
    records, remarks = [], []
    tables: dict[str, list[pd.DataFrame]] = {}
    if run.trouble:
        remarks.append(
            f"Whatever needs the store is null, and blind layers go unnoticed: {run.trouble}."
        )
    for found in findings:
        records += sorted(found.records, key=lambda record: IDS.index(record["id"]))
        remarks += [*found.remarks, *caveats.of_run(found.sweep)]
        for name, table in found.tidy():
            tables.setdefault(name, []).append(table)
    if any(record["id"] == "H5" and record["value"] is not None for record in records):
        remarks.append(FOLDS_DIFFER)
    joined = {name: pd.concat(parts, ignore_index=True) for name, parts in tables.items()}
    return Analysis(records, joined, list(dict.fromkeys(remarks)))
