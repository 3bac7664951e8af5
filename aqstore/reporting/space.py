"""A run's prompts among each layer's first three principal components, and their figure."""

import html
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from pandas.api.types import is_numeric_dtype

from aqstore.analysis.geometry import COMPONENTS, principal_components
from aqstore.analysis.samples import Sample, some
from aqstore.analysis.statistics import Undefined
from aqstore.analysis.sweeps import Sweep
from aqstore.probing.targets import MOST_INTEGER_CLASSES
from aqstore.probing.workers import blas_threads
from aqstore.reporting import palette

MOST_ROWS, MOST_POINTS = 2_000, 66_000  # points are rows × layers, at about 20 bytes each
LONGEST_TEXT, LONGEST_NAME, LINE = 160, 40, 56  # characters
BANDS = 5  # of a regressed target without tiers
# For `Figure.to_html`. By default, the toolbar has a button that uploads the figure.
CONFIG = {"displaylogo": False, "responsive": True, "showSendToCloud": False}


class Mark(NamedTuple):
    """A new text, the prompts that it made, and each layer's activations (prompt, feature)."""

    text: str
    prompts: Sequence[str]
    vectors: Mapping[int, np.ndarray]


@dataclass(frozen=True)
class View:
    """One layer. `points` are (row, component), and `axes` (component, feature)."""

    points: np.ndarray
    shares: np.ndarray
    centre: np.ndarray
    axes: np.ndarray

    @classmethod
    def of(cls, vectors: np.ndarray, like: np.ndarray) -> "View":
        """A component's sign is arbitrary, so each is turned to agree with its column of `like`."""
        points, shares = np.zeros((len(vectors), COMPONENTS)), np.zeros(COMPONENTS)
        if np.ptp(vectors, axis=0).any():
            found, held = principal_components(vectors)
            points[:, : len(held)], shares[: len(held)] = found, held
        points *= np.where((points * like).sum(axis=0) < 0, -1, 1)
        centre = vectors.mean(axis=0, dtype=float)
        return cls(points, shares, centre, np.linalg.pinv(points, 1e-6) @ (vectors - centre))

    def place(self, vectors: np.ndarray) -> np.ndarray:
        """Where other activations land. They do not move the axes."""
        return (vectors - self.centre) @ self.axes.T


@dataclass(frozen=True)
class Space:
    """`rows` have each point's `kind`, which gives its colour, and its `hover` text."""

    rows: pd.DataFrame
    legend: str
    colours: dict[str, str]  # by kind
    views: dict[int, View]
    layer: int  # where the slider starts
    total: int  # of the training rows

    @classmethod
    def of(cls, sweep: Sweep, most_points: int = MOST_POINTS) -> "Space":
        """Of the probed layers, whole even where heads were probed. Needs the run's store."""
        sample, views = sweep.sample, {}
        if sweep.run.trouble:
            raise Undefined(sweep.run.trouble)
        places = some(len(sample.rows), min(MOST_ROWS, most_points // len(sweep.layers)))
        rows = sample.rows.iloc[places]
        like = np.outer(sample.truth[places], [1, 0, 0])
        for layer in sweep.layers:
            vectors = sweep.vectors(rows.index, layer)
            with blas_threads(1):  # NumPy's and SciPy's threads would only fight
                views[layer] = View.of(vectors, like)
            like = np.column_stack([like[:, 0], views[layer].points[:, 1:]])
        kinds, colours = _kinds(sample, rows)
        table = pd.DataFrame({"kind": kinds, "hover": _hovers(sample, rows)})
        return cls(table, str(kinds.name), colours, views, sweep.layer, len(sample.every))

    @property
    def note(self) -> str:
        """Which rows are shown, in a sentence."""
        if len(self.rows) == self.total:
            return f"All {self.total:,} training rows are shown."
        return (
            f"A random sample of {len(self.rows):,} of the {self.total:,} training rows is shown."
        )

    def figure(self, mark: Mark | None = None) -> go.Figure:
        """The slider carries each layer's points, so it needs no server."""
        members = [np.flatnonzero(self.rows["kind"] == kind) for kind in self.colours]
        hovers = self.rows["hover"].to_numpy()
        traces = [
            _trace(kind, hovers[own].tolist(), size=3, color=colour, opacity=0.85)
            for (kind, colour), own in zip(self.colours.items(), members, strict=True)
        ]
        if mark:
            own = [*map(_lines, mark.prompts)]
            traces.append(_trace(mark.text, own, size=6, color=palette.MARK, symbol="diamond"))
        steps = []
        for layer, view in self.views.items():
            clouds = [view.points[own] for own in members]
            clouds += [view.place(mark.vectors[layer])] if mark else []
            digits = 3 - int(np.log10(np.abs(view.points).max() or 1) // 1)
            moved = {
                axis: [cloud[:, n].round(digits).tolist() for cloud in clouds]
                for n, axis in enumerate("xyz")
            }
            titles = {
                f"scene.{axis}axis.title.text": f"PC{n + 1} ({view.shares[n]:.0%})"
                for n, axis in enumerate("xyz")
            }
            steps.append({"label": str(layer), "method": "update", "args": [moved, titles]})
            if layer == self.layer:
                first, first_titles = moved, titles
        for n, trace in enumerate(traces):
            trace.update({axis: values[n] for axis, values in first.items()})
        slider = {
            "steps": steps,
            "active": list(self.views).index(self.layer),
            "currentvalue": {"prefix": "Layer "},
            "pad": {"l": 20, "r": 20, "b": 10},
        }
        layout = {
            "template": "none",
            "height": 600,
            "margin": {"l": 0, "r": 0, "t": 30, "b": 0},
            "font": {"family": "system-ui, sans-serif", "color": palette.INK},
            "legend": {"title": {"text": _name(self.legend)}, "itemsizing": "constant", "y": 0.9},
            "showlegend": True,
            "uirevision": self.legend,  # a new mark leaves the view as the reader turned it
            "hoverlabel": {"align": "left"},
            "scene": {"aspectmode": "cube", "camera": {"eye": {"x": 0.9, "y": -1.9, "z": 0.7}}},
            "sliders": [slider],
        }
        return go.Figure(traces, layout).update_layout(first_titles)


def _trace(name: str, hovers: list[str], **marker: Any) -> go.Scatter3d:
    return go.Scatter3d(
        name=_name(name), mode="markers", marker=marker, hovertext=hovers, hoverinfo="text"
    )


def _kinds(sample: Sample, rows: pd.DataFrame) -> tuple[pd.Series, dict[str, str]]:
    """Each row's class, tier or band of the target, and the colour of each."""
    cells, ranked = rows["truth"].rename(sample.target), True
    if sample.classes:
        order = sample.classes
        ranked = len(order) > 2 and is_numeric_dtype(cells)
        if len(order) > MOST_INTEGER_CLASSES:
            order, ranked = [*cells.value_counts().index[: len(palette.SERIES) - 1]], False
    elif "tier" in rows and 1 < rows["tier"].nunique() <= MOST_INTEGER_CLASSES:
        cells = rows["tier"].convert_dtypes()
        order = sample.tier_names or sorted(cells.dropna().unique())
    else:
        ranks = cells.rank(method="min")
        bands = cells.groupby((ranks - 1) * BANDS // len(ranks))
        low, high = bands.transform("min"), bands.transform("max")
        cells = low.map("{:.4g}".format) + high.map(" to {:.4g}".format).where(high > low, "")
        order = [*cells[ranks.sort_values().index].unique()]
    kinds = cells.astype(object).map({value: str(value) for value in order})
    paint = palette.ordered if ranked else palette.classes
    colours = dict(zip(map(str, order), paint(len(order)), strict=True))
    if kinds.hasnans:
        kinds, colours = kinds.fillna("(other)"), colours | {"(other)": "#bbbbbb"}
    return kinds, colours


def _hovers(sample: Sample, rows: pd.DataFrame) -> pd.Series:
    def hover(row: Any, cells: dict[Any, Any]) -> str:
        said = {name: own for name, own in cells.items() if not pd.isna(own)}
        text, said[sample.target] = said.pop("text", f"row {row}"), said.pop("truth")
        facts = (f"{n}: {v:.4g}" if isinstance(v, float) else f"{n}: {v}" for n, v in said.items())
        return f"<b>{_lines(text)}</b><br>{_lines(', '.join(facts))}"

    known = sample.described(rows).drop(columns=["pair_id", "language"], errors="ignore")
    return pd.Series([hover(*line) for line in known.to_dict("index").items()], rows.index)


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def _plain(text: str) -> str:
    """Plotly reads tags and entities in its labels, and TeX between dollars."""
    return html.escape(text, quote=False).replace("$", "&#36;")


def _name(text: str) -> str:
    return _plain(_cut(text, LONGEST_NAME))


def _lines(text: str) -> str:
    return "<br>".join(map(_plain, textwrap.wrap(_cut(text, LONGEST_TEXT), LINE)))
