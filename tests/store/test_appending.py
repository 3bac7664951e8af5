"""An append gives the store of all the rows, and an interrupted one the old store or the new."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from itertools import pairwise
from pathlib import Path

import made_stores as made
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from filelock import FileLock

import aqstore
from aqstore import AqstoreError, DamagedStoreError
from aqstore.store import appending, journal, pieces
from aqstore.store.appending import require_appendable, staging
from aqstore.store.files import ROWS, TOKEN_STATS
from aqstore.store.manifest import Manifest
from aqstore.store.overlap import held_rows
from aqstore.store.tables import as_table
from aqstore.store.writer import writing

FOLDER = Path("s.zarr")
ALL = made.prompts(40, label=np.arange(40) % 3 % 2)
ARCHIVE = Path(__file__).parent / "archive"


def append(rows, folder=FOLDER, templates=(), **options):
    appending.append(folder, made.extract(rows, staging(folder), **options), templates)
    return aqstore.open(folder)


def assert_holds(store, rows):
    aqstore.verify(store)
    pd.testing.assert_frame_equal(store.rows, rows.reset_index(drop=True))
    for pool in ("last", "tokens"):
        np.testing.assert_array_equal(
            store.activations(2, pool), made.values(rows["text"], pool)[1]
        )
    tokens = [token for text in rows["text"] for token, *_ in made.tokens(text)]
    assert store.tokens.rows["token"].tolist() == tokens


@pytest.mark.parametrize(
    ("ends", "segment_rows"), [([3, 5], 8), ([8, 24], 16), ([11, 40], 4), ([5, 6, 16, 37], 32)]
)
def test_appends_give_the_files_of_one_extraction(ends, segment_rows, monkeypatch):
    monkeypatch.setattr(pieces, "BUFFER_BYTES", 500)  # so that tokens wait on disk
    made.extract(ALL[: ends[0]])
    for start, stop in pairwise(ends):
        store = append(ALL[start:stop], segment_rows=segment_rows)
    assert_holds(store, ALL[: ends[-1]])
    assert [part["rows"] for part in aqstore.info(store)["appended"]] == np.diff(ends).tolist()
    ours, at_once = made.contents(store), made.contents(made.extract(ALL[: ends[-1]], "once.zarr"))
    assert ours.keys() == at_once.keys()
    assert [n for n in ours if ours[n] != at_once[n] and not n.endswith(".parquet")] == [
        "manifest.json"
    ]


def test_results_go_stale():
    results = aqstore.probe(made.extract(ALL[:20]).pooled, layers=0)
    append(ALL[20:])
    assert results.stale


@pytest.mark.parametrize("stream", [False, True])
def test_rows_that_are_there_are_known_again(stream):
    made.extract(ALL[:11], stream=stream)
    append(ALL[11:22], stream=stream)
    for rows, count in [
        (ALL[:11], 11),
        (ALL[11:30], 11),
        (ALL[:30], 22),
        (pd.concat([ALL[:11], ALL[30:]]), 11),
        (pd.concat([ALL[:3], ALL[11:22]]), 0),
        (ALL[22:], 0),
    ]:
        assert held(rows) == count


def held(rows):
    return held_rows(FOLDER, lambda skip: [pa.Table.from_pandas(rows[skip:], preserve_index=False)])


def test_the_same_prompts_with_other_labels_are_refused():
    made.extract(ALL[:4])
    with pytest.raises(AqstoreError, match="other values in the column label"):
        held(ALL[:6].assign(label=7))


@pytest.mark.parametrize("stream", [False, True])
def test_the_first_extraction_again_loses_nothing(stream):
    made.extract(ALL[:11], stream=stream)
    before, written = made.contents(append(ALL[11:30])), []
    assert made.contents(made.extract(ALL[:11], stream=stream, written=written)) == before
    for name in ("resid_last/c/0/0/0", "label/c/0"):
        (FOLDER / name).unlink()
    assert made.contents(made.extract(ALL[:11], stream=stream, written=written)) == before
    assert written == [0]
    for name in ("resid_last/c/0/0/0", "resid_last/c/0/1/0"):
        (FOLDER / name).unlink()
    damaged = made.contents(FOLDER)
    with pytest.raises(AqstoreError, match="damaged in rows that were appended"):
        made.extract(ALL[:11], stream=stream)
    assert made.contents(FOLDER) == damaged


@pytest.mark.parametrize(
    ("stored", "recipe", "columns", "named"),
    [
        ({"finished": False}, {}, ALL, "unfinished"),
        ({"recipe": None}, {}, ALL, "made from arrays"),
        ({}, {"weights": "v"}, ALL, r"model weights \(stored w, asked v\)"),
        ({}, {"chat": "c", "role": "user"}, ALL, "chat template .*; role"),
        ({"text_column": "label"}, {}, ALL, "text column"),
        ({}, {}, ["text", "tier"], r"store lacks \(tier\); columns that they lack \(label\)"),
    ],
)
def test_other_rows_are_refused_early_by_name(stored, recipe, columns, named):
    manifest = made.plan(ALL[:4]).model_copy(update={"finished": True} | stored)
    with pytest.raises(AqstoreError, match=named):
        require_appendable(FOLDER, manifest, made.plan(ALL, **recipe).recipe, columns, "text")


def test_a_column_widens_only_if_the_stored_rows_read_the_same():
    digest = made.extract(ALL[:3]).manifest.digest
    with pytest.raises(AqstoreError, match="'label' holds int64"):
        append(ALL[3:5].assign(label="yes"))
    assert aqstore.open(FOLDER).manifest.digest == digest
    assert len(aqstore.open(staging(FOLDER).replace("kept.zarr"))) == 2
    assert append(ALL[3:5].assign(label=0.5)).rows["label"].tolist() == [0, 1, 0, 0.5, 0.5]


def test_a_damaged_tail_is_not_copied():
    made.extract(ALL[:3])
    (FOLDER / "resid_last/c/1/0/0").write_bytes(b"")
    with pytest.raises(DamagedStoreError, match="resid_last/c/1/0/0"):
        append(ALL[3:5])
    made.extract(ALL[:3])
    assert_holds(append(ALL[3:5]), ALL[:5])


@pytest.mark.parametrize("frame", ["{}", "user: {} end"])
def test_a_lexicons_ids_continue_the_stores(frame):
    def crossed(words, templates):
        rows = [
            (frame.format(template.replace("{word}", word)), word, word_id, template_id)
            for word_id, word in enumerate(words)
            for template_id, template in enumerate(templates)
        ]
        return pd.DataFrame(rows, columns=["text", "word", "word_id", "template_id"])

    made.extract(crossed(["a", "good", "bad"], ["a {word} day", "so {word}", "{word} {word} day"]))
    words, templates = (
        ["fine", "bad", "poor"],
        ["oh so {word}", "{word} {word} day", "a {word} day"],
    )
    rows = append(crossed(words, templates), templates=templates).rows
    assert rows["word_id"].tolist() == np.repeat([0, 1, 2, 3, 2, 4], 3).tolist()
    assert rows["template_id"].tolist() == [0, 1, 2] * 3 + [3, 2, 0] * 3


def test_a_version_1_store_takes_an_append():
    old = aqstore.open(ARCHIVE / "v1/store.zarr")
    shutil.copytree(old.path, FOLDER)
    recipe = old.manifest.recipe.model_copy(update={"prompts": "others"})
    plan = Manifest(**dict(old.manifest) | {"finished": False, "segments": (), "recipe": recipe})
    rows, values = old.rows.assign(text="new"), np.ones((2, 18, 8), np.float32)
    with writing(staging(FOLDER), plan) as draft:
        for number, span in enumerate(map(plan.span, draft.missing)):
            tables = {ROWS: as_table(rows[span]), TOKEN_STATS: as_table(old.token_stats[span])}
            arrays = {array.name: values[:, span] for array in plan.arrays}
            made.write_segment(draft.folder, plan, number, tables, arrays)
    appending.append(FOLDER, staging(FOLDER))
    store = aqstore.open(FOLDER)
    assert (store.manifest.version, aqstore.verify(store)) == (3, len(made.contents(FOLDER)) - 1)
    pd.testing.assert_frame_equal(store.rows, pd.concat([old.rows, rows], ignore_index=True))
    expected = np.concatenate([old.activations(2, "mean"), values[0]])
    np.testing.assert_array_equal(xr.open_zarr(FOLDER)["resid_mean"].sel(resid_layer=2), expected)


def test_remembering_a_target_keeps_a_version_1_stores_digest():
    old = aqstore.open(shutil.copytree(ARCHIVE / "v1/store.zarr", FOLDER)).manifest
    with writing(FOLDER, old.model_copy(update={"targets": ("tier",)})) as draft:
        assert not draft.missing
    new = aqstore.open(FOLDER).manifest
    assert (new.targets, new.digest) == (("tier",), old.digest)


def visible(folder):
    return {name: content for name, content in made.contents(folder).items() if name[0] != "."}


def test_a_stop_at_any_step_leaves_the_old_store_or_the_new(monkeypatch):
    monkeypatch.setattr("aqstore.store.pieces.THREADS", 1)  # so that steps come one by one
    old = visible(made.extract(ALL[:5]))
    made.extract(ALL[5:10], staging(FOLDER))
    states = []

    def copying_first(change):
        def step(*arguments, **options):
            states.append(
                shutil.copytree(FOLDER, Path(f"{len(states)}.zarr"), copy_function=os.link)
            )
            return change(*arguments, **options)

        return step

    with monkeypatch.context() as patch:  # each copy is what a kill at that step would leave
        patch.setattr(os, "replace", copying_first(os.replace))
        patch.setattr(shutil, "rmtree", copying_first(shutil.rmtree))
        appending.append(FOLDER, staging(FOLDER))
    new, outcomes = made.contents(FOLDER), []
    for state in states:
        outcomes.append(len(aqstore.open(state)))
        assert visible(state) == (old if outcomes[-1] == 5 else new)
    assert outcomes == sorted(outcomes)
    assert min(outcomes.count(5), outcomes.count(10)) > 30
    for state in states[: outcomes.count(5) : 8]:
        assert made.contents(append(ALL[5:10], state)) == new


def test_a_killed_append_is_completed_by_the_next_reader_once_the_lock_is_free():
    made.extract(ALL[:5])
    made.extract(ALL[5:10], staging(FOLDER))
    script = """
import os, pathlib, signal
from aqstore.store.appending import append
def dying(source, target, replace=os.replace):
    replace(source, target)
    if str(target) == "s.zarr/resid_last/c/0/0/0":
        os.kill(os.getpid(), signal.SIGKILL)
os.replace = dying
append(pathlib.Path("s.zarr"), "s.zarr/.staging")
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    reader = threading.Thread(target=aqstore.info, args=[FOLDER])
    with FileLock(FOLDER / journal.LOCK):
        reader.start()
        reader.join(0.2)
        assert (FOLDER / journal.PENDING / "manifest.json").exists()
    reader.join()
    assert not (FOLDER / journal.PENDING).exists()
    assert_holds(aqstore.open(FOLDER), ALL[:10])
