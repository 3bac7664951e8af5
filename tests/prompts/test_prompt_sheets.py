"""Tables as people leave them: with titles, totals, loose headers and stray cells."""

from pathlib import Path

import numpy as np
import openpyxl
import pytest

import aqstore
from aqstore.errors import AqstoreError
from aqstore.prompts import limits, load_prompts, read_table, stream_prompts
from aqstore.workflows.config_files import read_yaml

WORDS = "word,score\ngood,0.75\npoor,0.25\ngreat,0.9\n"


def saved(content, name="p.csv", encoding="utf-8"):
    if name.endswith(".xlsx"):
        book = openpyxl.Workbook()
        for line in content.splitlines():
            book.active.append(line.split(","))
        book.active["XFD1048576"].number_format = "0.00"  # an empty cell, in the far corner
        book.save(name)
    else:
        Path(name).write_text(content, encoding)
    return name


def words(content, name="p.csv"):
    return load_prompts(saved(content, name), templates=["{word}"]).rows


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (WORDS + "Total,1.9\n", "p.csv"),
        (WORDS + "\nGrand total:,1.91\n,\n", "p.csv"),
        ((WORDS + "Summe,1.9\n").replace(",", ";").replace(".", ","), "p.csv"),
        ("Draft\n" + WORDS + "TOTAL,1.9\n", "p.xlsx"),
        ("Words,Ratings\n" + WORDS, "p.csv"),
        ("Lexicon, second draft\n\n" + WORDS, "p.csv"),
        (f"```csv\n{WORDS}```\n", "p.csv"),
        (WORDS.replace(",", "\t"), "p.txt"),
        (WORDS, "p.txt"),
        (WORDS + "Total,1.9\nCount,3\n", "p.csv"),
        (WORDS + ",\nSource: our survey,\n", "p.csv"),
        (WORDS + "Total,1.9\n\nNote: a draft\nSource: us\n", "p.xlsx"),
        ("Question,Is praise known?\nDraft,second\n,\n" + WORDS, "p.csv"),
        ("Question,Is praise known?\nDraft,second\n\n" + WORDS, "p.xlsx"),
    ],
)
def test_what_surrounds_a_table_is_not_data(content, name):
    assert words(content, name)[["word", "score", "tier"]].to_dict("list") == {
        "word": ["good", "poor", "great"],
        "score": [0.75, 0.25, 0.9],
        "tier": [2, 1, 4],
    }


def test_a_total_is_skipped_aloud_in_a_stream_too(said):
    (prompts,) = stream_prompts(saved("id,text,n\na,x,1\nb,y,4\nTotal,2,5\n")).cut(9)
    assert prompts.texts == ["x", "y"]
    assert said() == "p.csv has totals in line 4; skipped them."


@pytest.mark.parametrize(
    "rest", ["total,0.5\n", "count,0.5\n", "average,0.4\nmean,0.1\n", "Total,1.9\nbad,0\n"]
)
def test_words_that_sum_up_nothing_are_words(rest):
    assert words(WORDS + rest)["word"][3:].tolist() == [row.split(",")[0] for row in rest.split()]


def test_an_average_that_may_be_a_word_is_refused():
    with pytest.raises(AqstoreError, match="line 6: 'Average' may be data"):
        words(WORDS + "Total,1.9\nAverage,0.633\n")


@pytest.mark.parametrize("top", ["Ratings\n", "Ratings;\n;\n", "# Source: us\n# 2019\n", "sep=;\n"])
def test_a_header_of_unknown_names_is_found(top):
    table = read_table(saved(top + "item;rating\na;0,5\nb;−2\n"))
    assert table.to_dict("list") == {"item": ["a", "b"], "rating": [0.5, -2]}


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ('review\n"One.\n\nSo, two\nand, 3"\n', ["One.\n\nSo, two\nand, 3"]),
        ('id,review,n\n1,"A\n\nb; c\nd; e",5\n', ["A\n\nb; c\nd; e"]),
        ("review;n\n\nso, so;1\nno, go;2\n", ["so, so", "no, go"]),
        ("review,n\nquestion,n/a\nb,1\n", ["question", "b"]),
        ("text,kind\nword,question\nb,c\n", ["word", "b"]),
        ('text,n\n"Read:\n\ntext,label\nhi,1",1\nb,2\n', ["Read:\n\ntext,label\nhi,1", "b"]),
        ("text,a,b\n\nIs,question,word\n\nIt,statement,word\n\n", ["Is", "It"]),
        ("text,a,b\n\nIs it?,question,word\nIt,statement,word\n", ["Is it?", "It"]),
        ("text,label\nNote: a,1\nNote: b,\n", ["Note: a", "Note: b"]),
        ("text\nHello.\nNote: be brief.\n", ["Hello.", "Note: be brief."]),
        ("text,label\na,1\nb,\nNote: be brief.,\n", ["a", "b", "Note: be brief."]),
    ],
)
def test_data_is_not_taken_for_a_header_or_a_note(content, texts):
    assert load_prompts(saved(content)).texts == texts


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Text;Rating, mean\nGood.;4,5\n", {"text": ["Good."], "Rating, mean": [4.5]}),
        ("Word;Notes (a, b, c)\ngood;d\n", {"word": ["good"], "Notes (a, b, c)": ["d"]}),
        ("Reviews, March\ntext,label\nGood.,pos\n", {"text": ["Good."], "label": ["pos"]}),
        ('"Item\nof\nours";text\n1;Good.\n', {"Item\nof\nours": [1], "text": ["Good."]}),
        ('"Our\nwords"\ntext,"a\nb"\nGood.,1\n', {"text": ["Good."], "a\nb": [1]}),
        ('5" disks\n\ntext,n\nGood.,1\n', {"text": ["Good."], "n": [1]}),
    ],
)
def test_punctuation_in_a_header_or_title_is_not_structure(content, expected):
    assert read_table(saved(content)).to_dict("list") == expected


@pytest.mark.parametrize("name", ["p.csv", "p.xlsx"])
def test_a_header_that_may_be_a_title_is_refused(name):
    with pytest.raises(AqstoreError, match="2: 'Text' may be data, or the header"):
        load_prompts(saved("Table 1\nText\nGood.\n", name))


def test_quotes_escaped_as_r_does_are_refused():
    with pytest.raises(AqstoreError, match="line 2: unbalanced quotes"):
        load_prompts(saved('"text"\t"label"\n"Say \\"hi\\" now"\t1\n', "p.tsv"))


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        ("1.200", "3", "1.200"),
        ("1.200", "0,5", "1.200"),
        ("1.200", "0.5", 1.2),
        ("1,200", "3", 1.2),
        ("1,200", "0,5", 1.2),
        ("1,200", "0.5", "1,200"),
    ],
)
def test_a_semicolon_file_has_decimal_commas_unless_it_shows_points(x, y, expected):
    assert read_table(saved(f"text;x;y\na;{x};{y}\nb;300;{y}\n"))["x"].iloc[0] == expected


def test_a_failed_lookup_is_no_class():
    rows = load_prompts(saved("text,label\n#N/A,pos\nb,#N/A\nc,NA\n")).rows
    assert rows["text"].tolist() == ["#N/A", "b", "c"]
    assert rows["label"].dropna().to_dict() == {0: "pos", 2: "NA"}


def test_a_group_is_known_however_its_header_is_spaced():
    rows = load_prompts(saved("Text,Pair ID,WordId,template-id, My Notes \na,1,2,3,b\n")).rows
    assert list(rows) == ["text", "pair_id", "word_id", "template_id", "My Notes"]


@pytest.mark.parametrize("cells", [("yes", "YES"), ("1", "true"), ("TRUE", "yes")])
def test_two_spellings_of_true_are_one_class(cells):
    table = read_table(saved("text,label\na,{}\nb,{}\n".format(*cells)))
    assert table["label"].tolist() == [True, True]


@pytest.mark.parametrize(
    ("cells", "doubt"),
    [
        (["3", "1.200", "4"], "line 3: '1.200' is not a plain number"),
        (["3", "1 200", "4"], "line 3: '1 200' is not a plain number"),
        (["0,5", "1,5", "#DIV/0!"], "line 4: '#DIV/0!' is not a plain number"),
        (["pos", "neg", "Pos "], "line 4: 'Pos ' and 'pos' are two classes"),
        (["pos", "#REF!", "neg"], "line 3: #REF! is a failed formula"),
        (["007", "8", "9"], None),
        (["null", "NA", "None"], None),
    ],
)
def test_doubtful_cells_stay_as_typed_and_are_named(cells, doubt, said):
    rows = load_prompts(saved("text;x;y\n" + "".join(f"a;{cell};0,5\n" for cell in cells))).rows
    assert rows["x"].tolist() == cells
    assert doubt in said() if doubt else not said()


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save("p.xlsx")
    return "p.xlsx"


@pytest.mark.parametrize(
    ("cells", "expected", "doubt"),
    [
        ([3, "1.200", 4], ["3", "1.200", "4"], "row 3: '1.200' is not a plain number"),
        ([0.5, "1.234", 4], ["0.5", "1.234", "4"], "row 3: '1.234' is not a plain number"),
        (["950", "1.200", "4"], ["950", "1.200", "4"], "row 3: '1.200' is not a plain number"),
        ([3, "007", 4], ["3", "007", "4"], None),
        ([3, 1.234, "4"], [3, 1.234, 4], None),
        (["0.750", "1.200", 4], [0.75, 1.2, 4], None),
    ],
)
def test_a_workbooks_text_is_a_number_only_beyond_doubt(cells, expected, doubt, said):
    name = workbook(["text", " My Count", "y"], *(["a", cell, 1.125] for cell in cells))
    (streamed,) = stream_prompts(name).cut(9)
    for rows in (load_prompts(name).rows, streamed.rows, read_table(name)):
        assert rows["My Count"].tolist() == expected
        assert rows["y"].tolist() == [1.125] * 3
    assert doubt in said() if doubt else not said()


def test_a_workbooks_scores_and_rows_before_the_limit_stay_numbers():
    name = workbook(["text", "score", "n"], ["a", "1.000", 3], ["b", 0.5, "1.200"])
    assert load_prompts(name).rows["score"].tolist() == [1, 0.5]
    assert load_prompts(name, limit=1).rows["n"].tolist() == [3]


def test_an_empty_workbook_is_refused():
    with pytest.raises(AqstoreError, match="has no rows"):
        load_prompts(workbook())


@pytest.mark.parametrize(
    ("content", "name"),
    [('Template\n"It is {word}."\n', "t.csv"), ("Mine\n\ntemplate\nIt is {word}.", "t.xlsx")],
)
def test_templates_may_be_a_table(content, name):
    assert load_prompts(["good"], templates=saved(content, name)).texts == ["It is good."]


def test_templates_with_no_header_or_a_last_space_are_named(said):
    with pytest.raises(AqstoreError, match="no column named 'template'"):
        load_prompts(["good"], templates=saved('"So, {word}"\nA {word}\n'))
    load_prompts(["good"], templates=saved("A {word}\nA {word}. \n", "t.txt"))
    assert "line 2: the template ends in a space" in said()


def test_a_label_file_is_read_by_the_stores_own_columns(store_of):
    store = store_of(np.eye(2), item_id=["a", "b"])
    aqstore.label(store.path, saved("Second pass\nItem ID,mood\nb,calm \na,calm\n"))
    assert aqstore.open(store.path).rows["mood"].tolist() == ["calm", "calm"]


@pytest.mark.parametrize("cells", [("0", "1"), ("no", "yes"), ("FALSE", "TRUE")])
def test_a_label_file_may_spell_truth_another_way(store_of, cells, said):
    store = store_of(np.eye(3), word=["null", "NA", "c"], label=[True, False, True])
    aqstore.label(store.path, saved("Draft\nword,label\nnull,{}\nNA,{}\n".format(*cells)))
    labels = aqstore.open(store.path).rows["label"]
    assert (labels.tolist(), labels.dtype.kind) == ([False, True, True], "b")
    assert said().count("skipped what is above") == 1


def test_a_config_from_a_web_page_reads_like_a_typed_one():
    config = saved("a:\n\xa0\xa0-\xa0b:\xa0c\xa0d\n", "c.yaml")
    assert read_yaml(Path(config)) == {"a": [{"b": "c\xa0d"}]}
    with pytest.raises(AqstoreError, match="backslashes in single quotes"):
        read_yaml(Path(saved('a: "C:\\data"\n', "c.yaml")))


@pytest.mark.parametrize(
    ("name", "frame"),
    [("p.csv", "text\na\n{}\n"), ("p.txt", "a\nb\n{}"), ("p.jsonl", '"a"\n"b"\n"{}"')],
)
def test_the_longest_prompt_is_read_and_a_longer_refused(name, frame):
    longest = "x" * limits.CHARACTERS
    assert load_prompts(saved(frame.format(longest), name)).texts[-1] == longest
    for extra in (1, 200_000):
        with pytest.raises(AqstoreError, match=r"line 3: .* limit of 10,000,000 characters"):
            load_prompts(saved(frame.format(longest + "x" * extra), name))


def test_too_many_columns_are_refused():
    names = [f"c{n}" for n in range(limits.COLUMNS + 1)]
    for dataset in (saved(f"{','.join(names)}\n" * 2), [dict.fromkeys(names, "a")]):
        with pytest.raises(AqstoreError, match="10,001 columns, and the limit is 10,000"):
            load_prompts(dataset)
