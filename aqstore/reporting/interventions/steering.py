"""The section of a `steer`."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from aqstore.interventions.quantities import quantity_name
from aqstore.reporting.exhibits import Exhibit, Section, interval
from aqstore.reporting.interventions import effects

STEERING = "Steering adds the probe's direction to every token's activations."
CAPTIONS = {
    "logit_difference": "The log-odds of the answers against the distractors.",
    "probability": "How likely the model finds each token, as a mean over the prompts.",
    "kl": "How far all of the model's predictions move from the unsteered ones.",
}


def section(tables: effects.Tables, settings: dict[str, Any], remarks: list[str]) -> Section:
    table = tables["effects"].dropna(subset="value").sort_values("strength", kind="stable")
    exhibits = [*_curves(table)]
    if "generations" in tables:
        written = tables["generations"][["prompt", "strength", "text"]]
        written = pd.concat(own for _, own in written.groupby("prompt", sort=False))
        caption = "How the model went on from a prompt, at each strength."
        exhibits.append(Exhibit("Steered generations", caption, written, wide=True))
    title = f"steering {settings['target']} at layer {settings['probe_layer']}"
    title += f" toward {settings['toward']}" if "toward" in settings else ""
    return Section(title, exhibits, [*_findings(table)] or remarks, notes=[STEERING, *remarks])


def _findings(table: pd.DataFrame) -> Iterator[str]:
    odds = table[table["quantity"] == "logit_difference"]
    if odds.empty:
        return
    words = table.dropna(subset="kind").groupby("kind")["token"].first()
    yield (
        f"Unsteered, the log-odds of answers like “{words['answer']}” against distractors like "
        f"“{words['distractor']}” are {odds['value'][odds['strength'] == 0].item():z.2f}."
    )
    for _, end in odds.iloc[[0, -1]].query("strength != 0").iterrows():
        yield (
            f"At strength {end['strength']:g} they are {end['value']:z.2f}"
            f"{interval(end['low'], end['high'])}{effects.against_controls(end, 'z.2f')}."
        )


def _curves(table: pd.DataFrame) -> Iterator[Exhibit]:
    names = table[["token", "kind"]].astype("string").fillna({"token": "steered", "kind": ""})
    table = table.assign(series=names["token"])
    for (quantity, kind), own in table.groupby(["quantity", names["kind"]], sort=False):
        name = quantity_name(quantity)
        title = f"Steering: {name}" + f" of each {kind}" * bool(kind)
        heading = name[0].upper() + name[1:]
        yield effects.curves(own, "strength", title, CAPTIONS[str(quantity)], heading)
