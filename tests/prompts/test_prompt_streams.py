import io
import json
import tracemalloc

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aqstore.errors import AqstoreError
from aqstore.prompts import load_prompts, pieces, stream_prompts, text


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_ROWS", 2)
    monkeypatch.setattr(text, "BLOCK_BYTES", 8)


def write(name, content):
    with fsspec.open(name, "wb", compression="infer", expand=False) as file:
        file.write(content if isinstance(content, bytes) else content.encode())
    return name


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def read(dataset, rows=3, **options):
    """The columns, checked to be the same streamed in pieces as loaded in one."""
    cuts = list(stream_prompts(dataset, **options).cut(rows))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pieces, "PIECE_ROWS", 1000)
        patch.setattr(text, "BLOCK_BYTES", 2**16)
        whole = load_prompts(dataset, **options)
    assert [cut.first_row for cut in cuts] == list(range(0, len(whole.rows), rows))
    for cut in cuts:
        same = whole.rows.iloc[cut.first_row : cut.first_row + rows].reset_index(drop=True)
        pd.testing.assert_frame_equal(cut.rows, same, check_exact=True)
        assert (cut.name, cut.text_column) == (whole.name, whole.text_column)
    return pa.table(whole.rows).to_pydict()


COLUMNS = {
    "text": ["null", "NA", "007", 'Café "é";\nné', "1.50"],
    "code": ["1", "2", "3", "4", "007"],
    "n": [1, 2, 3, 2**60 + 1, None],
    "score": [1.0, 0.0, 1.0, 0.0, 0.5],
}
TABLE = pd.DataFrame(COLUMNS | {"n": pd.array(COLUMNS["n"], "Int64")})
JSONL = TABLE.to_json(orient="records", lines=True, force_ascii=False)
SAVED = {
    "plain.csv": TABLE.to_csv(index=False),
    "bom.csv": TABLE.to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig"),
    "mac.csv": TABLE.to_csv(index=False, lineterminator="\r"),
    "windows.csv": TABLE.to_csv(index=False).encode("cp1252"),
    "title.csv": "Draft\n\n" + TABLE.to_csv(index=False, sep=";", decimal=","),
    "utf16.tsv": TABLE.to_csv(index=False, sep="\t").encode("utf-16"),
    "table.csv.gz": TABLE.to_csv(index=False),
    "table.parquet": TABLE.to_parquet(row_group_size=3),
    "array.json": TABLE.to_json(orient="records", indent=1),
    "indented.jsonl": "\n".join(json.dumps(json.loads(x), indent=1) for x in io.StringIO(JSONL)),
    **{f"lines.jsonl{suffix}": JSONL for suffix in ["", ".gz", ".zst", ".bz2", ".xz"]},
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_streams_the_same_rows(name):
    assert read(write(name, SAVED[name])) == COLUMNS
    assert stream_prompts(name).name == name.split(".")[0]


CELLS = ["", "NA", "0", "1", "+2", "007", "1.50", "1e3", "true", "False", "yes", "no", "9" * 20]
VALUES = [None, 1, 2**60 + 1, 2**70, 1.5, True, "a", "1", [], [1], ["a"], {"k": 1}]


def columns_of(choices):
    few = st.lists(st.sampled_from(choices), min_size=1, max_size=3)
    column = few.flatmap(lambda few: st.lists(st.sampled_from(few), min_size=5, max_size=5))
    return st.lists(column, min_size=4, max_size=4)


@given(columns_of(CELLS), columns_of(VALUES), st.integers(1, 6))
def test_types_do_not_depend_on_where_pieces_are_cut(cells, values, rows):
    grid, records = (
        pd.DataFrame(dict(zip("abcd", columns, strict=True)), dtype=object).assign(text="t")
        for columns in (cells, values)
    )
    assert read(write("p.csv", grid.to_csv(index=False)), rows)["text"] == ["t"] * 5
    assert read(write("p.jsonl", lines(*records.to_dict("records"))), rows)["text"] == ["t"] * 5


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.50", "2", "x"], ["1.50", "2", "x"]),
        (["true", "true", "maybe"], ["true", "true", "maybe"]),
        (["yes", "no", "TRUE"], [True, False, True]),
        (["", "NA", "3"], [None, None, 3]),
    ],
)
def test_the_last_cell_has_a_say_in_the_type(cells, expected):
    write("p.csv", "text,x\n" + "".join(f"a,{cell}\n" for cell in cells))
    assert read("p.csv", 1)["x"] == expected


def test_a_late_stray_quote_shows_that_a_tsv_file_has_no_quoting():
    write("p.tsv", 'text\tn\n"a"\t1\n' + "b\t2\n" * 30 + '"c\t3\n')
    assert read("p.tsv", 40)["text"][::31] == ['"a"', '"c']
    assert read("p.tsv", limit=1)["text"] == ['"a"']


def test_parquet_keeps_its_index_its_categories_and_its_lists():
    columns = {"id": [5, 6, 7], "text": ["a", "b", "c"], "tags": [[1, None], [], [2**60 + 1]]}
    frame = pd.DataFrame(columns).astype({"text": "category"})
    frame.drop(columns="id").set_axis(pd.RangeIndex(5, 8, name="id")).to_parquet("p.parquet")
    assert read("p.parquet") == columns


def test_a_glob_is_read_in_natural_order_with_the_union_of_its_columns(tmp_path):
    (tmp_path / "set[1]/more").mkdir(parents=True)
    (tmp_path / "set[1]/part-10.jsonl").write_text(lines({"text": "c", "n": 2**60 + 1}))
    (tmp_path / "set[1]/part-2.csv").write_text("Text,x\nb,1.50\n")
    (tmp_path / "set[1]/part-3.jsonl").write_text("")
    (tmp_path / "set[1]/more/part-1.jsonl").write_text(lines({"text": "a", "x": "high"}))
    assert read("set[1]/**/part-*", 2) == {
        "text": ["a", "b", "c"],
        "x": ["high", "1.50", None],
        "n": [None, None, 2**60 + 1],
    }
    assert stream_prompts(tmp_path / "set[1]/*.jsonl").name == "set[1]"


def test_a_name_with_brackets_is_that_file(tmp_path):
    (tmp_path / "p[1].txt").write_text("mine")
    (tmp_path / "p1.txt").write_text("other")
    assert read("p[1].txt") == {"text": ["mine"]}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("0.csv", 'text\na\n\nb\nc\nd,"'),
        ("0.jsonl", '"a"\n\n"b"\n"c"\n{'),
        ("0.txt", "a\n\nb\nc\nd"),
    ],
)
def test_nothing_is_read_beyond_the_limit(name, content):
    write(name, content)
    write("1.parquet", "damaged")
    assert read("[01].*", 2, limit=3) == {"text": ["a", "b", "c"]}
    assert stream_prompts("[01].*", limit=2).expected_rows == 2
    assert stream_prompts("[01].*").head(2).texts == ["a", "b"]


def test_the_limit_counts_prompts_and_not_words():
    assert load_prompts(["x", "y"], templates=["{word}", "{word}!"], limit=3).texts == [
        "x",
        "x!",
        "y",
    ]
    assert read("quality-en", 8, limit=12)["word_id"] == [0] * 10 + [1] * 2


def test_a_stream_starts_again_and_remarks_once(said):
    stream = stream_prompts(write("p.csv", "Draft\n\ntext\né\nb\nc\n".encode("cp1252")))
    assert [cut.texts for cut in stream.cut(2)] == [["é", "b"], ["c"]]
    assert [cut.texts for cut in stream.cut(3)] == [["é", "b", "c"]]
    assert (said().count("not UTF-8"), said().count("header in line 3")) == (1, 1)


def test_a_span_error_names_the_row_of_the_stream():
    frame = pd.DataFrame({"text": ["a b"] * 3, "word": ["a", "b", "c"]})
    first, second = stream_prompts(frame).cut(2)
    assert first.has_spans
    assert first.spans() == [((0, 1),), ((2, 3),)]
    with pytest.raises(AqstoreError, match="row 3 "):
        second.spans()


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.txt", "a", {"limit": 0}, "--limit is 0"),
        ("b.txt", "a", {}, r"No file matches a\.\*"),
        ("a.txt", "\n", {}, "no rows"),
        ("a.jsonl", '"a"\n' * 6 + '""\n', {}, "a.jsonl, line 7: 'text' is empty"),
        ("a.jsonl", '"a"\n' * 6 + '{"x": "b"}\n', {}, "a.jsonl, line 7: 'text' is empty"),
        ("a.jsonl", '"a"\n' * 6 + '{"text":\n', {}, "a.jsonl, line 7: invalid JSON"),
        ("a.jsonl", '"a"\n{"text": "b"\n{"text": "c"}\n', {}, "a.jsonl, line 2: invalid JSON"),
        ("a.csv", "text,score\na,x\nb,\nc,1\n", {}, "a.csv, line 2: the score"),
        ("a.txt", "é\n".encode() * 9 + b"\xe9\n", {}, "Save it as UTF-8"),
    ],
)
def test_errors_name_the_file_and_line(name, content, options, message):
    write(name, content)
    with pytest.raises(AqstoreError, match=message):
        list(stream_prompts("a.*", **options).cut(2))
    with pytest.raises(AqstoreError, match=message):
        load_prompts("a.*", **options)


@pytest.mark.parametrize("suffix", [".gz", ".zst", ".bz2", ".xz"])
@pytest.mark.parametrize("kept", [slice(-9), slice(9, None)])
def test_a_damaged_archive_is_refused(tmp_path, suffix, kept):
    path = tmp_path / write(f"p.jsonl{suffix}", JSONL)
    path.write_bytes(path.read_bytes()[kept])
    with pytest.raises(AqstoreError, match=r"cannot be read as \.jsonl"):
        load_prompts(path)


def corpus(name, rows):
    noise = np.random.default_rng(0).bytes
    frame = pd.DataFrame({"text": [noise(500).hex() for _ in range(rows)], "n": range(rows)})
    if name.endswith(".parquet"):
        pq.write_table(pa.table(frame), name, use_dictionary=False, write_batch_size=64)
    elif ".csv" in name:
        frame.to_csv(name, index=False)
    else:
        frame.to_json(name, orient="records", lines=True)
    return name


@pytest.mark.parametrize("suffix", [".jsonl", ".csv.gz", ".parquet"])
def test_rows_are_estimated(monkeypatch, suffix):
    monkeypatch.setattr(pieces, "PIECE_ROWS", 200)
    for shard, rows in enumerate([400, 800]):
        corpus(f"{shard}{suffix}", rows)
    assert stream_prompts(f"*{suffix}").expected_rows == pytest.approx(1200, rel=0.3)
    assert stream_prompts(f"*{suffix}", limit=900).expected_rows == 900


@pytest.mark.parametrize("name", ["p.jsonl", "p.csv", "p.parquet"])
def test_memory_is_flat_in_the_rows_of_one_file(monkeypatch, name):
    monkeypatch.setattr(pieces, "PIECE_ROWS", 500)
    monkeypatch.setattr(text, "BLOCK_BYTES", 2**16)

    def peak(rows):
        cuts = stream_prompts(corpus(name, rows)).cut(300)
        before = pa.total_allocated_bytes()
        tracemalloc.start()
        arrow = max(pa.total_allocated_bytes() for _ in cuts) - before
        python = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return arrow + python

    assert peak(15_000) < 1.5 * peak(1500)
