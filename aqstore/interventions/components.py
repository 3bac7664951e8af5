"""The parts of a site that can be changed one by one: heads, neurons or whole layers."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedModel

from aqstore.errors import AqstoreError
from aqstore.models import anatomy, sites
from aqstore.models.sites import Point, Taps
from aqstore.store.selection import Layers, Names, choose_layers, layer_ranges, names, one_of

IN_ORDER = ("heads", "attn", "neurons", "mlp", "resid")  # within a block
UNITS = {"heads": "head", "neurons": "neuron"}

Component = tuple[int, int]  # a layer, and a place in it


@dataclass(frozen=True)
class Components:
    """Each layer has `count` of them, and each is a run of `size` features."""

    site: str
    taps: Taps
    count: int = 1
    size: int = 1  # a whole layer's mask has one value for all its features

    @classmethod
    def of(
        cls, model: PreTrainedModel, site: str, layers: Layers | None, read: Point | None = None
    ) -> "Components":
        """`model` may be an outline. Only what comes before a probe's point can change it."""
        every = range(
            int(one_of("--site", site, IN_ORDER) != "resid"), len(anatomy.blocks(model)) + 1
        )
        chosen = choose_layers(layers, every)
        if read:
            later = IN_ORDER.index(site) > IN_ORDER.index(read[0] if read[0] in IN_ORDER else "mlp")
            deepest = read[1] - (later and read[0] != "final")
            if deepest < (chosen[0] if layers is None else chosen[-1]):
                raise AqstoreError(
                    f"The probe reads {read[0]} at layer {read[1]}, which {site} after that cannot "
                    "change. Give earlier --layers, or a later --probe-layer."
                )
            chosen = tuple(layer for layer in chosen if layer <= deepest)
        taps = sites.choose_taps(model, [site], chosen)
        if site not in UNITS:
            return cls(site, taps)
        width, *others = {sites.likely_width(model, tap) for tap in taps.values()}
        if others:
            raise AqstoreError(f"These layers differ in their {site}. Give --layers that agree.")
        count = model.config.num_attention_heads if site == "heads" else width
        return cls(site, taps, count, width // count)

    @property
    def layers(self) -> list[int]:
        return sorted(layer for _, layer in self.taps)

    @property
    def every(self) -> list[Component]:
        return [(layer, place) for layer in self.layers for place in range(self.count)]

    def named(self, given: Names) -> list[Component]:
        """From `6:5,8:9`. A whole layer is its number alone."""
        found, unit = [], UNITS.get(self.site)
        for name in names(given):
            if not (match := re.fullmatch(r"(\d+):(\d+)" if unit else r"(\d+)()", str(name))):
                shape = (
                    f"LAYER:{unit.upper()}. Block b is layer b + 1, so 5.5 is 6:5" if unit else ""
                )
                raise AqstoreError(f"Write '{name}' in --components as {shape or 'a layer'}.")
            layer, place = int(match[1]), int(match[2] or 0)
            if layer not in self.layers or place >= self.count:
                places = f", each with {self.site} 0-{self.count - 1}" * bool(unit)
                raise AqstoreError(
                    f"{name} is not among the {self.site} that can be changed here. Those are in "
                    f"layers {layer_ranges(self.layers)}{places}."
                )
            found.append((layer, place))
        if not found:
            raise AqstoreError("--components is empty. Name some, or leave it out.")
        return list(dict.fromkeys(found))

    def random(self, count: int, draw: int) -> list[Component]:
        total = len(self.taps) * self.count
        chosen = np.random.default_rng([count, draw]).choice(total, count, replace=False)
        return [(self.layers[n // self.count], n % self.count) for n in chosen.tolist()]

    def masks(self, chosen: Iterable[Component]) -> dict[Point, torch.Tensor]:
        """The features of these components, at each point that has any."""
        masks: dict[Point, torch.Tensor] = {}
        for layer, place in chosen:
            empty = torch.zeros(self.count * self.size, dtype=torch.bool)
            masks.setdefault((self.site, layer), empty)[place * self.size :][: self.size] = True
        return masks

    def sums(self, values: torch.Tensor) -> torch.Tensor:
        """(row, feature) to (row, component)."""
        return values.reshape(len(values), self.count, -1).sum(dim=2)

    def label(self, chosen: Sequence[Component]) -> str:
        """As --components takes them."""
        return ",".join(f"{n}" + f":{place}" * (self.site in UNITS) for n, place in chosen)

    def describe(self, chosen: Sequence[Component]) -> dict[str, Any]:
        """The columns that say which components a row of a table is about."""
        layer, place = chosen[0] if len(chosen) == 1 else (None, None)
        places = {unit: place if site == self.site else None for site, unit in UNITS.items()}
        return {"site": self.site, "layer": layer, **places, "component": self.label(chosen)}


def entry(points: Iterable[Point]) -> int:
    """The last layer of the stream that a pass which changes these points need not compute."""
    return min(max(layer - (site != "resid"), 0) for site, layer in points)


def random_directions(
    count: int, width: int, seed: Sequence[int], among: slice = slice(None)
) -> torch.Tensor:
    """Orthonormal rows (count, width), with no direction `among` these features likelier than
    another."""
    found = np.zeros((count, width), np.float32)
    drawn = np.random.default_rng(seed).standard_normal(found[:, among].T.shape)
    basis, upper = np.linalg.qr(drawn)
    found[:, among] = basis.T * np.sign(np.diag(upper))[:, None]
    return torch.from_numpy(found)
