"""The report as one HTML page that needs nothing else."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from aqstore import __version__
from aqstore.reporting.exhibits import Origin, Section
from aqstore.reporting.rendering import as_svg
from aqstore.reporting.space import CONFIG

MOST_LINES, LONGEST_CELL = 60, 600


def page(title: str, sections: Sequence[Section], origins: Sequence[Origin]) -> str:
    pages = Environment(
        loader=PackageLoader("aqstore.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    pages.filters |= {"svg": as_svg, "cells": _cells}
    return pages.get_template("report.html").render(
        title=title,
        sections=sections,
        origins=origins,
        version=__version__,
        most_lines=MOST_LINES,
        plotly=get_plotlyjs() if any(section.scene for section in sections) else "",
        config=CONFIG,
    )


def _cells(table: pd.DataFrame) -> Iterator[list[str]]:
    for line in table[:MOST_LINES].convert_dtypes().itertuples(index=False):
        yield [*map(_cell, line)]


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:z.3f}" if abs(value) >= 0.001 or not value else f"{value:.1e}"
    text = str(value)
    return text if len(text) <= LONGEST_CELL else text[:LONGEST_CELL] + "…"
