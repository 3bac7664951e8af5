"""`steer`: add a probe's direction at a range of strengths."""

from collections.abc import Iterable
from contextlib import ExitStack
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import torch

from aqstore.console import log, progress
from aqstore.errors import AqstoreError
from aqstore.interventions.components import random_directions
from aqstore.interventions.effects import Effects, Output
from aqstore.interventions.estimates import DRAWS, MOST_DRAWS
from aqstore.interventions.readouts import Readout
from aqstore.interventions.steering.cues import Cues, Followed
from aqstore.interventions.steering.doses import Doses
from aqstore.interventions.steering.generations import generations
from aqstore.interventions.store_model import Model, store_model
from aqstore.interventions.stored_probe import StoredProbe
from aqstore.interventions.subject import loaded
from aqstore.models import anatomy
from aqstore.probing.results import Results
from aqstore.probing.settings import read_count
from aqstore.store.selection import Names, comma_parts, names

SPREADS = (0.25, 0.5, 1, 2)  # the usual strengths, as multiples of the layer's own spread
MOST_TOKENS = 10_000


def steer(
    results: str | PathLike[str] | Results,
    *,
    target: str | None = None,
    pool: str | None = None,
    probe_site: str | None = None,
    probe_layer: int | None = None,
    toward: Any = None,
    strengths: str | float | Iterable[float] | None = None,
    dataset: Any = None,
    text_column: str | None = None,
    answer: Names | None = None,
    distractor: Names | None = None,
    generate: int = 3,
    max_tokens: int = 20,
    draws: int = DRAWS,
    limit: int = 50,
    model: Model | None = None,
    tokenizer: Any = None,
    trust_remote_code: bool = False,
    device: str | torch.device | None = None,
    memory: int | str | None = None,
    out: str | PathLike[str] | None = None,
) -> Effects:
    """Add the probe's direction to every token at its layer, and follow the model's predictions.

    A strength is the length of the added vector, in the units of the activations themselves. The
    arguments are the flags of `aqstore steer`.
    """
    arguments = dict(locals())
    draws = read_count("--draws", draws, MOST_DRAWS)
    generate = read_count("--generate", generate, MOST_TOKENS)
    max_tokens = read_count("--max-tokens", max_tokens, MOST_TOKENS)
    probe = StoredProbe.of(results, target, probe_site, pool, probe_layer)
    slope, number = _slope(probe, toward)
    scale = probe.tensors["scale"]  # exactly 1 for a constant feature, such as a dead neuron
    spread = float(np.linalg.norm(scale[scale != 1]))
    strengths, output = _strengths(strengths, spread), Output("steer", arguments, probe)

    with ExitStack() as closing:
        options = model, tokenizer, trust_remote_code, device, memory
        source = closing.enter_context(store_model(probe.store, *options))
        checkpoint = source.checkpoint
        cues = Cues.of(probe, source.reader([probe.array]), dataset, text_column, limit)
        words = names(answer), names(distractor)
        named = Followed.named(checkpoint, cues, *words) if any(words) else None
        log.info(f"Steering {len(cues.texts):,} prompts with {probe}.")
        longest = int(cues.tokens.lengths.max()) + max_tokens
        subject = closing.enter_context(loaded(checkpoint, source.room, longest))
        source.require_same(subject.engine, [probe.array])
        runner = closing.enter_context(subject.running(Readout.of_logits(subject).taps, ["word"]))
        doses = Doses(subject, runner, probe.taps(subject.engine.model), cues)
        followed = named or Followed.usual(checkpoint, cues, probe, number, doses.usual_chances)

        directions, rows = _directions(slope, probe.features, draws), []
        with progress("Steering", len(strengths), "strengths") as bar:
            for strength in strengths:
                about = {"strength": strength, "probe_shift": strength * np.linalg.norm(slope)}
                rows += [about | row for row in doses.rows(followed, strength * directions)]
                bar.update()
        written: list[dict[str, Any]] = []
        if generate and max_tokens and anatomy.continues(checkpoint.config):
            log.info("Continuing the first prompts at each strength.")
            written += generations(doses, strengths, directions[0], generate, max_tokens)

    tables = {"effects": rows, "generations": written}
    remarks = [
        f"A strength is the length of the vector added along {probe}. The stored vectors lie about "
        f"{spread:.3g} from their mean. The control is {draws} random directions of that length.",
        *followed.remarks,
    ]
    tidy = {name: pd.DataFrame(own) for name, own in tables.items() if own}
    return output.save(tidy, remarks, cues.texts, strengths=strengths)


def _directions(slope: np.ndarray, features: slice, draws: int) -> torch.Tensor:
    """Of length 1: the probe's, and then random ones among the features that it reads."""
    own = torch.from_numpy(slope / np.linalg.norm(slope)).float()[None]
    return torch.cat(
        [own, *(random_directions(1, len(slope), [n], features) for n in range(draws))]
    )


def _slope(probe: StoredProbe, toward: Any) -> tuple[np.ndarray, int | None]:
    """Of the prediction, or of one class's logit over the others' mean; and that class."""
    slopes, classes = probe.slopes(probe.tensors), probe.sample.classes
    if np.abs(slopes).max() == 0:
        raise AqstoreError(f"There is no direction in {probe}. Give another --probe-layer.")
    if not classes:
        if toward is not None:
            raise AqstoreError(f"--toward names a class, and {probe} has none.")
        return slopes[0], None
    number = len(classes) - 1 if toward is None else probe.class_number(toward)
    log.info(f"Positive strengths steer toward {probe.sample.target} = {classes[number]}.")
    slopes = np.pad(slopes, [(len(classes) - len(slopes), 0), (0, 0)])
    return slopes[number] - np.delete(slopes, number, axis=0).mean(axis=0), number


def _strengths(given: str | float | Iterable[float] | None, spread: float) -> list[float]:
    """In order, and with 0 among them."""
    usual = [f"{sign * spread * own:.2g}" for own in SPREADS for sign in (1, -1)]
    parts = comma_parts(usual if given is None else given)
    found = pd.to_numeric(pd.Series(parts), errors="coerce")
    if not np.isfinite(found).all():
        raise AqstoreError(f"--strengths takes numbers, like -20,-10,10,20, and not '{given}'.")
    return sorted({0.0, *map(float, found)})
