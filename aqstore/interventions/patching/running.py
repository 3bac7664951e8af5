"""Take the pairs through a layout's patches, as many at a time as memory allows."""

from contextlib import ExitStack

import numpy as np

from aqstore.console import progress
from aqstore.interventions.attribution import for_gradients
from aqstore.interventions.patching.alignment import Alignment
from aqstore.interventions.patching.contrasts import Contrast
from aqstore.interventions.patching.layout import Layout
from aqstore.interventions.patching.sweep import Sweep
from aqstore.interventions.readouts import Readout
from aqstore.interventions.subject import Subject
from aqstore.models import survey

KEPT_BYTES = 2**29  # of activations, for the pairs that are patched together


def run(
    subject: Subject,
    readout: Readout,
    layout: Layout,
    groups: np.ndarray,
    contrast: Contrast,
    alignment: Alignment,
    spans: dict[str, np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's clean and corrupted effect, and what each patch adds in each group."""
    parts, (clean, corrupted) = layout.components, contrast.tokens
    ends, gains = np.empty((len(groups), 2)), np.zeros((groups.max() + 1, layout.size), np.float32)
    with ExitStack() as fast, progress("Patching", len(groups) * layout.size, "patches") as bar:
        runner = fast.enter_context(subject.running({**parts.taps, **readout.taps}, ["last"]))
        width = survey.widths(runner)[parts.site] + subject.engine.model.config.hidden_size
        if runner.batching == "trees":  # so the model is causal, and the twins start alike
            spans = {name: mask & alignment.diverged for name, mask in spans.items()}
        if layout.estimates:
            fast.close()
            runner = for_gradients(subject, runner)
        kept = min(KEPT_BYTES, subject.engine.placement.waiting) // (4 * width * len(parts.taps))
        for rows in corrupted.runs(kept):
            own, twins = corrupted.of_rows(rows), (clean.take(rows), corrupted.take(rows))
            donors = alignment.donors[own] + np.repeat(twins[0].starts, twins[1].lengths)
            masks = {name: mask[own] for name, mask in spans.items()}
            sweep = Sweep(runner, readout, parts, *twins, contrast.answers[rows], donors, masks)
            ends[rows] = sweep.ends()
            for numbers, found in (
                sweep.estimated() if layout.estimates else sweep.exact(layout.patches)
            ):
                np.add.at(gains, np.ix_(groups[rows], numbers), found)
                bar.update(found.size)
    return ends, gains
