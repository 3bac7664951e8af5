"""A .txt file is a prompt a line, or a table that a spreadsheet saved as text."""

from pathlib import Path

import pytest

from aqstore.errors import AqstoreError
from aqstore.prompts import load_prompts


def saved(content, name="p.txt"):
    Path(name).write_text(content, "utf-16", newline="\r\n")
    return name


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Text\tLabel\né\tb\n", {"text": ["é"], "label": ["b"]}),
        ("Text\tSentiment\nGood.\tpos\n", {"text": ["Good."], "Sentiment": ["pos"]}),
        ("Ours\nMy class\tText\npos\tSo, good.\n", {"My class": ["pos"], "text": ["So, good."]}),
        ('text\n"He said ""no""."\nSo, yes.\n', {"text": ['He said "no".', "So, yes."]}),
        ("text;n\nGood.;1\n", {"text": ["Good."], "n": [1]}),
    ],
)
def test_a_header_makes_it_a_table(content, expected):
    assert load_prompts(saved(content)).rows.to_dict("list") == expected


@pytest.mark.parametrize(
    "lines",
    [
        ["Is it?\tquestion", "It is."],
        ["\tif a:", "\t\treturn b"],
        ["Name three units.", "word, sentence, text"],
        ["Question, please", "Well, yes"],
        ["Word, sentence, paragraph: all are units.", "So, they are."],
        ["question", "answer", "tree"],
        ["text", "image", "text"],
        ["apple", "", "word", "plum"],
        ['"Well, yes."', "He left."],
    ],
)
def test_other_lines_are_prompts_as_they_stand(lines):
    assert load_prompts(saved("\n".join(lines))).texts == [*filter(None, lines)]


@pytest.mark.parametrize("content", ["Is it?\tquestion\nIt is.\tanswer\n", "good\t3\nbad\t-3\n"])
def test_labels_do_not_end_up_inside_prompts(content):
    with pytest.raises(AqstoreError, match="tabs in its lines, as a table does, but no header"):
        load_prompts(saved(content))


@pytest.mark.parametrize(
    "content", ["good\nbad\n", "Word\ngood\nbad\n", "Word\tKind\ngood\ta\nbad\tb"]
)
def test_a_lexicons_header_is_no_word(content):
    assert load_prompts(saved(content), templates=["{word}"]).texts == ["good", "bad"]


@pytest.mark.parametrize("content", ["good,0.8\nbad,-1\n", "good;0,8\n", '"1" "good" 0.8\n'])
def test_a_lexicons_scores_do_not_end_up_inside_words(content):
    with pytest.raises(AqstoreError, match="a number after each word"):
        load_prompts(saved(content), templates=["{word}"])


@pytest.mark.parametrize("words", [["1,000", "2.5"], ["Apollo 11", "Apollo 12"]])
def test_words_may_have_numbers(words):
    assert load_prompts(saved("\n".join(words)), templates=["{word}"]).texts == words


def test_a_spreadsheets_quotes_do_not_end_up_in_templates():
    lines = '"Well, {word}."\n"{word}," he said.\n'
    with pytest.raises(AqstoreError, match="line 1: the quotes may be a spreadsheet's"):
        load_prompts(["a"], templates=saved(lines))
    assert load_prompts(["a"], templates=saved('template\n"Well, {word}."')).texts == ["Well, a."]
    assert load_prompts(["a"], templates=saved('"{word}," he said.')).texts == ['"a," he said.']
    listed = saved('["\\"Well, {word}.\\""]', "t.json")
    assert load_prompts(["a"], templates=listed).texts == ['"Well, a."']
