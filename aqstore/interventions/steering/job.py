"""`steer`: add a probe's direction at a range of strengths."""

from collections.abc import Iterable, Iterator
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
from aqstore.interventions.store_model import Model, store_model
from aqstore.interventions.stored_probe import StoredProbe
from aqstore.interventions.subject import Subject, loaded
from aqstore.models import anatomy, sites
from aqstore.models.hooks import edited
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
    draws, generate = (
        read_count("--draws", draws, MOST_DRAWS),
        read_count("--generate", generate, MOST_DRAWS),
    )
    max_tokens = read_count("--max-tokens", max_tokens, MOST_TOKENS)
    probe = StoredProbe.of(results, target, probe_site, pool, probe_layer)
    slope, number = _slope(probe, toward)
    direction = torch.from_numpy(slope / np.linalg.norm(slope)).float()
    spread = float(np.linalg.norm(probe.tensors["scale"]))
    strengths, output = _strengths(strengths, spread), Output("steer", out, probe.results)

    with ExitStack() as closing:
        options = model, tokenizer, trust_remote_code, device, memory
        source = closing.enter_context(store_model(probe.store, *options))
        checkpoint, (site, layer) = source.checkpoint, probe.point
        cues = Cues.of(probe, source.reader([probe.array]), dataset, text_column, limit)
        words = names(answer), names(distractor)
        named = Followed.named(checkpoint, cues, *words) if any(words) else None
        log.info(f"Steering {len(cues.texts):,} prompts with {probe}.")
        longest = int(cues.tokens.lengths.max()) + max_tokens
        subject = closing.enter_context(loaded(checkpoint, source.room, longest))
        source.require_same(subject.engine, [probe.array])
        readout, taps = (
            Readout.of_logits(subject),
            sites.choose_taps(subject.engine.model, [site], [layer]),
        )
        doses = Doses(
            closing.enter_context(subject.running(readout.taps, ["word"])), readout, taps, cues
        )
        followed = named or Followed.usual(
            checkpoint, cues, probe, number, doses.unsteered.exp().mean(0).cpu().numpy()
        )
        vectors = torch.zeros(1 + draws, len(direction))
        vectors[0] = direction
        for draw, own in enumerate(vectors[1:, probe.features]):
            own[:] = random_directions(1, len(own), [draw])[0]
        rows, written = [], []
        with progress("Steering", len(strengths), "strengths") as bar:
            for strength in strengths:
                about = {"strength": strength, "probe_shift": strength * np.linalg.norm(slope)}
                rows += [about | row for row in doses.rows(followed, strength * vectors)]
                if generate and max_tokens and anatomy.continues(checkpoint.config):
                    some = _generations(subject, doses, strength * direction, generate, max_tokens)
                    written += [{"strength": strength} | row for row in some]
                bar.update()

    tables = {"effects": pd.DataFrame(rows)} | (
        {"generations": pd.DataFrame(written)} if written else {}
    )
    remarks = [
        f"A strength is the length of the vector added along {probe}. The stored vectors lie about "
        f"{spread:.3g} from their mean. The control is {draws} random directions of that length.",
        *followed.remarks,
    ]
    settings = {
        "toward": toward,
        "strengths": strengths,
        "dataset": dataset,
        "text_column": text_column,
    }
    settings |= {"answer": answer, "distractor": distractor, "generate": generate}
    settings |= {"max_tokens": max_tokens, "draws": draws, "limit": limit}
    return output.save(tables, remarks, probe.settings | settings, cues.texts)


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
    found = pd.to_numeric(
        pd.Series(comma_parts(usual if given is None else given)), errors="coerce"
    )
    if not np.isfinite(found).all():
        raise AqstoreError(f"--strengths takes numbers, like -20,-10,10,20, and not '{given}'.")
    return sorted({0.0, *map(float, found)})


def _generations(
    subject: Subject, doses: Doses, added: torch.Tensor, count: int, max_tokens: int
) -> Iterator[dict[str, str]]:
    with edited(subject.engine.model, doses.taps, lambda _, own: own + added.to(own)):
        answers = subject.generator(max_tokens).answers(doses.cues.tokens.ids[:count])
    for prompt, answer in zip(doses.cues.texts, answers, strict=False):
        yield {"prompt": prompt, "text": answer.text}
