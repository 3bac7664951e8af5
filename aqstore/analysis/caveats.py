"""What a reader must know of a run, before trusting what is said of it."""

from collections.abc import Iterator
from contextlib import suppress

from aqstore.analysis.samples import Sample
from aqstore.analysis.statistics import Undefined
from aqstore.analysis.sweeps import Sweep
from aqstore.errors import listing
from aqstore.probing.results import Results
from aqstore.probing.targets import MOST_INTEGER_CLASSES
from aqstore.store.selection import layer_ranges


def same_folds(results: Results, target: str) -> bool:
    """Whether a penalty was picked on the rows that it is scored on."""
    settings = results.run["settings"]
    has_choice = not results.used(target)["classes"] or len(settings.get("c", ())) > 1
    return settings["select"] == "same-folds" and has_choice


def of_scores(sweep: Sweep) -> Iterator[str]:
    sample, results = sweep.sample, sweep.run.results
    if results.run["settings"].get("ignore_groups"):
        yield "The run's folds split groups and pairs, which biases all of this."
    elif sample.has_words and sample.every.groupby("unit")["fold"].nunique().max() > 1:
        yield "The run's folds split words, so a word is predicted by probes that saw it."
    if same_folds(results, sample.target):
        yield "The run's penalties were picked on the folds that score them, so it reads high."


def of_run(sweep: Sweep) -> Iterator[str]:
    sample = sweep.sample
    yield from of_scores(sweep)
    if sweep.run.opened is not None and sweep.layers != sweep.stored_layers:
        yield (
            f"Only layers {layer_ranges(sweep.layers)} of {layer_ranges(sweep.stored_layers)} were "
            "probed, and the best layer, H1 and H7 are among those."
        )
    if not sample.classes and sweep.fitted.get((sweep.layer, sweep.head), 1) <= 0:
        yield (
            f"{sample.target} from {sweep.site}, {sweep.pool} pool: R² is not above 0 at layer "
            f"{sweep.layer}, so what is said of its predictions describes noise and the folds."
        )
    if sample.sampled:
        drawn, units = (own["unit"].nunique() for own in (sample.rows, sample.every))
        yield (
            f"{sample.target}: most analyses use a sample of {len(sample.rows):,} of "
            f"{len(sample.every):,} rows, from {drawn:,} of {units:,} "
            f"{'words' if sample.has_words else 'groups'}."
        )
    if not sample.classes and sweep.run.opened is not None:
        yield from _stand_ins(sample)


def _stand_ins(sample: Sample) -> Iterator[str]:
    if not sample.has_words:
        yield "No `word_id` or `word` tells the words, so each of the run's groups counts as one."
    with suppress(Undefined):
        if len(sample.tiers) and sample.tier_names:
            order = listing(sample.tier_names, MOST_INTEGER_CLASSES)
            yield f"The tiers are numbered from 0 by their mean {sample.target}: {order}."
