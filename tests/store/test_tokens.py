"""The pool `tokens`: ragged reads, labels for each token, and probes of them."""

import json
import pickle
import re

import made_stores as made
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import aqstore
from aqstore import AqstoreError, DamagedStoreError
from aqstore.probing.units import choose_units, same_units
from aqstore.store.files import TOKENS
from aqstore.store.tokens import TokenStore

ROWS = made.prompts(20, word_id=np.arange(20) // 2, label=["x", "y"] * 10)
ROWS["pos"] = [["N" if word[0] in "nw" else "D" for word in text.split()] for text in ROWS["text"]]
VALUES = made.values(ROWS["text"], "tokens")
LINES = pd.DataFrame(
    [
        (row, at, *t)
        for row, text in enumerate(ROWS["text"])
        for at, t in enumerate(made.tokens(text))
    ],
    columns=["row", "position", "token", "start", "end"],
)


@pytest.fixture
def store():
    return made.extract(ROWS)


def labels(store, name):
    cells = store.tokens.rows[name].astype(object)
    return cells.where(cells.notna(), None).tolist()


@given(st.lists(st.booleans(), min_size=20, max_size=20))
def test_any_selection_gives_its_tokens_end_to_end(store, mask):
    chosen, kept = store.filter(mask), np.array(mask)[LINES["row"]]
    np.testing.assert_array_equal(chosen.activations(2, pool="tokens"), VALUES[1, kept])
    np.testing.assert_array_equal(chosen.tokens.activations(2), VALUES[1, kept])
    assert chosen.tokens.rows.index.tolist() == np.flatnonzero(kept).tolist()


def test_tokens_are_rows_with_their_prompts_columns(store):
    tokens = store.tokens
    assert tokens.rows[list(LINES)].to_dict("list") == LINES.to_dict("list")
    assert tokens.rows["label"].tolist() == ROWS["label"][LINES["row"]].tolist()
    assert tuple(tokens.rows) == tokens.manifest.columns
    chosen = tokens.select(position=1, label="y")
    (tile,) = pickle.loads(pickle.dumps(chosen.tiles(tokens.arrays()[0], 0, 100)))
    np.testing.assert_array_equal(tile.read(), VALUES[0, LINES["position"] == 1][1::2])
    assert chosen.token_stats["token_count"].tolist() == [4, 8] * 5
    assert len(chosen.whole) == aqstore.info(store)["tokens"] == len(LINES)


def test_a_prompts_column_keeps_its_name():
    rows = made.extract(made.prompts(1, position=["left"])).tokens.rows
    assert (rows["position"].tolist(), rows["position_"].tolist()) == (["left"] * 3, [0, 1, 2])


@pytest.mark.parametrize("pools", [["tokens"], ["last", "tokens"]])
def test_plain_readers_see_each_segment(pools):
    path = made.extract(ROWS, pools=pools).path
    assert xr.open_zarr(path).coords["word_id"].values.tolist() == ROWS["word_id"].tolist()
    plain = xr.concat([xr.open_zarr(path, group=f"ragged/{n}") for n in range(3)], "token")
    np.testing.assert_array_equal(plain["resid_tokens"].sel(resid_layer=2), VALUES[1])
    for name, column in {"token_row": "row", "start": "start", "end": "end"}.items():
        np.testing.assert_array_equal(plain.coords[name], LINES[column])
    last = zarr.open_group(path, mode="r")["ragged/2"]
    np.testing.assert_array_equal(last["resid_tokens"][:], VALUES[:, LINES["row"] >= 16])
    np.testing.assert_array_equal(last["token_id"][:], LINES["token"][LINES["row"] >= 16].map(len))


def test_damage_is_met_only_in_its_chunk_and_is_repaired(store):
    name, before = "ragged/1/resid_tokens/c/0/0/0", made.contents(store)
    (store.path / name).write_bytes(b"?" + before[name][1:])
    (store.path / "ragged/2/token_id/c/0").unlink()
    unharmed = store.select(word_id=5).activations(0, pool="tokens")
    np.testing.assert_array_equal(unharmed, VALUES[0, LINES["row"] // 2 == 5])
    with pytest.raises(DamagedStoreError, match=name):
        store.select(word_id=4).activations(0, pool="tokens").compute()
    with pytest.raises(DamagedStoreError, match=f"(?s){name}.*token_id/c/0"):
        aqstore.verify(store)
    made.extract(ROWS, written=(written := []))
    assert (written, made.contents(store)) == ([1], before)


TEXTS = ["go  Paris now ok", "it", "unlabelled"]  # <s>|go|  Par|is| now| ok|</s>, <s>|it|</s>
SPANS = [[{"start": 4, "end": 9, "label": "city"}, {"start": 14, "end": 16, "label": "ok"}], []]
_ = None
ALIGNED = {  # the first two rows' lists, and their tokens' labels
    "each": ([list(range(7)), [7, _, 9]], [0, 1, 2, 3, 4, 5, 6, 7, _, 9]),
    "content": ([[0.5, 1, 2, 3, 4], [5]], [_, 0.5, 1, 2, 3, 4, _, _, 5, _]),
    "words": ([["V", "N", "A", "I"], ["P"]], [_, "V", "N", "N", "A", "I", _, _, "P", _]),
    "spans": (SPANS, [_, _, "city", "city", _, "ok", _, _, _, _]),
    "nested": (
        [[*SPANS[0], {"start": 7, "end": 13, "label": "odd"}], []],
        [_, _, "city", _, "odd", "ok", _, _, _, _],
    ),
}


@pytest.mark.parametrize("written", [list, json.dumps, repr])
def test_lists_are_aligned_by_what_fits(written):
    columns = {name: [*map(written, cells), None] for name, (cells, _) in ALIGNED.items()}
    store = made.extract(pd.DataFrame({"text": TEXTS, **columns, "mask": "[MASK]"}))
    for name, (_, expected) in ALIGNED.items():
        assert labels(store, name) == expected + [None] * 6, name
    assert set(labels(store, "mask")) == {"[MASK]"}


@pytest.mark.parametrize(("side", "lost"), [("right", 5), ("left", 1)])
def test_truncated_rows_keep_their_tokens_labels(side, lost):
    columns = {name: cells for name, (cells, _) in ALIGNED.items()}
    columns["as_stored"] = [list(range(6)), [7, 8, 9]]
    store = made.extract(pd.DataFrame({"text": TEXTS[:2], **columns}), truncate=side)
    for name, (_, whole) in ALIGNED.items():
        expected = whole[:lost] + whole[lost + 1 :]
        expected[5 if side == "right" else 0] = None  # the special token at the cut
        assert labels(store, name) == expected, name
    with pytest.raises(AqstoreError, match=r"row 1 .* 6 values for 7 tokens, .* before truncation"):
        store.tokens.select(as_stored=1)


@pytest.mark.parametrize(
    ("cells", "fault"),
    [
        (
            [[1] * 4, [1], [1] * 2],
            "row 3 .* 2 values for 6 tokens, 4 tokens that are not special, 1 w",
        ),
        ([[1] * 7, [1] * 3, [1]], "row 3 .* 1 values for 6 tokens"),
        (["[1]", "[2]", "[3"], r"row 3 .* '\[3' is not a list"),
        ([[], *SPANS], "row 2 .* not a span within its 2 characters"),
        ([[{"role": "user"}]] * 3, "row 1 .* not a span"),
    ],
)
def test_a_column_that_fits_nothing_is_refused_when_it_is_used(cells, fault):
    tokens = made.extract(pd.DataFrame({"text": TEXTS, "odd": cells})).tokens
    assert len(tokens.select(position=0).rows) == 3
    with pytest.raises(AqstoreError, match=f"'odd' cannot label tokens: in {fault}"):
        aqstore.probe(tokens, target="odd")


def test_without_offsets_only_tokens_can_be_counted(monkeypatch):
    tables = made.tables

    def without_offsets(*given):
        kept = (found := tables(*given))[TOKENS].drop_columns(["start", "end"])
        blank = pa.nulls(len(kept), pa.int32())
        return found | {TOKENS: kept.append_column("start", blank).append_column("end", blank)}

    monkeypatch.setattr(made, "tables", without_offsets)
    columns = {name: cells for name, (cells, _) in ALIGNED.items()}
    store = made.extract(pd.DataFrame({"text": TEXTS[:2], **columns}))
    assert labels(store, "content") == ALIGNED["content"][1]
    for name in ("words", "spans"):
        with pytest.raises(AqstoreError, match="need offsets"):
            store.tokens.select({name: "x"})


@pytest.mark.parametrize("target", ["pos", "start"])
def test_a_probe_of_tokens_equals_scikit_learns(target):
    rows = pd.concat([ROWS, ROWS[:3]], ignore_index=True).drop(columns="word_id")
    tokens = made.extract(rows).tokens
    options = {"task": "regress", "alphas": 3} if target == "start" else {}
    results = aqstore.probe(tokens, target=target, layers=2, **options)
    found = results.predictions(2)
    lines = [(text, *token) for text in rows["text"] for token in made.tokens(text)]
    lines = pd.DataFrame(lines, columns=["text", "token", "start", "end"])
    words = [text[:end].split()[-1:] for text, end in zip(lines["text"], lines["end"], strict=True)]
    lines["pos"] = [("N" if word[0][0] in "nw" else "D") if word else None for word in words]
    lines = lines.dropna(subset=target)
    assert found["row"].tolist() == lines.index.tolist()
    assert (found.groupby(lines["text"].to_numpy())["fold"].nunique() == 1).all()

    model, method = (
        (Ridge(3), "predict") if options else (LogisticRegression(tol=1e-9), "predict_proba")
    )
    expected = cross_val_predict(
        make_pipeline(StandardScaler(), model),
        made.values(rows["text"], "tokens")[1, lines.index].astype(float),
        lines[target],
        cv=PredefinedSplit(found["fold"]),
        method=method,
    )
    ours = found["prediction"] if options else found[["p(D)", "p(N)"]]
    np.testing.assert_allclose(ours, expected, atol=2e-3)
    assert not results.stale


def test_tokens_are_filtered_and_tested_as_prompts_are(store):
    other = made.extract(made.prompts(24, 18, label=["x", "y"] * 3), "other.zarr")
    tests = ["word_id=0,1", same_units(store.tokens, other)]
    results = aqstore.probe(
        store.tokens, target="label", where="special=false", test=tests, layers=0
    )
    counts = results.folds().groupby("test", dropna=False).size()
    assert counts.tolist() == [13, 13, 52]  # of other.zarr, only the four texts that are new


@pytest.mark.parametrize(
    ("stored", "pool", "targets", "pools"),
    [
        ("last,tokens", None, ["label"], ["last"]),
        ("last,tokens", "tokens", ["label"], ["tokens"]),
        ("last,tokens", None, "label,pos", ["tokens"]),
        ("last,tokens", None, "position", ["tokens"]),
        ("tokens", None, None, ["tokens"]),
        ("last", None, ["label"], ["last"]),
    ],
)
def test_the_pool_and_targets_choose_prompts_or_tokens(stored, pool, targets, pools):
    chosen = choose_units(made.extract(ROWS[:4], pools=stored.split(",")), pool, targets)
    assert [array.pool for array in chosen.arrays()] == pools
    assert isinstance(chosen, TokenStore) == (pools == ["tokens"])


def test_prompts_and_tokens_do_not_mix(store):
    for pool, message in {"last,tokens": "cannot probe both", "last": "Give --pool tokens"}.items():
        with pytest.raises(AqstoreError, match=re.escape(message)):
            choose_units(store, pool, "pos")
    with pytest.raises(AqstoreError, match="cannot be tested on tokens"):
        same_units(store, store.tokens)
    with pytest.raises(AqstoreError, match="no pool 'tokens'"):
        same_units(store.tokens, made.extract(ROWS[:4], "pooled.zarr", pools=["last"]))
