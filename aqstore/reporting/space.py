"""A run's words or prompts among each layer's first three principal components, as a figure."""

import html
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from aqstore.analysis.geometry import COMPONENTS, principal_components
from aqstore.analysis.statistics import Undefined
from aqstore.analysis.sweeps import Sweep
from aqstore.probing.workers import blas_threads
from aqstore.reporting import palette, points

MOST_POINTS = 66_000  # over all layers, at about 20 bytes each
FEW = 400  # points, which are drawn larger
LONGEST_TEXT, LONGEST_NAME, LINE = 160, 40, 56  # characters
# For every page that draws the figure. By default, the toolbar has a button that uploads it.
CONFIG = {"displaylogo": False, "responsive": True, "showSendToCloud": False}
LAYOUT = {
    "template": "none",
    "height": 600,
    "margin": {"l": 0, "r": 0, "t": 30, "b": 0},
    "font": {"family": "system-ui, sans-serif", "color": palette.INK},
    "legend": {"itemsizing": "constant", "orientation": "h", "x": 0.02, "y": 1},
    "showlegend": True,
    "hoverlabel": {"align": "left"},
    "uirevision": True,  # a new mark leaves the view as the reader turned it
    "scene": {
        "aspectmode": "cube",
        "camera": {"eye": {"x": 0.9, "y": -1.85, "z": 0.5}, "center": {"z": -0.15}},
    },
}


class Mark(NamedTuple):
    """A new text, and each layer's activations (prompt, feature) of the prompts that it made."""

    text: str
    vectors: Mapping[int, np.ndarray]
    owners: np.ndarray  # each prompt's point: a word has one for each language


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
        placed, shares = np.zeros((len(vectors), COMPONENTS)), np.zeros(COMPONENTS)
        if np.ptp(vectors, axis=0).any():
            found, held = principal_components(vectors)
            placed[:, : len(held)], shares[: len(held)] = found, held
        placed *= np.where((placed * like).sum(axis=0) < 0, -1, 1)
        centre = vectors.mean(axis=0, dtype=float)
        return cls(placed, shares, centre, np.linalg.pinv(placed, 1e-6) @ (vectors - centre))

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
    words: bool  # whether a point is a word's mean over its templates, and not a row
    total: int  # of the training words or rows

    @classmethod
    def of(cls, sweep: Sweep, most_points: int = MOST_POINTS) -> "Space":
        """Of the probed layers, whole even where heads were probed. Needs the run's store."""
        if sweep.run.trouble:
            raise Undefined(sweep.run.trouble)
        sample, words, views = sweep.sample, points.by_word(sweep), {}
        rows = points.drawn(sample, words, most_points // len(sweep.layers))
        firsts = rows.drop_duplicates("point")
        # PC1 rises with the target, and the others keep their way from layer to layer.
        like = np.outer(sample.encoded(firsts["truth"]), [1, 0, 0])
        for layer in sweep.layers:
            vectors = points.means(sweep.vectors(rows.index, layer), rows["point"].to_numpy())
            with blas_threads(1):  # NumPy's and SciPy's threads would only fight
                views[layer] = View.of(vectors, like)
            like = np.column_stack([like[:, 0], views[layer].points[:, 1:]])
        kinds, colours = points.kinds(sample, firsts)
        hovers = [_hover(*said) for said in points.captions(sample, firsts, words)]
        table = pd.DataFrame({"kind": kinds, "hover": hovers})
        total = sample.every["unit"].nunique() if words else len(sample.every)
        return cls(table, str(kinds.name), colours, views, sweep.layer, words, total)

    @property
    def note(self) -> str:
        """What is shown, in a sentence."""
        what = f"{self.total:,} training {'words' if self.words else 'rows'}"
        each = ", each at its mean over the templates" * self.words
        if len(self.rows) == self.total:
            return f"All {what} are shown{each}."
        return f"A random sample of {len(self.rows):,} of the {what} is shown{each}."

    def figure(self, mark: Mark | None = None) -> go.Figure:
        """The slider carries each layer's points, so it needs no server."""
        members = [np.flatnonzero(self.rows["kind"] == kind) for kind in self.colours]
        hovers = self.rows["hover"].to_numpy()
        traces = [
            _trace(kind, hovers[own].tolist(), size=3 if len(hovers) > FEW else 5, color=colour)
            for (kind, colour), own in zip(self.colours.items(), members, strict=True)
        ]
        if mark:
            own = [_lines(mark.text)] * (mark.owners.max() + 1)
            traces.append(_trace(mark.text, own, size=8, color=palette.MARK, symbol="diamond"))
        steps = []
        for layer, view in self.views.items():
            clouds = [view.points[own] for own in members]
            if mark:
                clouds.append(view.place(points.means(mark.vectors[layer], mark.owners)))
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
        layout = LAYOUT | {"sliders": [slider], "legend_title_text": _name(self.legend)}
        return go.Figure(traces, layout).update_layout(first_titles)


def _trace(name: str, hovers: list[str], **marker: Any) -> go.Scatter3d:
    return go.Scatter3d(
        name=_name(name), mode="markers", marker=marker, hovertext=hovers, hoverinfo="text"
    )


def _hover(text: str, facts: str) -> str:
    return f"<b>{_lines(text)}</b><br>{_lines(facts)}"


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def _plain(text: str) -> str:
    """Plotly reads tags and entities in its labels, and TeX between dollars."""
    return html.escape(text, quote=False).replace("$", "&#36;")


def _name(text: str) -> str:
    return _plain(_cut(text, LONGEST_NAME))


def _lines(text: str) -> str:
    return "<br>".join(map(_plain, textwrap.wrap(_cut(text, LONGEST_TEXT), LINE)))
