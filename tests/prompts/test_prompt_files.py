import json
import subprocess
import sys

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from aqstore.errors import AqstoreError
from aqstore.prompts import load_prompts

TABLE = pd.DataFrame(
    {
        "text": [" Café, it’s fine ", 'She said "no";\nhe left', "null", "007"],
        "score": [0.5, 0.25, 0.125, -2.0],
        "label": [True, False, True, False],
        "Kind": ["NA", "None", "a", "b"],
    }
)
CSV = TABLE.to_csv(index=False, lineterminator="\n")


@pytest.fixture
def load(tmp_path):
    def load(content, name="p.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_prompts(path, **options)

    return load


def values(prompts, name):
    return pa.array(prompts.rows[name]).to_pylist()


SAVED = {
    "plain.csv": CSV,
    "bom.csv": CSV.encode("utf-8-sig"),
    "utf16.csv": CSV.encode("utf-16"),
    "windows.csv": TABLE.to_csv(index=False, lineterminator="\r\n").encode("cp1252"),
    "semicolons.csv": TABLE.to_csv(index=False, sep=";", decimal=","),
    "hinted.csv": "sep=;\n" + TABLE.to_csv(index=False, sep=";"),
    "tabs.csv": TABLE.to_csv(index=False, sep="\t"),
    "tabs.tsv": TABLE.to_csv(index=False, sep="\t", decimal=","),
    "title.csv": "My prompts, second draft\n\n" + CSV,
    "empty-rows.csv": "\n" + CSV.replace("\nnull", "\n\n,,,\nnull") + ",,,\n",
    "headers.CSV": CSV.replace("text,score,label", "Text, SCORE ,label ").replace("True", "TRUE"),
    "records.json": TABLE.to_json(orient="records", indent=2),
    "columns.json": json.dumps(TABLE.to_dict("list")),
    "pandas.json": TABLE.to_json(),
    "wrapped.json": json.dumps({"version": 1, "data": TABLE.to_dict("records")}),
    "quoted-scores.json": TABLE.astype({"score": str}).to_json(orient="records"),
    "lines.json": TABLE.to_json(orient="records", lines=True),
    "lines.jsonl": TABLE.to_json(orient="records", lines=True),
    "array.jsonl": TABLE.to_json(orient="records"),
    "table.parquet": TABLE.to_parquet(),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_rows(load, name):
    prompts = load(SAVED[name], name)
    pd.testing.assert_frame_equal(prompts.rows, TABLE)
    assert (prompts.name, prompts.text_column) == (name.split(".")[0], "text")


def test_workbook_with_a_cover_sheet_a_title_and_a_margin(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Data")
    for row in [["My prompts"], [], list(TABLE), *TABLE.to_numpy().tolist()]:
        sheet.append([None, *row])
    book.save(tmp_path / "p.xlsx")
    pd.testing.assert_frame_equal(load_prompts(tmp_path / "p.xlsx").rows, TABLE)


def test_plain_text_is_cut_only_at_line_ends(load):
    prompts = load(' a, "b" \r\n\r\nc\u2028d\nnull', "p.txt")
    assert prompts.texts == [' a, "b" ', "c\u2028d", "null"]


@pytest.mark.parametrize(
    "text", ["é", "Ã©", "¯\\_(ツ)_/¯ ░▒▓ ¿¡§", "😀", "很好", "x" * 200_000], ids=len
)
def test_utf8_is_read_exactly(load, text):
    assert load(f"text\n{text}\n").texts == [text]


@pytest.mark.parametrize("header", ["text", "the first draft", '"a, b"', "it's"])
def test_one_column_is_not_split(load, header):
    assert load(f"{header}\nIt is; so|so\nIt was; no|go\n").texts == [
        "It is; so|so",
        "It was; no|go",
    ]


@pytest.mark.parametrize(
    ("cells", "expected", "dtype"),
    [
        (["1", "NA", "", "-3"], [1, None, None, -3], "Int64"),
        (["9007199254740993", ""], [9007199254740993, None], "Int64"),
        (["1", " 2.5", "N/A", "1E3"], [1.0, 2.5, None, 1000.0], "float64"),
        (["TRUE", "false", "null"], [True, False, None], "boolean"),
        (["Yes", "yes", "0", "TRUE"], [True, True, False, True], "bool"),
        (["yes", "no"], ["yes", "no"], None),
        (["007", "8"], ["007", "8"], None),
        (["1" * 25, "2"], ["1" * 25, "2"], None),
        (["8,20", "27"], ["8,20", "27"], None),
        (["null", "", "NA", "x"], ["null", None, "NA", "x"], None),
        (["1"] * 20_000 + ["x"], ["1"] * 20_000 + ["x"], None),
    ],
)
def test_a_type_is_decided_over_the_whole_column(load, cells, expected, dtype):
    prompts = load("text\tx\n" + "".join(f"a\t{cell}\n" for cell in cells))
    assert values(prompts, "x") == expected
    assert dtype is None or prompts.rows["x"].dtype == dtype


def test_prompts_and_words_stay_text(load):
    prompts = load("Input,word\n1,true\n2,false\n", text_column="input")
    assert (prompts.texts, values(prompts, "word")) == (["1", "2"], ["true", "false"])


def test_a_comma_in_a_semicolon_file_is_decimal(load):
    assert values(load("text;score\na;1,125\n"), "score") == [1.125]


def test_a_saved_index_is_kept(load):
    assert load(",text\n5,a\n").rows.to_dict("list") == {"index": [5], "text": ["a"]}


def test_json_keeps_nesting_and_digits_and_makes_mixed_columns_text(load):
    records = [
        {"text": "a", "id": 2**60 + 1, "huge": 2**70, "tags": ["x"], "mixed": 1},
        {"text": "b", "huge": 1, "tags": [], "mixed": {"k": 1}},
    ]
    assert pa.table(load(json.dumps(records), "p.json").rows).to_pydict() == {
        "text": ["a", "b"],
        "id": [2**60 + 1, None],
        "huge": [str(2**70), "1"],
        "tags": [["x"], []],
        "mixed": ["1", '{"k": 1}'],
    }


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.csv", "", "is empty"),
        ("p.csv", "\n\n", "no rows"),
        ("p.csv", "text,label\n", "no rows"),
        ("p.csv", 'Title\ntext,label\n"a\nb",1\n\n ,0\n', "line 6: 'text' is empty"),
        ("p.csv", "text,label\na,1\nb, c,0\n", "line 3: more fields"),
        ("p.csv", "text\na\nb, c\n", "line 3: more fields"),
        ("p.csv", 'text,label\na,1\n"b,0\nc,1\n', "line 3: unbalanced quotes"),
        ("p.csv", "text,Label,label\na,1,2\n", "more than one column is named 'label'"),
        ("p.csv", "text,score\na,0.5\nb,#DIV/0!\n", "line 3: the score is not"),
        ("p.tsv", "text\tscore\na\t5\nb\t1,234\n", "line 3: the score is not"),
        ("p.csv", "left,right,n\na,b,1\n", r"--text-column \(candidates: 'left', 'right'\)"),
        ("p.csv", "text\na".encode("utf-16-le"), "Save it as UTF-8"),
        ("p.jsonl", '{"text": "a"}\n\n{"text": null}\n', "line 3: 'text' is empty"),
        ("p.jsonl", '{"text": "a"}\n{"text": b}\n', "line 2: invalid JSON"),
        ("p.jsonl", '{"text": "\\ud83d"}\n', "broken Unicode"),
        ("p.jsonl", '{"text": ["a"], "note": "b"}\n', "no column of text named 'text'"),
        ("p.json", "[]", "no rows"),
        ("p.json", "{}", "no rows"),
        ("p.parquet", "text\na\n", "cannot be read as .parquet"),
        ("p.xlsx", "text\na\n", "cannot be read as .xlsx"),
        ("p.docx", "text\na\n", "unknown kind of file"),
    ],
)
def test_bad_files_get_a_clear_error(load, name, content, message):
    with pytest.raises(AqstoreError, match=message):
        load(content, name)


def test_reading_a_file_imports_no_heavy_library():
    code = "import sys, aqstore.prompts as p; p.load_prompts(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "transformers", "datasets", "openpyxl"} & set(modules)


@pytest.mark.parametrize(
    ("name", "content", "column", "texts"),
    [
        ("a.csv", 'line,act\nHi,greeting\n"So, is it?",question\n', "line", ["Hi", "So, is it?"]),
        ("a.csv", "line,act\nHi,greeting\nSo; is it?,question\n", "line", ["Hi", "So; is it?"]),
        ("a.csv", "item\napple\nword\nplum\n", None, ["apple", "word", "plum"]),
        ("a.tsv", 'text\tlabel\n"Great\t1\nthe end"\t0\n', None, ['"Great', 'the end"']),
        ("a.tsv", 'text\tlabel\n"two\nlines"\t1\n"a ""b"""\t0\n', None, ["two\nlines", 'a "b"']),
    ],
)
def test_no_row_is_lost_to_a_header_or_a_quote(tmp_path, name, content, column, texts):
    (tmp_path / name).write_text(content)
    assert load_prompts(tmp_path / name, text_column=column).texts == texts
