import pandas as pd
import pytest

from aqstore import AqstoreError
from aqstore.prompts import read_table


def test_a_table_needs_no_text_and_knows_its_lines(tmp_path):
    (tmp_path / "l.csv").write_text("Label;weight\n1;0,5\n\n0;NA\n")
    table = read_table(tmp_path / "l.csv")
    assert table["label"].tolist() == [1, 0]
    assert table["weight"].fillna(-1).tolist() == [0.5, -1]
    assert (table.index.name, table.index.tolist()) == ("line", [2, 4])


def test_keys_stay_text(tmp_path):
    (tmp_path / "l.csv").write_text("My labels\nID,score,n\n7,1.50,1\nNA,2,2\n1.0,3,3\n")
    table = read_table(tmp_path / "l.csv", text_columns=["id", "score", "absent"])
    assert table.to_dict("list") == {
        "ID": ["7", "NA", "1.0"],
        "score": ["1.50", "2", "3"],
        "n": [1, 2, 3],
    }


def test_typed_keys_become_text(tmp_path):
    (tmp_path / "l.jsonl").write_text('{"id": 7, "y": true}\n{"id": "007", "y": false}\n')
    assert read_table(tmp_path / "l.jsonl", ["id"])["id"].tolist() == ["7", "007"]
    table = read_table(pd.DataFrame({"id": [7, 8], "y": [0.5, 1]}).set_index("id"), ["id"])
    assert table.to_dict("list") == {"id": ["7", "8"], "y": [0.5, 1]}
    assert (table.index.name, table.index.tolist()) == ("row", [1, 2])


def test_a_table_without_rows_is_refused(tmp_path):
    (tmp_path / "l.csv").write_text("label\n")
    with pytest.raises(AqstoreError, match="has no rows"):
        read_table(tmp_path / "l.csv")
