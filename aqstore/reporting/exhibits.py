"""What a report is made of. Nothing here is drawn yet."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from aqstore.probing.metrics import HEADINGS

TITLES = {metric: heading[0].upper() + heading[1:] for metric, heading in HEADINGS.items()}

Drawing = Callable[[Axes, pd.DataFrame], None]


@dataclass(frozen=True)
class Exhibit:
    """Numbers that `draw` makes a figure of. Without it, they are shown as a table."""

    title: str
    caption: str
    table: pd.DataFrame
    draw: Drawing | None = None
    labels: tuple[str, ...] = ()  # of the x axis, the y axis and any key
    finding: str = ""  # a sentence that is worth a place in the summary
    wide: bool = False


@dataclass(frozen=True)
class Scene:
    """A 3-D view, as Plotly takes it."""

    caption: str
    figure: dict[str, Any]


@dataclass(frozen=True)
class Section:
    """What is `said` of it opens the report, with the controls' `verdict` and any `cautions`."""

    title: str
    exhibits: list[Exhibit]
    said: list[str] = field(default_factory=list)
    verdict: str = ""
    cautions: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    scene: Scene | None = None


@dataclass(frozen=True)
class Origin:
    """Where a run came from, and the commands that make it again."""

    title: str
    facts: dict[str, str]
    commands: list[str]


def interval(low: float | None, high: float | None) -> str:
    """To follow a number in a sentence. It is empty if there is none."""
    if low is None or high is None or pd.isna(high - low):
        return ""
    digits = 3 if high - low < 0.02 else 2
    return f" (95% interval {low:z.{digits}f} to {high:z.{digits}f})"
