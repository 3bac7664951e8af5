"""Where a store differs from its model, said by row and layer."""

from collections import defaultdict
from dataclasses import dataclass, field

from aqstore.errors import DamagedStoreError, row_numbers
from aqstore.interventions.distances import Distances
from aqstore.store.selection import layer_ranges

MOST_LINES = 20
ROUNDING = 1e-3  # a wrong prompt, layer or weight moves values by far more than this


class WrongValuesError(DamagedStoreError):
    """A store's files match their digests, but not what its model gives."""

    remedy = "The store is not what it claims to be, or this is not its model. Extract it anew."


@dataclass
class Mismatches:
    tolerance: float
    worst: float = 0.0
    rows: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))  # by their fault

    def add(self, position: int, distances: Distances) -> None:
        """A row has no distances if the model would not read it as the store says that it did."""
        layers = defaultdict(list)
        for (site, pool, layer), distance in distances.items():
            if distance > self.tolerance:
                layers[f"{site}_{pool}"].append(layer)
        self.worst = max(self.worst, *distances.values() or [float("inf")])
        if not distances:
            self.rows["its prompt does not give the stored tokens"].append(position)
        elif layers:
            where = (f"{name} at layer {layer_ranges(own)}" for name, own in layers.items())
            self.rows["; ".join(where)].append(position)

    def require_none(self, name: str, compared: int) -> None:
        if not self.rows:
            return
        lines = [f"In {row_numbers(rows)}: {fault}." for fault, rows in self.rows.items()]
        if len(lines) > MOST_LINES:
            lines[MOST_LINES:] = [f"And so on, in {len(lines) - MOST_LINES:,} more ways."]
        far = f" by up to {self.worst:.1e}" * (self.worst < 1e30)
        error = WrongValuesError(
            f"{name} differs from its model{far} in {sum(map(len, self.rows.values())):,} of the "
            f"{compared:,} rows that were run. The tolerance is {self.tolerance:g}.",
            *lines,
        )
        if self.worst < ROUNDING:
            error.remedy = (
                "That is little enough to be rounding, which some models amplify. "
                f"--tolerance {ROUNDING:g} accepts it."
            )
        raise error
