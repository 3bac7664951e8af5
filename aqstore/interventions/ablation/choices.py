"""What the user asked to remove. Each is checked before the model is loaded."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from transformers import PreTrainedModel

from aqstore.errors import AqstoreError
from aqstore.interventions.ablation import ranking
from aqstore.interventions.ablation.ablations import Ablation, Fills, of_components, of_directions
from aqstore.interventions.ablation.halves import Halves
from aqstore.interventions.ablation.passes import Passes
from aqstore.interventions.components import Component, Components
from aqstore.models import sites, survey
from aqstore.models.runner import Runner
from aqstore.store.selection import Layers, Names, choose_layers, comma_parts, layer_ranges, one_of

TOP = {"heads": 5, "neurons": 100}

Prepared = tuple[list[Ablation], dict[str, pd.DataFrame]]  # and any tables that explain them


@dataclass(frozen=True)
class Named:
    parts: Components
    chosen: list[Component]

    @property
    def settings(self) -> dict[str, Any]:
        return {"site": self.parts.site, "components": self.parts.label(self.chosen)}

    def prepared(self, passes: Passes, zero: bool) -> Prepared:
        return [of_components(self.parts, self.chosen, _fills(passes, self.parts, zero)[0])], {}


@dataclass(frozen=True)
class Top:
    parts: Components
    counts: list[int]
    rank: str
    weights: np.ndarray = field(repr=False)

    @classmethod
    def of(
        cls, parts: Components, halves: Halves, top: int | Names | None, rank: str | None
    ) -> "Top":
        total = len(parts.taps) * parts.count
        counts = comma_parts(min(TOP[parts.site], -(-total // 4)) if top is None else top)
        if not all(own.strip().isdecimal() and 1 <= int(own) <= total for own in counts):
            raise AqstoreError(f"--top takes numbers from 1 to {total:,}, and not '{top}'.")
        rank = one_of("--rank", rank or "signal", ranking.RANKS)
        return cls(parts, sorted({*map(int, counts)}), rank, ranking.row_weights(halves, rank))

    @property
    def settings(self) -> dict[str, Any]:
        return {"site": self.parts.site, "top": ",".join(map(str, self.counts)), "rank": self.rank}

    def prepared(self, passes: Passes, zero: bool) -> Prepared:
        parts, (fills, runner) = self.parts, _fills(passes, self.parts, zero)
        shares = ranking.shares(passes, runner, parts, self.weights, fills)
        every, order = parts.every, np.argsort(-shares, kind="stable")
        chosen = [every[number] for number in order]
        table = pd.DataFrame(parts.describe([each]) for each in chosen).assign(share=shares[order])
        return [of_components(parts, chosen[:n], fills) for n in self.counts], {"ranking": table}


def _fills(passes: Passes, parts: Components, zero: bool) -> tuple[Fills, Runner]:
    with passes.subject.running({**parts.taps, **passes.taps}, ["last"]) as runner:
        survey.widths(runner)  # which refuses a model whose sites are not what their names say
        zeros = dict.fromkeys(parts.taps, torch.zeros(1))
        return zeros if zero else passes.means(runner, parts.taps), runner


@dataclass(frozen=True)
class Direction:
    """At each of some layers, that of a probe of that layer's training rows."""

    taps: sites.Taps

    @classmethod
    def of(cls, model: PreTrainedModel, halves: Halves, layers: Layers | None) -> "Direction":
        probe = halves.probe
        probe.slopes(probe.tensors)  # which refuses an MLP
        site, pool, own = probe.key
        earlier = [layer for layer in probe.store.arrays(site, pool)[0].layers if layer <= own]
        chosen = choose_layers(own if layers is None else layers, earlier)
        return cls(sites.choose_taps(model, [site], chosen))

    @property
    def settings(self) -> dict[str, Any]:
        return {"direction": True}

    def prepared(self, passes: Passes, zero: bool) -> Prepared:
        halves, probe, slopes, fills = passes.halves, passes.halves.probe, {}, {}
        for point in self.taps:
            values = halves.stored(point[0], probe.sweep.pool, point[1])
            slopes[point] = probe.slopes(halves.fitted(values))
            fills[point] = torch.from_numpy(values.mean(axis=0) * (not zero))
            if not np.ptp(values @ slopes[point].T, axis=0).any():
                raise AqstoreError(
                    f"Layer {point[1]} is the same for every prompt, so it has no direction. Give "
                    "other --layers."
                )
        label = f"the direction at layer {layer_ranges([layer for _, layer in self.taps])}"
        blinds = probe.point in self.taps and probe.sweep.pool != "max"
        return [of_directions(label, self.taps, slopes, fills, probe.features, blinds)], {}
