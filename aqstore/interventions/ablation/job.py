"""`ablate`: what a probe, the asymmetry and the model's loss owe to some part of the model."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from os import PathLike
from typing import Any

import pandas as pd
import torch

from aqstore.console import progress
from aqstore.errors import AqstoreError
from aqstore.interventions.ablation.ablations import Ablation
from aqstore.interventions.ablation.choices import Direction, Named, Top
from aqstore.interventions.ablation.halves import Halves
from aqstore.interventions.ablation.judging import Judge
from aqstore.interventions.ablation.passes import Passes
from aqstore.interventions.ablation.verdicts import verdicts
from aqstore.interventions.components import UNITS, Components
from aqstore.interventions.effects import Effects, Output
from aqstore.interventions.estimates import DRAWS, MOST_DRAWS
from aqstore.interventions.samples import stored_tokens
from aqstore.interventions.store_model import Model, StoreModel, store_model
from aqstore.interventions.stored_probe import StoredProbe
from aqstore.interventions.subject import loaded
from aqstore.models import anatomy, loading
from aqstore.models.sites import Tap
from aqstore.probing.results import Results
from aqstore.probing.settings import read_count
from aqstore.store.selection import Layers, Names, one_of


def ablate(
    results: str | PathLike[str] | Results,
    *,
    target: str | None = None,
    pool: str | None = None,
    probe_site: str | None = None,
    probe_layer: int | None = None,
    site: str | None = None,
    layers: Layers | None = None,
    top: int | Names | None = None,
    rank: str | None = None,
    components: Names | None = None,
    direction: bool = False,
    fill: str = "mean",
    draws: int = DRAWS,
    limit: int = 2000,
    model: Model | None = None,
    tokenizer: Any = None,
    trust_remote_code: bool = False,
    device: str | torch.device | None = None,
    memory: int | str | None = None,
    out: str | PathLike[str] | None = None,
) -> Effects:
    """Remove the `top` heads or neurons, the named `components`, or the probe's `direction`.

    Half of the run's groups fit the probe, give the means and rank the components. The other half
    judges. The arguments are the flags of `aqstore ablate`.
    """
    arguments = dict(locals())
    if (top is not None or bool(rank)) + (components is not None) + direction > 1:
        raise AqstoreError("Give one of --components, --direction, or --top with --rank.")
    if direction and site:
        raise AqstoreError("A direction lies in its probe's site. Give --probe-site, not --site.")
    draws, fill = read_count("--draws", draws, MOST_DRAWS), one_of("--fill", fill, ["mean", "zero"])
    probe = StoredProbe.of(results, target, probe_site, pool, probe_layer)
    output, halves = Output("ablate", arguments, probe), Halves.of(probe, limit)

    with ExitStack() as closing:
        options = model, tokenizer, trust_remote_code, device, memory
        source = closing.enter_context(store_model(probe.store, *options))
        outline = anatomy.text_model(loading.outline(source.checkpoint, source.room.dtype))
        choice: Direction | Named | Top
        if direction:
            choice = Direction.of(outline, halves, layers)
        else:
            site = one_of("--site", site or "heads", [*UNITS])
            parts = Components.of(outline, site, layers, probe.point)
            named = components is not None and Named(parts, parts.named(components))
            choice = named or Top.of(parts, halves, top, rank)
        passes, no_loss = _passes(closing, source, halves)
        ablations, tables = choice.prepared(passes, fill == "zero")
        judge = Judge(halves, passes.held_out.lengths - 1, no_loss)
        effects = pd.DataFrame(_judged(passes, ablations, judge, draws))

    tables = {"effects": effects, **tables, "rows": halves.table}
    remarks = [*verdicts(effects, halves, ablations, draws)]
    if components is not None:
        remarks.append("If these were chosen on all groups, the held-out ones flatter them.")
    return output.save(tables, remarks, None, **choice.settings)


def _passes(closing: ExitStack, source: StoreModel, halves: Halves) -> tuple[Passes, str | None]:
    """With the model loaded, and if it has no loss to give, why."""
    probe, checkpoint = halves.probe, source.checkpoint
    training, held_out = (
        stored_tokens(probe.store, rows.index.to_numpy(), source.reader([probe.array]))[1]
        for rows in (halves.training, halves.held_out)
    )
    longest, no_loss = int(max(training.lengths.max(), held_out.lengths.max())), None
    try:
        if not anatomy.continues(checkpoint.config):
            raise AqstoreError("An encoder does not predict the next token.")
        subject = closing.enter_context(loaded(checkpoint, source.room, longest))
    except AqstoreError as error:
        no_loss = str(error)
        subject = closing.enter_context(loaded(checkpoint, source.room, longest, probe.point[1]))
    source.require_same(subject.engine, [probe.array])
    return Passes(halves, subject, training, held_out), no_loss


def _judged(
    passes: Passes, ablations: Sequence[Ablation], judge: Judge, draws: int
) -> Iterator[dict[str, Any]]:
    subject = passes.subject
    taps = {**passes.taps, **({} if subject.whole is None else {subject.final: Tap("")})}
    with (
        subject.running(taps, ["last"]) as runner,
        progress("Ablating", len(ablations) * (1 + draws), "runs") as bar,
    ):
        intact = passes.outcome(runner)
        for ablation in ablations:
            outcomes = []
            for number, edit in enumerate([ablation.edit, *map(ablation.control, range(draws))]):
                outcomes.append(passes.outcome(runner, edit, ablation.blinds and not number))
                bar.update()
            about = {"ablated": ablation.label, "count": ablation.count}
            yield from (about | row for row in judge.rows(intact, outcomes[0], outcomes[1:]))
