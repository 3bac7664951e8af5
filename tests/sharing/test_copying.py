"""Whole stores, there and back, by every kind of destination."""

import getpass
import json
import shutil
import zipfile
from pathlib import Path

import made_stores as made
import numpy as np
import pandas as pd
import pytest
import servers
import tiny_models as tiny
import xarray as xr
from click.testing import CliRunner

import aqstore
from aqstore import AqstoreError, DamagedStoreError
from aqstore.cli import main
from aqstore.store.appending import append, staging

ARCHIVE = Path(__file__).parents[1] / "store/archive"
everywhere = pytest.mark.parametrize("target", ["folder", "zip", "s3", "hub"], indirect=True)
but_zip = pytest.mark.parametrize("target", ["folder", "s3", "hub"], indirect=True)


@everywhere
def test_a_store_comes_back_byte_for_byte_and_opens_in_place(store, values, target):
    aqstore.push(store.path, target.address)
    assert target.files() == made.contents(store)
    assert made.contents(aqstore.pull(target.address, "back.zarr")) == made.contents(store)
    np.testing.assert_array_equal(xr.open_zarr("back.zarr")["resid_last"], values)

    there = aqstore.open(target.address)
    np.testing.assert_array_equal(there.select(word_id=5).activations(2), values[2, 15:18])
    assert aqstore.info(target.address) == aqstore.info(store)
    assert aqstore.verify(target.address) == aqstore.verify(store)


@pytest.mark.parametrize("ranges", [True, False])
def test_pulling_from_http_takes_one_request_a_file(store, http, ranges):
    http.ranges = ranges
    copy = aqstore.pull(f"{http.url}/s.zarr/")
    assert copy.path == Path("stores/s.zarr").absolute()
    assert made.contents(copy) == made.contents(store)
    assert len(http.requests) == len(made.contents(store))
    assert not Path("cache").exists()


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_an_older_store_is_copied_as_it_is(version):
    old = ARCHIVE / version
    aqstore.push(old / "store.zarr", "old.zip", results=old / "results")
    copy = aqstore.pull("old.zip", "old.zarr")
    assert copy.manifest.digest == aqstore.info(old / "store.zarr")["digest"]
    assert not aqstore.open_results("old.zarr/_results/results").stale
    part = aqstore.pull("old.zip", "part.zarr", layers=2, pool="last", site="resid")
    np.testing.assert_array_equal(part.activations(2), copy.activations(2, "last", "resid"))


@everywhere
def test_another_store_is_replaced_only_when_asked(store, target):
    other = made.extract(made.prompts(20, note="x"))
    aqstore.push(other, target.address)
    aqstore.push(other, target.address)
    with pytest.raises(AqstoreError, match="--overwrite"):
        aqstore.push(store, target.address)
    assert target.files() == made.contents(other)
    aqstore.push(store, target.address, overwrite=True)
    assert target.files() == made.contents(store)


@but_zip
@pytest.mark.parametrize("name", ["thesis.tex", "manifest.json"])
def test_what_is_not_a_store_is_never_replaced(store, target, name):
    target.put(name, b'{"mine": 1}')
    with pytest.raises(AqstoreError, match="is not a store"):
        aqstore.push(store, target.address, overwrite=True)
    assert target.files() == {name: b'{"mine": 1}'}


@but_zip
def test_notes_beside_a_store_outlive_it(store, target):
    aqstore.push(made.extract(made.prompts(20, notes="a column of that name")), target.address)
    target.put("notes/today.txt", b"mine")
    aqstore.push(store, target.address, overwrite=True)
    assert target.files() == made.contents(store) | {"notes/today.txt": b"mine"}


@but_zip
def test_copying_again_mends_a_copy(store, target):
    shard = "resid_last/c/1/1/0"
    aqstore.push(store, target.address)
    target.put(shard, b"short")
    aqstore.push(store, target.address)
    assert target.files() == made.contents(store)
    target.put(shard, made.contents(store)[shard][::-1])
    with pytest.raises(DamagedStoreError, match=shard):
        aqstore.verify(target.address)
    aqstore.push(store, target.address, overwrite=True)
    assert target.files() == made.contents(store)


@everywhere
def test_a_damaged_store_is_not_passed_on(store, target):
    shard = store.path / "resid_last/c/2/3/0"
    shard.write_bytes(b"x" + shard.read_bytes()[1:])
    with pytest.raises(DamagedStoreError, match="resid_last/c/2/3/0"):
        aqstore.push(store, target.address)
    with pytest.raises(AqstoreError, match=r"not a store|unfinished"):
        aqstore.open(target.address)


def test_a_second_push_sends_only_what_changed(hub, said):
    store = made.extract(made.prompts(30), pools=["last"])
    aqstore.push(store, "hf://datasets/lab/s")
    before = made.contents(store)
    append(store.path, made.extract(made.prompts(35, 30), staging(store.path), pools=["last"]))
    changed = [name for name, now in made.contents(store).items() if before.get(name) != now]
    aqstore.push(store.path, "hf://datasets/lab/s", overwrite=True)
    assert f"in {len(changed) - 1} files" in said().splitlines()[-2]
    assert "resid_last/c/0/0/0" not in changed
    assert len(aqstore.open("hf://datasets/lab/s").rows) == 35


@everywhere
def test_results_travel_with_their_store(store, target):
    first = aqstore.probe(store, target="score", out="runs/my first run")
    second = aqstore.probe(store, target="tier", layers=1, out="runs/second")
    Path("runs/second/notes.json").write_text("private")
    aqstore.push(store, target.address, results=first.path)
    aqstore.push(store, target.address, results=[second])
    aqstore.push(store, target.address)
    assert aqstore.info(target.address)["results"] == ["my-first-run", "second"]
    assert not any("notes" in name for name in target.files())

    copy = aqstore.pull(target.address, "colleague/s.zarr")
    sent = aqstore.open_results("colleague/s.zarr/_results/my-first-run")
    assert (sent.records, sent.store_path, sent.stale) == (first.records, copy.path, False)
    pd.testing.assert_frame_equal(sent.predictions(1), first.predictions(1))
    in_place = aqstore.open_results(f"{target.address}/_results/second")
    assert (in_place.records, in_place.stale) == (second.records, False)
    np.testing.assert_array_equal(in_place.probe(1)["coef"], second.probe(1)["coef"])
    again = aqstore.probe(copy, target="score")
    pd.testing.assert_frame_equal(again.folds(), sent.folds())
    assert again.records == sent.records


def test_results_that_do_not_belong_are_refused(store, store_of, values):
    other = aqstore.probe(store_of(values, score=values[0, :, 0]), out="a/run")
    with pytest.raises(AqstoreError, match="another store"):
        aqstore.push(store, "copy.zip", results=other)
    aqstore.push(store, "copy.zip", results=aqstore.probe(store, layers=0, out="b/run"))
    with pytest.raises(AqstoreError, match="another probe run named run"):
        aqstore.push(store, "copy.zip", results=aqstore.probe(store, layers=1, out="c/run"))
    with pytest.raises(AqstoreError, match="whole store"):
        aqstore.push(store.select(tier=0), "part.zip", results="c/run")


def test_results_that_were_sent_are_checked_when_read(store):
    aqstore.push(store, "copy.zarr", results=aqstore.probe(store, layers=0, out="run"))
    Path("copy.zarr/_results/run/scores.json").write_text("[]")
    with pytest.raises(DamagedStoreError, match=r"scores\.json"):
        aqstore.open_results("copy.zarr/_results/run")
    with pytest.raises(AqstoreError, match="It has run"):
        aqstore.open_results("copy.zarr/_results/other")


def test_nothing_pushed_names_a_token_a_user_or_a_path(hub, http, tmp_path):
    home = tmp_path / "home-of-someone"
    home.mkdir()
    pd.DataFrame({"text": tiny.sentences(20), "score": range(20)}).to_csv(home / "prompts.csv")
    aqstore.extract(tiny.saved(home / "model"), home / "prompts.csv", out="www/s.zarr")
    url = http.url.replace("//", "//someone:password@") + "/s.zarr?key=password"
    part = aqstore.pull(url, home / "part.zarr", layers="1-2")
    smaller = aqstore.pull(part.path, home / "smaller.zarr", layers=1)
    for name, store in {"part": part, "smaller": smaller}.items():
        run = aqstore.probe(store, out=f"elsewhere/{name}")
        aqstore.push(store, f"hf://datasets/lab/{name}", results=run)
        for content in hub.repositories[f"lab/{name}"].files.values():
            for secret in (servers.TOKEN, "someone", "password", f"/{getpass.getuser()}", tmp_path):
                assert str(secret).encode() not in content
    assert all(request.endswith("?key=password") for request in http.requests)


def test_a_zip_that_a_person_made_opens_and_is_never_replaced(store, values):
    shutil.make_archive("mine", "zip", "www", "s.zarr")
    np.testing.assert_array_equal(aqstore.open("mine.zip").activations(1), values[1])
    assert made.contents(aqstore.pull("mine.zip")) == made.contents(store)
    with pytest.raises(AqstoreError, match="replaces only what it made"):
        aqstore.push(store, "mine.zip", overwrite=True)


def test_a_store_always_gives_the_same_zip(store, http):
    aqstore.push(store, "a.zip")
    aqstore.pull(f"{http.url}/s.zarr", "b.zip")
    assert Path("a.zip").read_bytes() == Path("b.zip").read_bytes()
    assert sorted(path.name for path in Path().iterdir()) == ["a.zip", "b.zip", "www"]


@pytest.mark.parametrize("destination", ["copy.zarr", "copy.zip"])
def test_a_disk_that_is_too_small_is_refused_first(store, monkeypatch, destination):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=1000))
    with pytest.raises(AqstoreError, match="needs up to"):
        aqstore.push(store, destination)
    assert not Path(destination).exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["push", "www/s.zarr", "http://127.0.0.1:1/s"], "can only be read"),
        (["push", "www/s.zarr", "gs://bucket/s"], "cannot reach gs://"),
        (["push", "www/s.zarr", "hf://lab/s"], "hf://datasets/OWNER/NAME"),
        (["push", "www/s.zarr", "s3://"], "s3://bucket/store.zarr"),
        (["push", "www/s.zarr", "s3://bucket/s.zip"], "on this machine only"),
        (["push", "www/s.zarr", "copy.zarr", "--public"], "--public is for the Hub"),
        (["push", "www/s.zarr", "copy.zarr", "--results", "www"], "not a results folder"),
        (["push", "www", "copy.zarr"], "not a store"),
        (["pull", "www/s.zarr", "s3://bucket/s"], "copies to this machine"),
        (["probe", "www/s.zarr", "--out", "s3://bucket/run"], "not a URL"),
        (["export", "www/s.zarr", "--out", "s3://bucket/s.npy"], "not a URL"),
        (["push", "www/s.zarr", "s3:/bucket/s"], "neither a path nor a URL"),
        (["push", "www/s.zarr", "me@host:s"], "neither a path nor a URL"),
        (["pull", "absent.zip"], "no such file"),
        (["pull", "http://"], "malformed"),
        (["pull", "www/s.zarr", "--layers", "7"], "no layer 7"),
        (["pull", "www/s.zarr", "--where", "tier=9"], "No row has tier=9"),
        (["pull", "www/s.zarr", "--where", "tier=0", "--where", "word_id=1"], "No row meets"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(store, arguments, message):
    result = CliRunner().invoke(main, arguments)
    assert (result.exit_code, message in result.stderr) == (1, True), result.output
    assert [path.name for path in Path().iterdir()] == ["www"]


def test_the_commands(store, bucket):
    def run(*arguments):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    url = f"s3://{bucket.name}"
    scores = run("probe", "www/s.zarr", "--json", "--out", "run").stdout
    run("push", "www/s.zarr", url, "--results", "run")
    assert run("probe", url, "--json").stdout == scores
    assert run("info", f"{url}/_results/run", "--json").stdout == scores
    assert run("info", f"{url}/_results/run").stdout == run("info", "run").stdout != ""
    assert "_results/run" in run("pull", url, "whole.zarr").stderr
    assert "Fetching about" in run("pull", url, "--layers", "1-2", "--where", "tier=0,4").stderr
    assert f"{url}: 24 rows (tier=0,4)" in run("info", f"stores/{bucket.name}").stdout
    assert {record["layer"] for record in json.loads(run("probe", "--json").stdout)} == {1, 2}


def test_a_copy_keeps_its_group_unless_it_is_overwritten(store, values):
    grouped = aqstore.from_arrays(values, store.rows, "grouped.zarr", pool="last", group="tier")
    assert grouped.manifest.digest == store.manifest.digest
    with pytest.raises(AqstoreError, match="another group"):
        aqstore.push(store, "grouped.zarr")
    assert aqstore.pull(store, "grouped.zarr", overwrite=True).manifest.group is None


def test_notes_that_were_added_to_a_zip_are_not_lost(store):
    aqstore.push(store, "copy.zip")
    with zipfile.ZipFile("copy.zip", "a") as archive:
        archive.writestr("NOTES.md", "mine")
    with pytest.raises(AqstoreError, match="replaces only what it made"):
        aqstore.push(store, "copy.zip", results=aqstore.probe(store, layers=0))


def test_a_linked_zip_is_replaced_where_it_lies(store):
    aqstore.push(made.extract(made.prompts(3)), "disk/real.zip")
    Path("link.zip").symlink_to("disk/real.zip")
    aqstore.push(store, "link.zip", overwrite=True)
    assert len(aqstore.open("disk/real.zip")) == 60


def test_a_zip_from_windows_opens(store):
    with zipfile.ZipFile("s.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in made.contents(store).items():
            archive.writestr(f"s.zarr/{name}".replace("/", "\\"), content)
    assert aqstore.verify("s.zip") == aqstore.verify(store)


def test_a_name_in_a_url_is_unescaped(store, http):
    store.path.rename("www/my café.zarr")
    assert aqstore.pull(f"{http.url}/my%20caf%C3%A9.zarr").name == "my café.zarr"


def test_a_ruined_manifest_and_a_servers_leftovers_can_be_overwritten(store):
    copy = aqstore.pull(store, "copy.zarr")
    (copy.path / "manifest.json").write_bytes(b"")
    (copy.path / ".incoming").mkdir()
    (copy.path / ".incoming/plan.json").touch()
    assert made.contents(aqstore.pull(store, "copy.zarr", overwrite=True)) == made.contents(store)


def test_mending_does_not_discard_an_unfinished_append():
    store = made.extract(made.prompts(9))
    copy = aqstore.pull(store, "copy.zarr")
    staged = made.extract(made.prompts(12, 9), staging(copy.path))
    with pytest.raises(AqstoreError, match="unfinished"):
        aqstore.pull(store, "copy.zarr")
    assert aqstore.verify(staged)
    assert made.contents(aqstore.pull(store, "copy.zarr", overwrite=True)) == made.contents(store)
