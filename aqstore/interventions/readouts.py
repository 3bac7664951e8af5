"""What an intervention is judged by: a probe's outputs, or the model's logits."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from aqstore.interventions.stored_probe import StoredProbe, Tensors
from aqstore.interventions.subject import Subject
from aqstore.models.runner import Key
from aqstore.models.sites import Tap, Taps
from aqstore.models.tokens import Tokens
from aqstore.probing.probes import outputs

LOGIT_ROWS = 512  # that have the whole vocabulary in memory together


@dataclass(frozen=True)
class Readout:
    """`outputs` turns the pooled vectors at `key` into (row, output), and keeps gradients."""

    key: Key
    taps: Taps
    outputs: Callable[[torch.Tensor], torch.Tensor]

    @classmethod
    def of_logits(cls, subject: Subject) -> "Readout":
        """At the one token of each prompt that its `word` mask marks."""
        site, layer = subject.final
        return cls((site, "word", layer), {subject.final: Tap("")}, subject.logits)

    @classmethod
    def of_probe(cls, subject: Subject, probe: StoredProbe, tensors: Tensors) -> "Readout":
        """A number, or the one logit of two classes, is output 1. Output 0 is then zero."""
        own = {name: torch.tensor(each) for name, each in tensors.items()}

        def read(values: torch.Tensor) -> torch.Tensor:
            found = outputs(own, values[:, probe.features].cpu().double())
            return functional.pad(found, (int(found.shape[1] == 1), 0))

        return cls(probe.key, probe.taps(subject.engine.model), read)

    def differences(self, values: torch.Tensor, chosen: np.ndarray) -> torch.Tensor:
        """For each row, the first of its two `chosen` outputs minus the second."""
        found = []
        for part, two in zip(
            values.split(LOGIT_ROWS), torch.tensor(chosen).split(LOGIT_ROWS), strict=True
        ):
            every = self.outputs(part)
            found.append(-every.gather(1, two.to(every.device)).cpu().double().diff())
        return torch.cat(found)[:, 0]


@torch.no_grad()
def losses(subject: Subject, tokens: Tokens, final: torch.Tensor) -> np.ndarray:
    """Each prompt's summed cross-entropy of its tokens after the first. `final` is by token."""
    ids = np.concatenate(tokens.ids)
    asked = np.delete(np.arange(len(ids)), tokens.starts + tokens.lengths - 1)
    _, firsts, distinct = np.unique(tokens.prefixes[asked], return_index=True, return_inverse=True)
    found = np.zeros(len(ids))
    for start in range(0, len(firsts), LOGIT_ROWS):
        places = asked[firsts[start : start + LOGIT_ROWS]]
        chances = subject.logits(final[places.tolist()]).log_softmax(1)
        own = (start <= distinct) & (distinct < start + LOGIT_ROWS)
        found[asked[own]] = -chances[distinct[own] - start, ids[asked[own] + 1]].cpu().numpy()
    return np.add.reduceat(found, tokens.starts)
