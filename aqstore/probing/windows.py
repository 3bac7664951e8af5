"""A sample of a large layer that costs the same to read however many rows it has.

Windows are evenly spaced, so a store that is sorted by label gives each label its share.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from aqstore.probing.devices import Tensor
from aqstore.probing.features import Features
from aqstore.probing.lanes import Lane, Part

WINDOW = 128  # rows
GOLDEN = (5**0.5 - 1) / 2  # its multiples fill the gaps that earlier ones left


def sampled(features: Features, rows: int, turn: int = 0) -> Features:
    """The layer, with passes that meet only about so many `rows`, and others at each `turn`."""
    if features.rows <= rows:
        return features
    period = features.rows * WINDOW / rows
    through = partial(_through_windows, period, turn * GOLDEN % 1 * period)
    return replace(features, scan=lambda run, merge: features.scan(partial(through, run), merge))


def _through_windows(
    period: float, offset: float, run: Callable[[Lane], list[Any]], lane: Lane
) -> list[Any]:
    return run(_Windows(lane.parts, lane.origin, lane.shelf, lane.device_name, period, offset))


@dataclass(frozen=True)
class _Windows(Lane):
    period: float
    offset: float

    def __iter__(self) -> Iterator[tuple[Part, Tensor]]:
        """Windows are joined up to a tile's size, as products with few rows are slow."""
        waiting: list[tuple[Part, Tensor]] = []
        room = size = max(len(part.fold) for part in self.parts)
        for part, values in self._each():
            if len(values) > room:
                yield self._joined(waiting)
                room = size
            waiting.append((part, values))
            room -= len(values)
        if waiting:
            yield self._joined(waiting)

    def _each(self) -> Iterator[tuple[Part, Tensor]]:
        for part in self.parts:
            start, stop = part.rows.start + self.offset, part.rows.stop + self.offset
            if start % self.period >= WINDOW and start // self.period == stop // self.period:
                continue
            places = np.flatnonzero((start + np.arange(len(part.fold))) % self.period < WINDOW)
            ((_, values),) = Lane([part], self.origin, self.shelf, self.device_name)
            values = values[self.device.put(places)]
            truths = [truth[places] for truth in part.truths]
            yield replace(part, fold=part.fold[places], truths=truths), values

    def _joined(self, waiting: list[tuple[Part, Tensor]]) -> tuple[Part, Tensor]:
        """Empties `waiting`. Only the part's `fold` and `truths` speak of the rows given."""
        parts, values = zip(*waiting, strict=True)
        waiting.clear()
        fold, *truths = map(np.concatenate, zip(*([p.fold, *p.truths] for p in parts), strict=True))
        return replace(parts[0], fold=fold, truths=truths), self.device.xp.concatenate(values)
