"""`--figures`: the files hold the run's own numbers, and users' text stays text."""

import csv
import json
from functools import partial
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import font_manager
from matplotlib.figure import Figure
from reported import AWKWARD, Page, awkward_run, lexicon_run, numbers
from scipy.stats import mannwhitneyu

import aqstore
from aqstore.reporting import drawing, rendering
from aqstore.reporting.exhibits import Exhibit

pytestmark = pytest.mark.filterwarnings("error:Glyph", "error:constrained_layout")


def test_each_figure_is_saved_three_ways_with_the_numbers_of_the_run():
    results = lexicon_run(by="template_id", transfer="template_id")
    page, files = Page(results, figures="figures"), sorted(Path("figures").glob("*--*"))
    assert sorted(json.loads(Path("figures/figures.json").read_bytes())["files"]) == [
        file.name for file in files
    ]
    for suffix, start in ((".png", b"\x89PNG"), (".pdf", b"%PDF")):
        starts = [file.read_bytes()[:4] for file in files if file.suffix == suffix]
        assert starts == [start] * len(page.texts("figure > svg"))

    scores, curves = results.scores.query("metric == 'r2'"), numbers("r2-by-layer")
    shown = curves.query("series == 'resid, last pool'")[["layer", "value", "low", "high"]]
    np.testing.assert_allclose(shown, scores[["layer", "value", "ci_low", "ci_high"]])
    np.testing.assert_allclose(curves.query("series == 'TF-IDF'")["value"], scores["tfidf"])
    np.testing.assert_allclose(numbers("gain-per-layer-h7")["value"], np.diff(scores["value"]))
    best = scores.query("best").iloc[0]
    assert curves.query("note == 'best'")["layer"].tolist() == [best["layer"]]
    for train, test, value in numbers("transfer-of-r2-by-template_id").itertuples(index=False):
        assert value == pytest.approx(best["transfer"][str(train)][str(test)])
    levels = results.controls.query("metric == 'mae'").dropna(subset="level")
    bars = numbers("mae-by-template_id").query("series == 'probe'")
    np.testing.assert_allclose(bars[["value", "low"]], levels[["headline", "headline_low"]])

    rows = aqstore.open("run.zarr").rows.join(results.predictions(best["layer"])["prediction"])
    words = rows.groupby(["tier", "word_id"])["prediction"].mean()
    np.testing.assert_allclose(numbers("predictions-by-tier")["value"], words, rtol=1e-5)
    for low, high, delta in numbers("separation-of-tiers-h3").itertuples(index=False):
        assert delta == pytest.approx(mannwhitneyu(words[high], words[low]).statistic / 50 - 1)
    ratios = numbers("negativity-ratio-against-its-null-h5").groupby("series")
    layers = aqstore.analyze(results, seeds=0, permutations=0).tables["layers"]
    shown, null = (ratios.get_group(own) for own in ("negativity ratio", "its null's median"))
    np.testing.assert_allclose(shown[["layer", "value", "p"]], layers[["layer", "ratio", "p"]])
    np.testing.assert_allclose(null["value"], layers["null_median"])
    courses = numbers("prompts-through-the-layers").query(f"layer == {best['layer']}")
    np.testing.assert_allclose(courses["value"], rows["prediction"][courses["row"]], rtol=1e-5)
    assert courses["text"].tolist() == rows["text"][courses["row"]].tolist()


def test_no_cell_is_a_formula_and_no_label_is_tex_or_a_box():
    with matplotlib.rc_context({"text.usetex": True}):  # as a user's own settings may say
        page = Page(awkward_run(), figures="figures")
    assert {"_a", "@b", "类别", *AWKWARD} < {*page.texts("svg text")}
    cells = set()
    for file in Path("figures").glob("*.csv"):
        with file.open(encoding="utf-8-sig", newline="") as lines:
            rows = csv.reader(lines, quoting=csv.QUOTE_NONNUMERIC)
            cells |= {cell for row in rows for cell in row if isinstance(cell, str)}
    assert {*AWKWARD[:-1], "'=1+1", "'@b"} < cells
    assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]


def test_a_character_that_no_font_has_is_spelled_out(monkeypatch):
    own = [font for font in font_manager.fontManager.ttflist if "mpl-data" in font.fname]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", own)
    monkeypatch.setattr(rendering, "_font_with", rendering._font_with.__wrapped__)
    seen = []
    table = pd.DataFrame({"name": ["好 عمل é"], "value": [1.0]})
    exhibit = Exhibit("", "", table, lambda _, table: seen.extend(table["name"]))
    assert "好" in rendering.as_files(exhibit)["csv"].decode()
    rendering.as_svg(exhibit)
    assert seen == ["\\u597d عمل é"] * 2 + ["好 عمل é"]


def test_long_and_broken_labels_leave_room_for_the_figure():
    names = ["长" * 500, "a\nb\x00" * 200, "\u202e" + "m" * 500]
    table = pd.DataFrame({"name": names, "series": names, "value": 1.0})
    assert rendering.as_files(Exhibit("", "", table, partial(drawing.bars, by="name")))["png"]


def test_marks_stand_at_their_values_beside_their_own_labels():
    table = pd.DataFrame({"name": ["b", "a", "a"], "at": [2, 2, 1], "value": [0.9, 0.2, 0.6]})
    drawing.heat_map(ax := Figure().subplots(), table, x="at", y="name")
    assert [tick.get_text() for tick in ax.get_xticklabels() + ax.get_yticklabels()] == [*"12ba"]
    assert ax.images[0].get_array().tolist() == [[None, 0.9], [0.6, 0.2]]

    table = table.assign(series=["x", "x", "y"], low=[0.8, 0.3, None], high=[1, 0.4, None])
    drawing.bars(ax := Figure().subplots(), table, by="name", base=0.5)
    names = [tick.get_text() for tick in ax.get_yticklabels()]
    ends = [(names[round(b.get_center()[1])], b.get_x() + b.get_width()) for b in ax.patches]
    assert ends == [*zip(table["name"], map(pytest.approx, table["value"]), strict=True)]
    assert [line[:, 0].tolist() for line in ax.collections[0].get_segments()] == [
        [0.8, 1],
        [0.3, 0.4],
    ]
