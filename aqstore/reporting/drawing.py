"""One function for each kind of 2-D figure.

Each draws a tidy table's `value`. A `series` has its own colour; `low` to `high` is an interval.
"""

from collections.abc import Collection, Iterable, Sequence
from itertools import cycle
from typing import Any, cast

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from pandas.api.types import is_integer_dtype
from rich.cells import cell_len

from aqstore.console import printable
from aqstore.reporting import palette

WIDTH, HEIGHT, LINE = 6.0, 3.8, 0.17  # inches
LONGEST_LABEL, MOST_TICKS, MOST_NUMBERS, MOST_VECTOR_POINTS = 48, 48, 64, 500
MARKERS, DASHES = "osD^vP", ("--", ":", "-.", (0, (8, 2, 1, 2, 1, 2)), (0, (1, 4)))


def label(cell: object, most: int = LONGEST_LABEL) -> str:
    """On one line. The middle gives way, since prompts and runs may differ at either end."""
    text = printable(" ".join(str(cell).split()))
    if (width := cell_len(text)) <= most:
        return text
    half = most * len(text) // width // 2
    return f"{text[:half]}…{text[1 - half :]}"


def lines(ax: Axes, table: pd.DataFrame, x: str = "layer", guides: Collection[str] = ()) -> None:
    """The series among `guides` are what the rest is held against. A `note` marks its point."""
    series, handles = _series(table), {}
    colours = iter(palette.classes(len(series.keys() - guides)))
    markers, dashes = cycle(MARKERS), cycle(DASHES)
    for name, own in series.items():
        style: dict[str, Any] = (
            {"color": palette.MUTED, "linestyle": next(dashes), "linewidth": 1.2}
            if name in guides
            else {"color": next(colours), "marker": next(markers), "markersize": 4}
        )
        if name in guides and len(own) == 1:
            handles[name] = ax.axhline(own["value"].iloc[0], **style)
        else:
            (handles[name],) = ax.plot(own[x], own["value"], **style)
        band = ax.fill_between if len(own) > 1 else ax.vlines
        band(own[x], own["low"], own["high"], color=style["color"], alpha=0.15, linewidth=1)
    for _, point in table.dropna(subset="note").iterrows() if "note" in table else ():
        place: dict[str, Any] = {"xytext": (0, 6), "textcoords": "offset points", "ha": "center"}
        place["bbox"] = {"color": "white", "alpha": 0.7, "pad": 0}
        ax.annotate(point["note"], (point[x], point["value"]), fontsize="small", **place)
    ax.xaxis.set_major_locator(MaxNLocator(13, integer=is_integer_dtype(table[x]), min_n_ticks=1))
    ax.margins(y=0.08)
    _legend(ax, handles)


def bars(ax: Axes, table: pd.DataFrame, by: str, upright: bool = False, base: float = 0) -> None:
    """A group of bars for each value of `by`, in the table's order. They start at `base`."""
    series, names, handles = _series(table), pd.Index(table[by].unique()), {}
    bar, whisker, zero = (
        (ax.bar, ax.vlines, ax.axhline) if upright else (ax.barh, ax.hlines, ax.axvline)
    )
    thickness, colours = 0.8 / len(series), palette.classes(len(series))
    for number, (name, own) in enumerate(series.items()):
        places = names.get_indexer(pd.Index(own[by])) + (number + 0.5) * thickness - 0.4
        handles[name] = bar(places, own["value"] - base, thickness, base, color=colours[number])
        whisker(places, own["low"], own["high"], color=palette.INK, linewidth=1)
    ax.use_sticky_edges = False
    zero(base, color=palette.INK, linewidth=0.8)
    _ticks(ax.xaxis if upright else ax.yaxis, names, 20 if upright else MOST_TICKS)
    ax.grid(False, axis="x" if upright else "y")
    if not upright:
        ax.invert_yaxis()
        _height(ax, 1.5 + LINE * len(names) * (0.8 + 0.6 * len(series)))
    _legend(ax, handles)


def points(
    ax: Axes, table: pd.DataFrame, x: str, colours: Sequence[str] = (), strips: bool = False
) -> None:
    """`strips` spreads the points of each whole x sideways, and marks their median."""
    series, handles, random = _series(table), {}, np.random.default_rng(0)
    colours = colours or palette.ordered(len(series))
    many = len(table) > MOST_VECTOR_POINTS
    style: dict[str, Any] = {"s": 10 if many else 20, "alpha": 0.8, "linewidth": 0}
    for (name, own), colour, marker in zip(series.items(), colours, cycle(MARKERS)):
        across = own[x].astype(float) + strips * random.uniform(-0.25, 0.25, len(own))
        handles[name] = ax.scatter(
            across, own["value"], color=colour, marker=marker, rasterized=many, **style
        )
    if strips:
        medians = table.groupby(x)["value"].median()
        ax.hlines(medians, medians.index - 0.35, medians.index + 0.35, color=palette.INK)
        ax.xaxis.set_major_locator(MaxNLocator(20, integer=True, min_n_ticks=1))
    _legend(ax, handles)


def heat_map(
    ax: Axes,
    table: pd.DataFrame,
    x: str,
    y: str,
    centre: float | None = None,
    reach: float = 0,
    least: float = -np.inf,
) -> None:
    """Colours part at `centre`, and go at least `reach` either way. Grey cells have no value.

    The key stops at the `least` value that is possible.
    """
    matrix = table.pivot(index=y, columns=x, values="value").astype(float)
    matrix = matrix.reindex(index=_order(table[y]), columns=_order(table[x]))
    values, scale = matrix.to_numpy(), Normalize()
    if centre is not None:
        reach = np.nanmax([*abs(values - centre).flat, reach]) or 1
        scale = Normalize(centre - reach, centre + reach)
    colours = colormaps[palette.SEQUENTIAL if centre is None else palette.DIVERGING]
    colours = colours.with_extremes(bad="#cccccc")
    image = ax.imshow(values, colours, scale, aspect="auto", interpolation="none")
    key = ax.figure.colorbar(image, ax=ax, aspect=30).ax
    key.set_ylim(bottom=max(least, key.get_ylim()[0]))
    for (row, column), value in np.ndenumerate(values) if values.size <= MOST_NUMBERS else ():
        if np.isfinite(value):
            ink = "white" if np.dot(image.to_rgba(value)[:3], (0.3, 0.6, 0.1)) < 0.5 else "black"
            ax.text(column, row, f"{value:z.2f}", color=ink, ha="center", va="center", size=8)
    _ticks(ax.xaxis, matrix.columns, 13 if is_integer_dtype(matrix.columns) else MOST_TICKS)
    _ticks(ax.yaxis, matrix.index, MOST_TICKS)
    if sum(len(tick.get_text()) for tick in ax.get_xticklabels()) > 40:
        ax.tick_params(axis="x", labelrotation=90)
    ax.grid(False)
    _height(ax, max(HEIGHT, 0.8 + LINE * min(len(matrix), MOST_TICKS)))


def _series(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Each in the table's order, with every column that a drawing may ask for."""
    numbers = table.reindex(columns=["value", "low", "high"]).astype(float)
    names = table.reindex(columns=["series"])["series"].astype("string").fillna("")
    return {str(name): own for name, own in table.assign(**numbers).groupby(names, sort=False)}


def _order(cells: pd.Series) -> Any:
    return np.sort(cells.unique()) if is_integer_dtype(cells) else cells.unique()


def _ticks(axis: Any, names: Iterable[object], most: int) -> None:
    texts = [label(name, int(7 * axis.figure.get_figwidth())) for name in names]
    step = -(-len(texts) // most)
    axis.set_ticks(range(0, len(texts), step), texts[::step])


def _height(ax: Axes, inches: float) -> None:
    cast(Figure, ax.figure).set_figheight(inches)


def _legend(ax: Axes, handles: dict[str, Any]) -> None:
    if named := [name for name in handles if name]:
        texts = [*map(label, named)]
        columns = max(1, 80 // (8 + max(map(len, texts))))
        shown = [handles[name] for name in named]
        ax.figure.legend(shown, texts, loc="outside lower center", ncols=columns, markerscale=1.4)
        _height(ax, ax.figure.bbox.height / ax.figure.dpi + LINE * (len(named) // columns))
