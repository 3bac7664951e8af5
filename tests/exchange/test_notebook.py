import shutil

import pandas as pd
from bs4 import BeautifulSoup
from exchanged import VALUES, plain, with_tokens

import aqstore
from aqstore.exchange.notebook import summary_html


def shown(store):
    page = BeautifulSoup(summary_html(store), "html.parser")
    lines = [[cell.text for cell in line.find_all(["th", "td"])] for line in page.find_all("tr")]
    return page, lines


def test_a_selection_shows_its_own_rows_from_one_table(small_segments):
    some = plain().select(word_id=[4, 9], tier=[0, 1])
    shutil.rmtree("s.zarr/resid_last")
    for segment in (0, 2, 3):
        (some.path / f"_rows/{segment}.parquet").unlink()
    page, lines = shown(some)
    assert page.p.text == "s.zarr: 4 of 50 rows"
    assert ["resid", "last", "0,4,10", "8"] in lines
    assert ["group", "word_id"] in lines
    assert lines[-2:] == [
        ["20", "prompt 20", "4", "0", str(2**53 + 20), "a"],
        ["21", "prompt 21", "4", "1", "", "007"],
    ]
    assert "0.parquet is missing" in shown(aqstore.open("s.zarr"))[0].text
    assert shown(some.select(tier=9))[0].p.text == "s.zarr: 0 of 50 rows"


def test_tokens():
    tokens = with_tokens().select(text="n21 a").tokens
    page, lines = shown(tokens)
    assert page.p.text == f"t.zarr: 4 of {len(tokens.whole)} tokens"
    assert [line[2] for line in lines[-4:]] == ["<s>", "n21", " a", "</s>"]
    assert [line[1] for line in lines if line[0] == "resid"] == ["tokens"]


def test_users_text_stays_text():
    markup = '<img src="x">&amp;{{7*7}}'
    rows = pd.DataFrame({markup: [markup, "long" * 10_000]})
    page, lines = shown(aqstore.from_arrays(VALUES[:, :2], rows, "<i>.zarr", target=[markup]))
    assert not page.find_all(["img", "i"])
    assert lines[-3:-1] == [["", markup], ["0", markup]]
    assert len(str(page)) < 3000
