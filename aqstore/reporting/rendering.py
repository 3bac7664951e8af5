"""An exhibit as SVG, PDF, PNG or CSV. In each of them, users' text stays text."""

import csv
import re
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from io import BytesIO
from typing import Any

import matplotlib.style
from matplotlib import font_manager
from matplotlib.figure import Figure

from aqstore.reporting import drawing
from aqstore.reporting.exhibits import Exhibit

FONT = "DejaVu Sans"  # which comes with matplotlib
STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",  # the reader's browser then picks fonts
    "svg.hashsalt": "aqstore",
    "pdf.fonttype": 42,  # many journals refuse the default, Type 3
    "font.size": 9,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
}
FORMULA = re.compile(r"^(?=\s*[=+\-@]|[\t\r])")


def as_svg(exhibit: Exhibit) -> str:
    """An element for a page."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        unsigned = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        text = _picture(exhibit, [], format="svg", dpi=150, metadata=unsigned).decode()
    return text[text.index("<svg") :]


def as_files(exhibit: Exhibit) -> dict[str, bytes]:
    """By suffix. A table has only its CSV."""
    numbers = _with_text(exhibit, lambda text: FORMULA.sub("'", text)).table
    # Without the byte order mark, Excel does not take the file for UTF-8.
    files = {"csv": numbers.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC).encode("utf-8-sig")}
    fonts: set[str] = set()

    def spelled(found: re.Match[str]) -> str:
        fonts.add(font := _font_with(found[0]))
        return found[0] if font else found[0].encode("unicode_escape").decode()

    if exhibit.draw:
        legible = _with_text(exhibit, lambda text: re.sub(r"[^\0-\x9f\s]", spelled, text))
        for suffix in ("pdf", "png"):
            files[suffix] = _picture(legible, sorted(fonts - {""}), format=suffix, dpi=200)
    return files


def _picture(exhibit: Exhibit, fonts: list[str], **options: Any) -> bytes:
    assert exhibit.draw
    with matplotlib.style.context(["default", STYLE | {"font.family": [FONT, *fonts]}]):
        figure = Figure((drawing.WIDTH * (1 + exhibit.wide), drawing.HEIGHT), layout="constrained")
        exhibit.draw(ax := figure.subplots(), exhibit.table)
        setters: list[Callable[[str], object]] = [ax.set_xlabel]
        setters += [own.set_ylabel for own in figure.axes]  # a second is the colour bar
        setters += [legend.set_title for legend in figure.legends]
        for write, text in zip(setters, exhibit.labels, strict=False):
            write(drawing.label(text))
        figure.savefig(content := BytesIO(), **options)
    return content.getvalue()


def _with_text(exhibit: Exhibit, change: Callable[[str], str]) -> Exhibit:
    texts = exhibit.table.select_dtypes(exclude=["number", "bool"]).astype(object)
    changed = texts.map(lambda cell: change(cell) if isinstance(cell, str) else cell)
    labels = tuple(map(change, exhibit.labels))
    return replace(exhibit, table=exhibit.table.assign(**changed), labels=labels)


@cache
def _font_with(character: str) -> str:
    """The plainest font on this machine that has it, if any does."""
    fonts = sorted(
        (font for font in font_manager.fontManager.ttflist if font.weight == 400),
        key=lambda font: (font.name != FONT, "Sans" not in font.name, len(font.name), font.name),
    )
    for font in fonts:
        boxes = font.name.startswith("Last Resort")
        if font.style == "normal" and not boxes and ord(character) in _characters(font.fname):
            return font.name
    return ""


@cache
def _characters(file: str) -> frozenset[int]:
    return frozenset(font_manager.get_font(file).get_charmap())
