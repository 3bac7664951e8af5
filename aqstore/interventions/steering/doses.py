"""How a model's predictions answer to a vector added at one point."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from aqstore.interventions.components import entry
from aqstore.interventions.estimates import control, ratios
from aqstore.interventions.readouts import LOGIT_ROWS
from aqstore.interventions.steering.cues import Cues, Followed
from aqstore.interventions.subject import Subject
from aqstore.models import sites
from aqstore.models.batches import Batch
from aqstore.models.runner import Edit, Runner
from aqstore.models.sites import Point, Taps


@dataclass(frozen=True)
class Doses:
    subject: Subject
    runner: Runner
    taps: Taps  # the one that is steered
    cues: Cues

    def chances(self, added: torch.Tensor) -> torch.Tensor:
        """Log-probabilities (prompt, vocabulary), with this vector added to every token."""
        tokens, (start, stream) = self.cues.tokens, self._stream

        def change(batch: Batch, point: Point, hidden: torch.Tensor) -> torch.Tensor:
            if start and point == ("resid", start):
                hidden = hidden.clone()
                batch.fill(hidden, stream, tokens.of_rows(batch.rows))
            return hidden + added.to(hidden) if point in self.taps else hidden

        edit = Edit({**self._resid(start), **self.taps}, change)
        with self.runner.engine.skipping(start):
            (final,) = self.runner.gather(tokens, self._batches, edit).values()
        with torch.no_grad():
            return torch.cat([*map(self.subject.logits, final.split(LOGIT_ROWS))]).log_softmax(1)

    @cached_property
    def _stream(self) -> tuple[int, torch.Tensor]:
        """The last layer that steering leaves alone, and its (token, feature), so that the blocks
        up to there run once. It is layer 0 where they must run each time."""
        engine, tokens, ((site, _),) = self.runner.engine, self.cues.tokens, self.taps
        # A module path's layer is only a label, and may not say when the module runs.
        start = entry(self.taps) if site in sites.SITES else 0
        size = 4 * int(tokens.lengths.sum()) * engine.model.config.hidden_size
        if not start or size > engine.placement.waiting:
            return 0, torch.empty(0)
        runner = replace(self.runner, taps=self._resid(start), pools=["tokens"])
        return start, runner.gather(tokens)["resid", "tokens", start]

    def _resid(self, layer: int) -> Taps:
        return sites.choose_taps(self.runner.engine.model, ["resid"], [layer]) if layer else {}

    @cached_property
    def unsteered(self) -> torch.Tensor:
        return self.chances(torch.zeros(1))

    @property
    def usual_chances(self) -> np.ndarray:
        """Each token's mean probability."""
        return self.unsteered.exp().mean(dim=0).cpu().numpy()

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
