"""What can be removed, each with its random controls."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg
import torch

from aqstore.interventions.components import Component, Components, random_directions
from aqstore.models.runner import Edit
from aqstore.models.sites import Point, Taps

Fills = Mapping[Point, torch.Tensor]  # (feature,): what stands in for the activations


@dataclass(frozen=True)
class Ablation:
    label: str
    count: int  # of components, or of directions in a layer
    edit: Edit
    control: Callable[[int], Edit]  # by draw
    blinds: bool = False  # whether it leaves the intact probe no input that varies

    @property
    def name(self) -> str:
        """Short enough for a sentence."""
        return (
            self.label if len(self.label) < 80 else f"these {self.count:,} {self.label.split()[0]}"
        )


def of_components(parts: Components, chosen: Sequence[Component], fills: Fills) -> Ablation:
    def filling(chosen: Sequence[Component]) -> Edit:
        masks = parts.masks(chosen)
        return Edit(
            {point: parts.taps[point] for point in masks},
            lambda _, at, own: torch.where(masks[at].to(own.device), fills[at].to(own), own),
        )

    def control(draw: int) -> Edit:
        return filling(parts.random(len(chosen), draw))

    return Ablation(f"{parts.site} {parts.label(chosen)}", len(chosen), filling(chosen), control)


def of_directions(
    label: str,
    taps: Taps,
    slopes: Mapping[Point, np.ndarray],
    fills: Fills,
    features: slice,
    blinds: bool,
) -> Ablation:
    """Set each token's coordinates along the probes' directions to those of the fill.

    A control moves each token just as far, along random directions among the probe's `features`.
    """
    # Adding one vector to all classes' slopes changes no probability.
    spans = {at: own - own.mean(axis=0) * (len(own) > 1) for at, own in slopes.items()}
    bases = {
        at: torch.tensor(scipy.linalg.orth(own.T, 1e-6).T).float() for at, own in spans.items()
    }

    def moving(towards: Mapping[Point, torch.Tensor]) -> Edit:
        def change(_: object, at: Point, own: torch.Tensor) -> torch.Tensor:
            fill, basis, toward = (each[at].to(own.device) for each in (fills, bases, towards))
            return (own - (own - fill) @ basis.T @ toward).to(own.dtype)

        return Edit(taps, change)

    def control(draw: int) -> Edit:
        return moving(
            {
                at: random_directions(len(own), own.shape[1], [draw, at[1]], features)
                for at, own in bases.items()
            }
        )

    return Ablation(label, max(map(len, bases.values())), moving(bases), control, blinds)
