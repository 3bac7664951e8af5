"""`report`: from probe runs and interventions to one page, and to figures for a paper."""

from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path

from aqstore.analysis.samples import Run
from aqstore.analysis.statistics import Undefined
from aqstore.analysis.sweeps import sweeps
from aqstore.console import log
from aqstore.errors import AqstoreError, listing
from aqstore.probing.results import RESULTS, Results, open_results
from aqstore.probing.run_files import SCORES
from aqstore.reporting import files, origins, prompts, scores, side_by_side, summary, words
from aqstore.reporting.exhibits import Origin, Section
from aqstore.reporting.interventions.folders import Intervention, within
from aqstore.reporting.page import page
from aqstore.reporting.space import MOST_POINTS
from aqstore.reporting.subjects import Subject
from aqstore.store.files import write_sealed
from aqstore.store.places import is_url, local_path
from aqstore.store.selection import Names
from aqstore.workflows.analysing import of_sweeps
from aqstore.workflows.comparing import compare
from aqstore.workflows.named_runs import Given, listed, named_runs
from aqstore.workflows.reprobing import Reprobing
from aqstore.workflows.word_traits import Traits

EXHIBITS = (
    *(scores.by_layer, scores.gains, words.separability, words.negativity, words.rarity),
    *(scores.by_level, scores.transfer, prompts.plane, prompts.courses, prompts.failures),
)
TRAINING_ROWS = "A figure that names no test set is of the training rows, by cross-validation."
FEWEST_POINTS = 8_000  # in a 3-D view, however many share the page


def report(
    results: Given | Iterable[Given] | None = None,
    *,
    names: Names | None = None,
    out: str | PathLike[str] = "report.html",
    figures: str | PathLike[str] | None = None,
) -> Path:
    """Write one HTML file that opens offline, and give its path.

    `results` are probe runs or interventions; by default, the newest run under ./results. With
    `figures`, that folder gets each 2-D figure as PDF and PNG, and its numbers as CSV.
    """
    files.require_free(path := local_path(out).absolute())
    if is_url(figures):
        raise AqstoreError("--figures takes a folder on this machine, and not a URL.")
    if folder := local_path(figures) if figures else None:
        files.earlier_figures(folder)
    probed, alone = _opened([_newest()] if results is None else results)
    runs = named_runs(probed, names) if probed else {}

    sections, sources = list[Section](), list[Origin]()
    if len(runs) > 1:
        sections += side_by_side.sections(compare(probed, names=list(runs)))
    share = MOST_POINTS // max(1, sum(len(own.run["targets"]) for own in probed) // 2)
    for name, run in runs.items():
        sections += _of_run(name, run, max(share, FEWEST_POINTS))
        sources.append(origins.of_run(name, run))
        for done in within(run.results.path):
            sections.append(done.section(name))
            sources.append(origins.of_intervention(sections[-1].title, done, name))
    for done in alone:
        sections.append(done.section(done.results))
        sources.append(origins.of_intervention(sections[-1].title, done, done.results))
    given = [*runs, *(done.folder.name for done in alone)]
    sources.append(Origin("This report", {}, [origins.command("report", *given)]))

    html = page(f"Report on {listing(given, 3)}", sections, sources)
    if folder:
        files.save_figures(folder, sections)
        log.info("Figures: %s", folder)
    write_sealed(path, html.encode(errors="replace"))
    return path


def _newest() -> Path:
    if not (finished := [*RESULTS.glob(f"*/{SCORES}")]):
        raise AqstoreError(
            f"There is no probe run under ./{RESULTS}. Name one, or run `aqstore probe` first."
        )
    folder = max(finished, key=lambda file: file.stat().st_mtime_ns).parent
    log.info("Reporting on the newest run, %s.", folder)
    return folder


def _opened(given: Given | Iterable[Given]) -> tuple[list[Results], list[Intervention]]:
    probed, alone = {}, []
    for own in listed(given, "report on"):
        if not isinstance(own, Results) and (done := Intervention.at(Path(own).expanduser())):
            alone.append(done)
        else:
            results = open_results(own)
            probed[results.store_path, results.path.resolve()] = results
    return list(probed.values()), alone


def _of_run(name: str, run: Run, most_points: int) -> Iterator[Section]:
    results = run.results
    *_, last = targets = [used["target"] for used in results.run["targets"]]
    cautions = summary.cautions(results)
    cautions += [f"What needs the store is left out: {run.trouble}."] if run.trouble else []
    # What these leave out is not drawn, and would fetch a tokenizer or probe the store again.
    traits = Traits(run, None, False, None, tokenizer=Undefined("no tokenizer was fetched"))
    reprobing = Reprobing(permutations=0, seeds=0)
    for target in targets:
        subject = Subject(
            [*sweeps(run, [target])], lambda own: of_sweeps([own], traits, reprobing), most_points
        )
        notes = [*summary.in_full(results, target), *subject.analysis.remarks]
        notes += [TRAINING_ROWS] if subject.used["tests"] else []
        yield Section(
            f"{name}: {target}",
            [exhibit for exhibits in EXHIBITS for exhibit in exhibits(subject)],
            list(summary.sentences(subject)),
            summary.verdict(subject),
            origins.without_folders(cautions if target == last else [], results),
            origins.without_folders(notes, results),
            prompts.scene(subject),
        )
