from reported import AWKWARD, awkward_run, lexicon_run

import aqstore
from aqstore.reporting.space import CONFIG


def test_it_opens_offline_and_users_text_stays_text(tab):
    page = tab.open(aqstore.report(awkward_run(), names=["</title><img src=x>"]))
    assert page.title() == page.locator("h1").text_content() == "Report on </title><img src=x>"
    cells, labels = (" | ".join(page.locator(s).all_text_contents()) for s in ("td", "svg text"))
    for text in AWKWARD:
        assert text in cells
        assert f"{text}: " in labels
    page.locator(".scene").scroll_into_view_if_needed()
    assert tab.plot().locator(".legendtext").all_text_contents() == sorted(AWKWARD)
    assert any(text in tab.hover(0, 0) for text in AWKWARD)
    assert page.locator("img, h2 b, h3 b, p b").count() == 0
    assert (tab.errors, tab.outside) == ([], [])


def test_each_scene_is_drawn_when_it_is_reached_and_its_slider_works(tab):
    page = tab.open(aqstore.report(lexicon_run(target="score,tier", controls=False)))
    for number in (0, 1, 0):
        (scene := page.locator(".scene").nth(number)).scroll_into_view_if_needed()
        scene.locator("canvas").first.wait_for()
        assert page.locator(".scene:has(canvas)").count() == 1
    first = tab.points()
    tab.slide(0)
    assert tab.points() != first
    assert tab.plot().evaluate("plot => plot._context").items() >= CONFIG.items()
    tab.plot().hover()
    above = page.evaluate("scrollY")
    page.mouse.wheel(0, -100)
    page.wait_for_function(f"() => scrollY < {above}")
    assert (tab.errors, tab.outside) == ([], [])
