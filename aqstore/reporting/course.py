"""One text's predictions through the layers, as HTML for the explorer."""

from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader

from aqstore.analysis import caveats
from aqstore.analysis.sweeps import Sweep
from aqstore.probing.metrics import METRICS
from aqstore.reporting import palette

_PAGES = Environment(loader=PackageLoader("aqstore.reporting"), autoescape=True)
_PARTS: Any = _PAGES.get_template("explorer.html").make_module({"bar": palette.SERIES[0]})


def of_text(sweep: Sweep, table: pd.DataFrame) -> str:
    """`table` is what `score` gives for one text and this sweep's probes."""
    truth, lines = sweep.sample.every["truth"], []
    low, high = (0, 1) if sweep.sample.classes else (truth.min(), truth.max())
    # The metric that marks the best layer, which need not be accuracy.
    used = sweep.sample.used
    (metric,) = (m for m in METRICS[used["task"]] if m.name == used.get("ranked_by", sweep.metric))
    scored = sweep.cells_among(sweep.records, metric.name)
    for line in table.astype(object).where(table.notna(), None).to_dict("records"):
        cell = line["layer"], None if line["head"] is None else int(line["head"])
        drawn = line["confidence" if sweep.sample.classes else "prediction"]
        lines.append(
            line
            | {"head": cell[1], "held_out": scored[cell]["cv_value"]}
            | {"best": cell == (sweep.layer, sweep.head), "blind": cell[0] in sweep.blind_layers}
            | {"share": min(max((drawn - low) / ((high - low) or 1), 0), 1)}
        )
    return str(_PARTS.answer(lines, metric.heading, low, high))


def notice(message: str, trouble: bool = False) -> str:
    return str(_PARTS.notice(message, trouble))


def caption(note: str, marked: bool, apart: bool) -> str:
    """A marked text lies `apart` if it is one prompt among means."""
    return str(_PARTS.caption(note, marked, apart))


def remarks(sweep: Sweep) -> str:
    return str(_PARTS.remarks([*sweep.run.results.remarks, *caveats.of_scores(sweep)]))
