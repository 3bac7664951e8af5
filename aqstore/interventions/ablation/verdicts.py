"""An ablation's findings, in words."""

from collections.abc import Iterator, Sequence

import pandas as pd

from aqstore.analysis.statistics import SIGNIFICANT
from aqstore.errors import listing
from aqstore.interventions.ablation.ablations import Ablation
from aqstore.interventions.ablation.halves import Halves
from aqstore.interventions.quantities import quantity_name


def verdicts(
    table: pd.DataFrame, halves: Halves, ablations: Sequence[Ablation], draws: int
) -> Iterator[str]:
    sizes = (rows["group"].nunique() for rows in (halves.training, halves.held_out))
    yield "Like {}, a probe was fitted to {:,} groups, and judged on {:,} others.".format(
        halves.probe, *sizes
    )
    for ablation, (_, own) in zip(ablations, table.groupby("ablated", sort=False), strict=True):
        without = f"Without {ablation.name},"
        clear = own[(own["p"] < SIGNIFICANT) & (own["low"] * own["high"] > 0)]
        if 1 / (1 + draws) >= SIGNIFICANT:
            yield f"{draws} random controls are too few to judge removing {ablation.name}."
        elif clear.empty:
            yield f"{without} nothing changes clearly more than in the {draws} random controls."
        else:
            moved = listing(map(quantity_name, clear["quantity"]))
            yield f"{without} these change clearly, and more than in the random controls: {moved}."
        if ablation.blinds:
            yield (
                "With its own direction gone, the probe must predict a constant. See the refitted "
                "scores and the loss, or remove the direction at earlier --layers."
            )
