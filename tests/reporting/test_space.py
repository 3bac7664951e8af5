import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA

import aqstore
from aqstore.analysis.samples import Run
from aqstore.analysis.statistics import Undefined
from aqstore.analysis.sweeps import sweeps
from aqstore.reporting.space import CONFIG, Space

EDGES = [0.15, 0.45, 0.78, 0.9]
AWKWARD = ["<script>alert(1)</script>", "$x$ &amp; <b>%{x}</b>", "这很好", "عمل رائع"]


def noise(layers, rows, width=8):
    return np.random.default_rng(0).normal(size=(layers, rows, width)) * np.arange(width, 0, -1)


def space_of(store, target):
    return Space.of(next(sweeps(Run.of(aqstore.probe(store, target=target, controls=False)))))


def test_points_and_new_vectors_lie_where_a_plain_svd_puts_them(store_of):
    values, new = noise(3, 60) + 50, np.arange(8.0)
    space = space_of(store_of(values, score=values[1, :, 0]), "score")
    for layer, view in space.views.items():
        centre = values[layer].mean(axis=0)
        _, sizes, axes = np.linalg.svd(values[layer] - centre)
        expected = np.vstack([values[layer] - centre, new - centre]) @ axes[:3].T
        found = np.vstack([view.points, view.place(new)])
        np.testing.assert_allclose(found * np.sign(found[0] * expected[0]), expected, atol=2e-3)
        np.testing.assert_allclose(view.shares, (sizes**2 / (sizes**2).sum())[:3], rtol=1e-4)
        assert np.corrcoef(view.points[:, 0], values[1, :, 0])[0, 1] > 0
    assert space.layer == 1
    assert space.note == "All 60 training rows are shown."


def test_a_lexicon_is_drawn_as_its_words_means_and_sampled_by_whole_words(store_of):
    word, template = np.divmod(np.arange(3_000), 10)
    values = noise(1, 300).repeat(10, axis=1) + 100 * noise(1, 10)[:, template]
    columns = {"word": [f"w{n}" for n in word], "word_id": word, "template_id": template}
    space = space_of(store_of(values, score=word / 300, **columns), "score")
    assert space.note == (
        "A random sample of 200 of the 300 training words is shown, each at its mean over the "
        "templates."
    )
    shown = space.rows["hover"].str.extract(r"<b>w(\d+)</b>")[0].astype(int)
    expected = PCA(3).fit_transform(values[0].reshape(300, 10, -1).mean(axis=1)[shown])
    np.testing.assert_allclose(abs(space.views[0].points), abs(expected), atol=0.01)
    assert space.rows["kind"].tolist() == [str(tier) for tier in np.digitize(shown / 300, EDGES)]


def test_a_constant_layer_and_too_few_features_are_drawn_flat(store_of):
    values = noise(2, 40, width=2)
    values[0] = 7
    space = space_of(store_of(values, score=values[1, :, 0]), "score")
    assert not space.views[0].points.any()
    assert not space.views[0].place(np.ones(2)).any()
    assert space.views[1].points.any(axis=0).tolist() == [True, True, False]
    assert len(space.figure().layout.sliders[0].steps) == 2


@pytest.mark.parametrize(
    ("columns", "legend", "kinds"),
    [
        ({"y": ["b", "a"] * 60}, "y", ["a", "b"]),
        (
            {"y": np.arange(120) + 0.5, "tier": ["low"] * 60 + ["high"] * 60},
            "tier",
            ["low", "high"],
        ),
        ({"y": np.arange(120) + 0.5, "tier": [1, 0, None] * 40}, "tier", ["0", "1", "(other)"]),
        ({"y": [0.5, 1.5, 10.5] * 40}, "y", ["0.5", "1.5", "10.5"]),
        ({"y": np.arange(120) + 0.5}, "y", [f"{n + 0.5} to {n + 23.5}" for n in range(0, 120, 24)]),
    ],
)
def test_colours_follow_classes_tiers_or_bands_of_the_target(store_of, columns, legend, kinds):
    space = space_of(store_of(noise(1, 120), **columns), "y")
    traces = space.figure().data
    assert (space.legend, [trace.name for trace in traces]) == (legend, kinds)
    assert sum(len(trace.x) for trace in traces) == 120
    assert len({trace.marker.color for trace in traces}) == len(kinds)


def test_a_deep_run_of_long_texts_is_sampled_to_a_few_megabytes_and_says_so():
    rows = pd.DataFrame({"text": [f"{n} {'长<' * 500}" for n in range(2_500)]})
    rows["score"] = np.linspace(0, 1, len(rows))
    space = space_of(
        aqstore.from_arrays(noise(66, len(rows), 4), rows, "s.zarr", pool="last"), "score"
    )
    assert space.note == "A random sample of 1,000 of the 2,500 training rows is shown."
    assert len(space.figure().to_json().encode()) < 4e6


def test_without_its_store_a_run_has_no_space(store_of):
    results = aqstore.probe(store_of(noise(1, 40), score=np.linspace(0, 1, 40)), controls=False)
    shutil.rmtree(results.store_path)
    with pytest.raises(Undefined, match="store cannot be opened"):
        Space.of(next(sweeps(Run.of(results))))


def test_in_a_browser_the_slider_moves_the_points_and_text_stays_text(tab):
    rows = pd.DataFrame({"text": [f"{text} {n}" for n in range(6) for text in AWKWARD]})
    rows["<i>kind</i>"] = AWKWARD * 6
    store = aqstore.from_arrays(noise(3, 24), rows, "s.zarr", pool="last")
    space = space_of(store, "<i>kind</i>")
    space.figure().write_html("space.html", CONFIG)
    page = tab.open(Path("space.html"))
    assert tab.plot().locator(".legendtext").all_text_contents() == sorted(AWKWARD)
    assert not page.locator(".modebar-btn[data-title*='Share']").count()
    assert page.locator(".legendtitletext").text_content() == "<i>kind</i>"
    for layer in (2, 0, 1):
        tab.slide(layer)
        for trace, text in zip(tab.points(), sorted(AWKWARD), strict=True):
            drawn = np.transpose([trace[axis] for axis in "xyz"])
            expected = space.views[layer].points[AWKWARD.index(text) :: 4]
            np.testing.assert_allclose(drawn, expected, atol=0.01)
    for trace, text in enumerate(sorted(AWKWARD)):
        assert tab.hover(trace, 0).startswith(f"{text} 0")
    assert (tab.errors, tab.outside) == ([], [])


def test_the_tab_notices_errors_and_requests(tab):
    Path("page.html").write_text("<script src='other.js'></script><script>nothing()</script>")
    tab.open(Path("page.html"))
    assert tab.outside == [Path("other.js").absolute().as_uri()]
    assert any("nothing" in error for error in tab.errors)
