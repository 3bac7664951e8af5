"""How a model's predictions answer to a vector added at one point."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from aqstore.interventions.estimates import control, ratios
from aqstore.interventions.readouts import LOGIT_ROWS
from aqstore.interventions.steering.cues import Cues, Followed
from aqstore.interventions.subject import Subject
from aqstore.models import anatomy
from aqstore.models.batches import Batch
from aqstore.models.hooks import edited
from aqstore.models.runner import Edit, Runner
from aqstore.models.sites import Taps


@dataclass(frozen=True)
class Doses:
    subject: Subject
    runner: Runner
    taps: Taps  # the one that is steered
    cues: Cues

    def chances(self, added: torch.Tensor | None = None) -> torch.Tensor:
        """Log-probabilities (prompt, vocabulary), with this vector added to every token."""
        edit = None if added is None else Edit(self.taps, lambda _, __, own: own + added.to(own))
        (final,) = self.runner.gather(self.cues.tokens, self._batches, edit).values()
        with torch.no_grad():
            return torch.cat([*map(self.subject.logits, final.split(LOGIT_ROWS))]).log_softmax(1)

    @cached_property
    def unsteered(self) -> torch.Tensor:
        return self.chances()

    @property
    def usual_chances(self) -> np.ndarray:
        """Each token's mean probability."""
        return self.unsteered.exp().mean(dim=0).cpu().numpy()

    def generations(
        self, added: torch.Tensor, count: int, max_tokens: int
    ) -> Iterator[dict[str, str]]:
        """Of the first prompts, where the model can continue them."""
        if not (max_tokens and anatomy.continues(self.subject.checkpoint.config)):
            return
        with edited(self.subject.engine.model, self.taps, lambda _, own: own + added.to(own)):
            answers = self.subject.generator(max_tokens).answers(self.cues.tokens.ids[:count])
        for prompt, answer in zip(self.cues.texts, answers, strict=False):
            yield {"prompt": prompt, "text": answer.text}

    @cached_property
    def _batches(self) -> list[Batch]:
        return self.runner.plan(self.cues.tokens)

    def rows(self, followed: Followed, vectors: torch.Tensor) -> Iterator[dict[str, Any]]:
        """Of the first vector. The others are its controls."""
        chances = (self.chances(own) if own.any() else self.unsteered for own in vectors)
        tables = [self._measured(followed, own) for own in chances]
        groups, before = self.cues.groups, self._measured(followed, self.unsteered)

        def means(table: pd.DataFrame) -> tuple[np.ndarray, ...]:
            return ratios(table.groupby(groups).sum().to_numpy(), np.bincount(groups))

        value, low, high = means(tables[0])
        change, change_low, change_high = means(tables[0] - before)
        drawn = np.array([own.mean().to_numpy() for own in tables[1:]]).reshape(-1, len(value))
        for n, (quantity, token, kind) in enumerate(list[Any](before.columns)):
            least, most = {"probability": (0, 1), "kl": (0, np.inf)}.get(
                quantity, (-np.inf, np.inf)
            )
            found = {"quantity": quantity, "token": token or None, "kind": kind or None}
            found |= {
                "value": value[n],
                "low": np.clip(low[n], least, most),
                "high": np.clip(high[n], least, most),
            }
            found |= {
                "change": change[n],
                "change_low": change_low[n],
                "change_high": change_high[n],
            }
            yield found | control(drawn[:, n])

    def _measured(self, followed: Followed, chances: torch.Tensor) -> pd.DataFrame:
        """A row for each prompt, and a column for each quantity, token and kind."""
        own = chances.gather(1, torch.tensor(followed.ids, device=chances.device)).double().cpu()
        found = {}
        if {"answer", "distractor"} <= {*followed.kinds}:
            answers = torch.tensor([kind == "answer" for kind in followed.kinds])
            odds = own[:, answers].logsumexp(1) - own[:, ~answers].logsumexp(1)
            found["logit_difference", "", ""] = odds
        for word, kind, column in zip(followed.words, followed.kinds, own.exp().T, strict=True):
            found["probability", word, kind or ""] = column
        moved = self.unsteered.exp() * (self.unsteered - chances)
        found["kl", "", ""] = moved.sum(dim=1, dtype=torch.float64).cpu()
        return pd.DataFrame({name: column.numpy() for name, column in found.items()})
