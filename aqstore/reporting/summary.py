"""What a run found of one target, in plain sentences."""

from collections.abc import Iterator
from itertools import groupby

from aqstore.analysis.caveats import same_folds
from aqstore.errors import listing
from aqstore.probing.controls.verdicts import SPOKEN, Control
from aqstore.probing.metrics import HEADINGS
from aqstore.probing.results import Results
from aqstore.reporting.exhibits import interval
from aqstore.reporting.subjects import BASELINES, Subject

VERDICT = "The probe of "


def sentences(subject: Subject) -> Iterator[str]:
    best, settings = subject.best, subject.results.run["settings"]
    if best["value"] is None:
        yield f"The probe of {subject.target} has no score: {best['reason']}."
        return
    store = subject.run.opened
    model = f" in {name}" if (name := store and store.manifest.provenance.model) else ""
    among = f", among rows with {' and '.join(settings['where'])}" if settings["where"] else ""
    yield (
        f"The best probe of {subject.target}{model} is at {subject.place}{among}: "
        f"{HEADINGS[best['metric']]} {best['value']:z.3f} on {best['test'] or 'held-out rows'}."
    )
    if best.get("p_corrected") is not None:
        yield f"Against shuffled labels, its corrected p is {best['p_corrected']:.2g}."
    if settings.get("ignore_groups"):
        yield "The folds split groups and pairs, so every score here is biased."
    elif same_folds(subject.results, subject.target) and not best["test"]:
        yield "Its penalty was picked on the folds that score it, so every score here reads high."
    elif best.get("headline") is not None:
        yield (
            f"The figure to report, with the layer chosen in training, is {best['headline']:z.3f}"
            f"{interval(best['headline_low'], best['headline_high'])}."
        )
    if not settings["controls"] or not subject.results.findings:
        yield "The run has no controls, so the prompts' wording alone might score as well."
    if not (judged := _judged(subject)):
        yield from in_full(subject.results, subject.target)  # which says why
    for test, controls in groupby(judged, lambda control: control["test"]):
        yield from _contests(list(controls), f" on {test}" if test else "")
    if subject.sweep.sample.sampled:
        yield "Scores are of every row, but some analyses use samples, whose sizes are below."


def _contests(controls: list[Control], on: str) -> Iterator[str]:
    for beats, verb in ((True, "beats"), (False, "does not beat")):
        scores = [
            f"{HEADINGS[own['metric']]} ({own['headline']:z.3f}, against "
            f"{own['rival_value']:z.3f} for {BASELINES[own['rival']]}"
            + (")" if beats else f"; the gain may be as low as {own['gain_low']:+.3f})")
            for own in controls
            if own["beats_baselines"] is beats and not own["by"]
        ]
        if scores:
            yield f"The probe {verb} its baselines{on} in {' and in '.join(scores)}."
    short = [own for own in controls if own["by"] and not own["beats_baselines"]]
    for metric in dict.fromkeys(own["metric"] for own in short):
        levels = listing((own["level"] for own in short if own["metric"] == metric), 5)
        yield f"Within {short[0]['by']}={levels}, its {HEADINGS[metric]} is not clearly above them."


def verdict(subject: Subject) -> str:
    """In a few words, over every test set, metric and value of `--by` that was judged."""
    if not (judged := _judged(subject)):
        return "Not judged"
    if all(own["beats_baselines"] for own in judged):
        return "Beats its baselines"
    if any(own["beats_baselines"] for own in judged if not own["by"]):
        return "Beats its baselines in part"
    return "Does not beat its baselines"


def in_full(results: Results, target: str) -> list[str]:
    """Those of the run's remarks that judge this target."""
    return [remark for remark in results.remarks if remark.startswith(f"{VERDICT}{target} ")]


def cautions(results: Results) -> list[str]:
    """The remarks that are no verdict."""
    return [remark for remark in results.remarks if not remark.startswith(VERDICT)]


def _judged(subject: Subject) -> list[Control]:
    return [
        own
        for own in subject.results.findings.get("controls", [])
        if own["target"] == subject.target and own["metric"] in SPOKEN and own["rival"]
    ]
