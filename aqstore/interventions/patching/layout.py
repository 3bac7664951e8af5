"""Which patches and controls a job runs, and the table that they make."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from aqstore.errors import AqstoreError
from aqstore.interventions.components import UNITS, Component, Components
from aqstore.interventions.estimates import control, ratios
from aqstore.interventions.patching.sweep import Patch
from aqstore.store.selection import Names, one_of

METHODS = ("exact", "attribution")


@dataclass(frozen=True)
class Layout:
    """Patches are numbered by span, then by set of components, and each is followed by its
    `draws` controls. In a sweep of heads or neurons there are none: the others are the control."""

    components: Components
    named: list[Component] | None
    spans: Sequence[str]
    estimates: bool
    draws: int

    @classmethod
    def of(
        cls,
        parts: Components,
        given: Names | None,
        spans: Sequence[str],
        method: str | None,
        draws: int,
    ) -> "Layout":
        named = None if given is None else parts.named(given)
        sweeps_units = parts.site in UNITS and not named
        usual = "attribution" if sweeps_units and parts.site == "neurons" else "exact"
        estimates = one_of("--method", method or usual, METHODS) == "attribution"
        if estimates and not sweeps_units:
            raise AqstoreError(
                "--method attribution screens all heads or all neurons. Give it --site heads or "
                "--site neurons, and no --components."
            )
        return cls(parts, named, [*dict.fromkeys(spans)], estimates, 0 if sweeps_units else draws)

    @cached_property
    def sets(self) -> list[list[Component]]:
        return [self.named] if self.named else [[each] for each in self.components.every]

    @property
    def size(self) -> int:
        return len(self.spans) * len(self.sets) * (1 + self.draws)

    @property
    def method(self) -> str:
        return METHODS[self.estimates]

    @property
    def settings(self) -> dict[str, Any]:
        named = self.named and self.components.label(self.named)
        own = {"site": self.components.site, "components": named, "span": ",".join(self.spans)}
        return own | {"method": self.method, "draws": self.draws or None}

    @cached_property
    def patches(self) -> list[Patch]:
        parts, found = self.components, []
        for span in self.spans:
            for chosen in self.sets:
                found.append(Patch(masks := parts.masks(chosen), span))
                found += [
                    Patch(parts.masks(parts.random(len(chosen), draw)), span)
                    if parts.site in UNITS
                    else Patch(masks, span, noise=draw)
                    for draw in range(self.draws)
                ]
        return found

    def table(self, ends: np.ndarray, gains: np.ndarray, groups: np.ndarray) -> pd.DataFrame:
        """From each pair's clean and corrupted effect, and the `gains` (group, patch)."""
        gaps = np.bincount(groups, ends[:, 0] - ends[:, 1])
        if abs(gaps.sum()) <= 1e-5 * np.abs(ends).sum():  # only rounding parts them
            gaps[:] = 0
        shape = len(self.spans), len(self.sets), 1 + self.draws
        value, low, high = (own.reshape(shape) for own in ratios(gains, gaps))
        described = pd.DataFrame(map(self.components.describe, self.sets))
        tables = []
        for n, span in enumerate(self.spans):
            own = {"restored": value[n, :, 0], "low": low[n, :, 0], "high": high[n, :, 0]}
            table = described.assign(span=span, method=self.method, **own)
            if self._sweeps_units:
                tables.append(table.assign(**control(value[n, :, 0])))
            else:
                tables.append(table.join(pd.DataFrame(map(control, value[n, :, 1:]))))
        reason = None if gaps.any() else "the effect is the same in clean and corrupted prompts"
        return pd.concat(tables, ignore_index=True).assign(reason=reason)

    def remarks(self) -> Iterator[str]:
        site = self.components.site
        if self._sweeps_units:
            yield (
                f"The control is one of these {site} taken at random, so the extremes lie outside "
                f"its range: that is no test. Layer k has the {site} of block k − 1."
            )
        elif self.draws:
            random = f"sets of as many {site}" if site in UNITS else "directions, moved as far"
            yield f"The control is {self.draws} random {random}."
        if self.estimates:
            yield (
                "Attribution is a first-order estimate, and can be far off for large effects. "
                "Confirm the leading ones with --components."
            )

    @property
    def _sweeps_units(self) -> bool:
        return self.components.site in UNITS and not self.named
