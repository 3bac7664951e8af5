"""`patch`: how much of a clean prompt's effect each part of the model restores in its twin."""

from contextlib import ExitStack
from os import PathLike
from typing import Any

import torch

from aqstore.console import log
from aqstore.errors import AqstoreError
from aqstore.extraction.reading import Reader
from aqstore.interventions.components import Components
from aqstore.interventions.effects import Effects, Output
from aqstore.interventions.estimates import DRAWS, MOST_DRAWS
from aqstore.interventions.patching.alignment import Alignment
from aqstore.interventions.patching.contrasts import Contrast
from aqstore.interventions.patching.layout import Layout
from aqstore.interventions.patching.pairs import Pairing
from aqstore.interventions.patching.running import run
from aqstore.interventions.readouts import Readout
from aqstore.interventions.store_model import Model, store_model
from aqstore.interventions.stored_probe import StoredProbe
from aqstore.interventions.subject import loaded, room_for
from aqstore.models import anatomy, loading
from aqstore.models.checkpoint import resolve
from aqstore.probing.results import Results
from aqstore.probing.settings import read_count
from aqstore.store.selection import Layers, Names, Where, comma_parts


def patch(
    results: str | PathLike[str] | Results | None = None,
    *,
    model: Model | None = None,
    dataset: Any = None,
    templates: Any = None,
    text_column: str | None = None,
    clean: Where | None = None,
    corrupted: Where | None = None,
    group: str | None = None,
    limit: int = 1000,
    chat: bool = False,
    answer: Any = None,
    distractor: Any = None,
    target: str | None = None,
    pool: str | None = None,
    probe_site: str | None = None,
    probe_layer: int | None = None,
    site: str = "heads",
    layers: Layers | None = None,
    components: Names | None = None,
    span: Names = "all",
    method: str | None = None,
    draws: int = DRAWS,
    tokenizer: Any = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    memory: int | str | None = None,
    out: str | PathLike[str] | None = None,
) -> Effects:
    """Run each corrupted prompt with some activations of its clean twin.

    The effect is the read-out of a probe in `results`, or without those, the `model`'s logit of the
    answer minus that of the distractor. The other arguments are the flags of `aqstore patch`.
    """
    arguments = dict(locals())
    draws = read_count("--draws", draws, MOST_DRAWS)
    choice = target, probe_site, pool, probe_layer
    if results is None and (model is None or dataset is None):
        raise AqstoreError("Give --model and --dataset, or the RESULTS of `aqstore probe`.")
    if results is None and any(own is not None for own in choice):
        raise AqstoreError("--target, --pool and --probe-* choose a probe. Give RESULTS too.")
    if results is not None and (chat or revision or dtype):
        raise AqstoreError("With RESULTS, the store sets --chat, --revision and --dtype.")
    probe = None if results is None else StoredProbe.of(results, *choice)
    output = Output("patch", arguments, probe)

    with ExitStack() as closing:
        if probe:
            options = model, tokenizer, trust_remote_code, device, memory
            source = closing.enter_context(store_model(probe.store, *options))
            checkpoint, room, reader = source.checkpoint, source.room, source.reader([probe.array])
        else:
            checkpoint = resolve(model, tokenizer, revision, trust_remote_code)  # type: ignore[arg-type]
            room = room_for(checkpoint, device, dtype, memory)
            reader = Reader(checkpoint, ("last",), chat, None, None)
        outline = anatomy.text_model(loading.outline(checkpoint, room.dtype))
        parts = Components.of(outline, site, layers, probe.point if probe else None)
        layout = Layout.of(parts, components, [*map(str.strip, comma_parts(span))], method, draws)

        pairing = Pairing(reader, clean, corrupted, group, limit, probe)
        if probe and dataset is None and templates is None:
            pairs = pairing.from_run(probe)
        else:
            pairs = pairing.from_dataset(dataset, templates, text_column)
        alignment = Alignment.of(pairs)
        spans = {name: alignment.span(name) for name in layout.spans}
        contrast = Contrast.of(pairs, checkpoint, probe, answer, distractor)
        log.info(f"Patching {len(pairs):,} pairs. The effect is {contrast.name}.")

        longest = max(pairs.clean.tokens.lengths.max(), pairs.corrupted.tokens.lengths.max())
        depth = probe.point[1] if probe else None
        subject = closing.enter_context(loaded(checkpoint, room, int(longest), depth))
        readout = Readout.of_logits(subject)
        if probe:
            source.require_same(subject.engine, [probe.array])
            readout = Readout.of_probe(subject, probe, probe.tensors)
        ends, gains = run(subject, readout, layout, pairs.groups, contrast, alignment, spans)

    tables = {"effects": layout.table(ends, gains, pairs.groups), "pairs": pairs.table(ends)}
    remarks = [*contrast.remarks(ends, pairs), *layout.remarks()]
    inputs = checkpoint.weights, pairs.clean.texts, pairs.corrupted.texts, contrast.answers.tolist()
    return output.save(
        tables, remarks, inputs, **layout.settings, model=None if probe else checkpoint.name
    )
