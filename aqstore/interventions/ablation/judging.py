"""How the held-out groups' scores, asymmetry and loss move under an ablation."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from aqstore.analysis import asymmetry
from aqstore.analysis.statistics import Undefined
from aqstore.interventions.ablation.halves import Halves
from aqstore.interventions.estimates import control, rarity
from aqstore.probing.controls.bootstrap import Draws
from aqstore.probing.metrics import METRICS, Metric, score


@dataclass(frozen=True)
class Outcome:
    """Of the held-out rows, in one state of the model."""

    frozen: np.ndarray  # predictions of the probe that was fitted to the intact model
    refitted: np.ndarray  # those of a probe fitted in this state
    losses: np.ndarray | None  # summed over each prompt's tokens


@dataclass(frozen=True)
class Quantity:
    name: str
    value: Callable[[Outcome], float]
    # Of the change between two outcomes. The same groups are drawn for both.
    interval: Callable[[Outcome, Outcome, float], tuple[Any, Any]]


@dataclass(frozen=True)
class Judge:
    halves: Halves
    counts: np.ndarray  # of the tokens that each held-out prompt's loss is over
    no_loss: str | None  # why there is none

    def rows(
        self, intact: Outcome, ablated: Outcome, controls: Sequence[Outcome]
    ) -> Iterator[dict]:
        for quantity in self._quantities():
            found, reason = [], None
            for outcome in (intact, ablated, *controls):
                try:
                    found.append(quantity.value(outcome))
                except Undefined as undefined:
                    found.append(np.nan)
                    reason = reason or (str(undefined) if len(found) <= 2 else None)
            change, drawn = found[1] - found[0], np.array(found[2:]) - found[0]
            low, high = (None, None) if reason else quantity.interval(intact, ablated, change)
            own = {"intact": found[0], "value": found[1], "change": change}
            own |= {"low": np.nan if low is None else low, "high": np.nan if high is None else high}
            rest = {"p": rarity(change, drawn), "reason": reason}
            yield {"quantity": quantity.name, **own, **control(drawn), **rest}

    def _quantities(self) -> Iterator[Quantity]:
        metrics = METRICS[self.halves.probe.sample.used["task"]]
        for probe, suffix in (("frozen", ""), ("refitted", "_refitted")):
            for metric in (metrics[0], metrics[-1]):
                yield self._score(metric, probe, metric.name + suffix)
        if "tier" in self.halves.held_out and not self.halves.probe.sample.classes:
            for number, name in enumerate(("negativity_ratio", "negativity_relative")):
                yield Quantity(
                    name, partial(self._ratio, number), partial(self._ratio_moves, number)
                )
        yield Quantity("loss", self._loss, self._resampled(self._losses))

    @cached_property
    def _draws(self) -> Draws:
        groups = self.halves.held_out["group"].to_numpy()
        return Draws.of(groups, np.zeros(len(groups), int))

    def _resampled(self, drawn: Callable[[Outcome], np.ndarray]) -> Callable:
        return lambda before, after, change: self._draws.interval(
            change, drawn(after) - drawn(before)
        )

    def _score(self, metric: Metric, probe: str, name: str) -> Quantity:
        truth = self.halves.held_out["code"].to_numpy()

        def given(outcome: Outcome) -> tuple:
            return metric, truth, getattr(outcome, probe), [np.arange(len(truth))], False

        def value(outcome: Outcome) -> float:
            if (found := score(*given(outcome))).value is None:
                raise Undefined(found.reason)
            return found.value

        return Quantity(name, value, self._resampled(lambda own: self._draws.scores(*given(own))))

    def _ratio(self, number: int, outcome: Outcome) -> float:
        found = asymmetry.against_null(*asymmetry.ratio_and_null(self._words(outcome)))
        return found[("ratio", "relative")[number]]

    def _ratio_moves(self, number: int, before: Outcome, after: Outcome, _: float) -> tuple:
        first, second = (asymmetry.resampled(self._words(own))[number] for own in (before, after))
        with np.errstate(invalid="ignore"):
            return asymmetry.interval(second - first)

    def _words(self, outcome: Outcome) -> asymmetry.Words:
        return self.halves.words(self.halves.held_out, outcome.frozen)

    def _loss(self, outcome: Outcome) -> float:
        if self.no_loss or not self.counts.any():
            raise Undefined(self.no_loss or "no prompt has a second token to predict")
        return self._losses(outcome)[0]

    def _losses(self, outcome: Outcome) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return self._draws.sum(np.asarray(outcome.losses)) / self._draws.sum(self.counts)
