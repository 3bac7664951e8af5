import pandas as pd
import pytest

from aqstore.errors import AqstoreError
from aqstore.prompts import load_prompts


def spans(**marks):
    return load_prompts(pd.DataFrame([{"text": "A cat sat, scattered."} | marks])).spans()


@pytest.mark.parametrize(
    "marks",
    [
        {"span_start": 2, "span_end": 5, "word": "sat"},
        {"span": [2, 5]},
        {"span": "(2, 5)"},
        {"word": "cat"},
    ],
)
def test_each_way_of_marking(marks):
    assert spans(**marks) == [((2, 5),)]


def test_a_substring_and_a_word_at_the_start():
    assert spans(span="scat") == [((11, 15),)]
    assert spans(word="A") == [((0, 1),)]


@pytest.mark.parametrize(
    ("marks", "message"),
    [
        ({}, "needs a marked span"),
        ({"word": "scat"}, "row 1 .* occurs 0 times"),
        ({"word": None}, "row 1 .* missing"),
        ({"span": "cat"}, "row 1 .* occurs 2 times"),
        ({"span": None}, "row 1 .* not a pair"),
        ({"span_start": 2, "span_end": 99}, "row 1 .* not a span"),
        ({"span_start": 2, "span_end": 2}, "row 1 .* not a span"),
    ],
)
def test_unclear_marks_are_refused_by_row(marks, message):
    with pytest.raises(AqstoreError, match=message):
        spans(**marks)
