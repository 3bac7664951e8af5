"""What a model writes with a vector added at one point."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import product
from typing import Any

import torch

from aqstore.interventions.steering.doses import Doses
from aqstore.models.hooks import edited


def generations(
    doses: Doses, strengths: Sequence[float], direction: torch.Tensor, count: int, max_tokens: int
) -> Iterator[dict[str, Any]]:
    """Of the first `count` prompts. All strengths share a batch, since a step of a few rows costs
    little more than reading the weights."""
    subject, cues = doses.subject, doses.cues
    cases = [*product(strengths, range(len(cues.texts))[:count])]

    def steered(numbers: list[int]) -> AbstractContextManager:
        added = torch.stack([cases[number][0] * direction for number in numbers])

        def change(_: object, own: torch.Tensor) -> torch.Tensor:
            # A module may give one line for all rows, or all rows' tokens end to end.
            own = own.expand(len(added), *own.shape[1:]) if own.ndim > 2 else own
            by_row = own.reshape(len(added), -1, len(direction))
            return (by_row + added[:, None].to(own)).reshape(own.shape)

        return edited(subject.engine.model, doses.taps, change)

    prompts = [cues.tokens.ids[cue] for _, cue in cases]
    answers = subject.generator(max_tokens).changed_answers(prompts, steered)
    for (strength, cue), answer in zip(cases, answers, strict=True):
        yield {"strength": strength, "prompt": cues.texts[cue], "text": answer.text}
