"""A store from a stranger is data. Its digests may all be right, and its claims false."""

import json
import pickle
import resource
import shutil
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import made_stores as made
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import aqstore
from aqstore import AqstoreError
from aqstore.cli import main
from aqstore.store import limits
from aqstore.store.files import digest, digest_of

FOLDER, SHARD = Path("s.zarr"), "resid_last/c/0/0/0"
SEAL = {"size": 1, "digest": "0" * 32}


@pytest.fixture(autouse=True)
def store():
    return made.extract(made.prompts(8))


def forge(change):
    fields = json.loads((FOLDER / "manifest.json").read_bytes())
    change(fields)
    unsealed = ("digest", "targets", "group", "results")
    fields["digest"] = digest_of({k: v for k, v in fields.items() if k not in unsealed})
    (FOLDER / "manifest.json").write_text(json.dumps(fields))


def forge_file(name, content, sealed=None):
    (FOLDER / name).write_bytes(content)
    seal = {"size": len(content), "digest": digest(sealed or content)}
    forge(lambda m: m["segments"][0]["files"].update({name: seal}))


def forge_table(name, table):
    pq.write_table(table, "table.parquet", compression="zstd", store_schema=False)
    forge_file(name, Path("table.parquet").read_bytes())


def many_rows(manifest, rows=2**31):
    """Claims that agree with each other, and not with the files."""
    manifest.update(rows=rows, segment_rows=rows, arrays=manifest["arrays"][:1])
    manifest["arrays"][0].update(chunk_rows=2**20, layers=[0])
    files = manifest["segments"][0]["files"]
    files = {SHARD: SEAL | {"size": 4 * rows}, "_rows/0.parquet": files["_rows/0.parquet"]}
    manifest["segments"] = [{"rows": rows, "files": files}]


FORGERIES = {
    "rows": lambda m: m.update(rows=10**15, segment_rows=10**15),
    "segments": lambda m: m.update(rows=2**31),
    "slots": lambda m: m.update(segment_rows=2**31),
    "width": lambda m: m["arrays"][0].update(width=10**12),
    "layers": lambda m: m["arrays"][0].update(layers=list(range(10**5))),
    "no arrays": lambda m: m.update(arrays=[]),
    "tokens": lambda m: m["segments"][0].update(tokens=10**9),
    "a segment's rows": lambda m: m["segments"][0].update(rows=10**9),
    "a shard's size": lambda m: m["segments"][0]["files"][SHARD].update(size=10**15),
    "a table's size": lambda m: m["segments"][0]["files"]["_rows/0.parquet"].update(size=10**15),
    "a negative size": lambda m: m["files"]["zarr.json"].update(size=-1),
    "a path as digest": lambda m: m["files"]["zarr.json"].update(digest="../../x"),
    "a path as site": lambda m: m["arrays"][0].update(site="../x"),
    "a path as run": lambda m: m.update(results={"..": {"run.json": SEAL}}),
    "a path in a run": lambda m: m.update(results={"run": {"../../../x.json": SEAL}}),
    "code in a run": lambda m: m.update(results={"run": {"x.py": SEAL}}),
    "code in a segment": lambda m: m["segments"][0]["files"].update({"x.py": SEAL}),
    **{
        name: lambda m, name=name: m["files"].update({name: SEAL})
        for name in ("../c/0", "/tmp/c/0", "a/../../c/0", "..\\c/0", "x.py", "manifest.json")
    },
}


@pytest.mark.parametrize("change", FORGERIES.values(), ids=FORGERIES)
def test_a_false_manifest_is_refused_before_anything_is_written(change):
    forge(change)
    with pytest.raises(AqstoreError, match="invalid"):
        aqstore.pull(FOLDER, "deep/copy.zarr")
    assert list(Path().iterdir()) == [FOLDER]


def test_a_newer_version_says_to_upgrade_and_is_not_overwritten(store_of):
    forge(lambda m: m.update(version=99, rows="of another kind"))
    for command in (aqstore.open, aqstore.info, aqstore.pull):
        with pytest.raises(AqstoreError, match="Upgrade aqstore"):
            command(FOLDER)
    with pytest.raises(AqstoreError, match="Upgrade aqstore"):
        aqstore.push(store_of(np.ones((2, 2)), n=[0, 1]), FOLDER, overwrite=True)


def vast_manifest():
    with (FOLDER / "manifest.json").open("r+b") as file:
        file.truncate(10**11)


def zip_bomb():
    with zipfile.ZipFile("s.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("manifest.json", b"[" + b"{}," * 2**24 + b"{}]")
    return "s.zip"


def crowded_manifest():
    (FOLDER / "manifest.json").write_bytes(b"[" + b"{}," * 2**26 + b"{}]")


def one_long_text_in_every_row():
    rows = made.prompts(4096)
    shutil.rmtree(FOLDER)
    made.extract(rows, pools=["last"], segment_rows=4096)
    cells = pa.DictionaryArray.from_arrays(np.zeros(len(rows), np.int32), ["a" * 2**24])
    forge_table("_rows/0.parquet", pa.table({"text": cells}))


ABSURDITIES = {
    "no real store": [vast_manifest, crowded_manifest, zip_bomb, one_long_text_in_every_row],
    "should have": [lambda: forge(many_rows)],
    "not aqstore's": [lambda: (FOLDER / "manifest.json").write_text("[" * 10**6) and None],
}


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
@pytest.mark.parametrize(
    ("message", "make"), [(said, make) for said in ABSURDITIES for make in ABSURDITIES[said]]
)
def test_absurd_sizes_are_refused_within_a_memory_cap(message, make):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30, 3 * 2**30))

    command = [sys.executable, "-m", "aqstore", "pull", make() or FOLDER, "out", "--where=text=a"]
    run = subprocess.run(command, preexec_fn=cap, capture_output=True, text=True)
    assert message in run.stderr
    assert (run.returncode, "Traceback" in run.stderr) == (1, False)


class Trap:
    def __reduce__(self):
        return Path("sprung").touch, ()


@pytest.mark.parametrize(
    ("forgery", "message"),
    [
        (lambda: forge_file("_rows/0.parquet", pickle.dumps(Trap())), "not a Parquet table"),
        (lambda: forge_table("_rows/0.parquet", pa.table({"n": [1]})), "does not have 8 rows"),
        (
            lambda: forge_table("_token_stats/0.parquet", pa.table({"token_count": [10**12] * 8})),
            "does not count",
        ),
    ],
)
def test_a_false_table_is_refused(forgery, message):
    forgery()
    with pytest.raises(AqstoreError, match=message):
        _ = aqstore.open(FOLDER).tokens.rows
    assert not Path("sprung").exists()


@pytest.mark.parametrize(
    ("at", "value", "message"),
    [(4, 8, "wrong size"), (4, 2**31, "wrong size"), (12, 2**31, "wrong size"), (0, 99, "Blosc")],
)
def test_a_false_chunk_never_reaches_memory(at, value, message):
    shard = bytearray((FOLDER / SHARD).read_bytes())
    length = struct.unpack_from("<Q", shard, len(shard) - 28)[0]
    struct.pack_into("<I", shard, at, value)
    shard[-68:-52] = bytes.fromhex(digest(bytes(shard[:length])))
    forge_file(SHARD, bytes(shard), bytes(shard[-68:]))
    with pytest.raises(AqstoreError, match=message):
        aqstore.open(FOLDER).activations(0, "last").compute()


@pytest.mark.parametrize("at", [-36, -28, -20, -12])
def test_a_false_index_is_refused(at):
    shard = bytearray((FOLDER / SHARD).read_bytes())
    struct.pack_into("<Q", shard, len(shard) + at, 2**62)
    forge_file(SHARD, bytes(shard), bytes(shard[-68:]))
    with pytest.raises(AqstoreError, match="index"):
        aqstore.open(FOLDER).activations(0, "last").compute()


def test_only_what_the_manifest_lists_comes_out_of_a_zip(store):
    aqstore.push(store, "s.zip")
    with zipfile.ZipFile("s.zip", "a") as archive:
        for name in ("../escaped", "/escaped", "x.py", ".pending/manifest.json"):
            archive.writestr(name, "x")
    assert made.contents(aqstore.pull("s.zip", "deep/copy.zarr")) == made.contents(store)
    assert not list(Path().rglob("escaped"))


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 and no more"])
def test_a_zip_that_is_cut_short_is_named(content):
    Path("s.zip").write_bytes(content)
    with pytest.raises(AqstoreError, match="cannot be read from the zip"):
        aqstore.open("s.zip")


@pytest.mark.parametrize("way", ["link", "list"])
def test_a_planted_journal_touches_nothing_outside(way):
    Path("home").mkdir()
    Path("home/keys").write_text("mine")
    (FOLDER / ".pending/x").mkdir(parents=True)
    shutil.copy(FOLDER / "manifest.json", FOLDER / ".pending")
    if way == "link":
        (FOLDER / "x").symlink_to(Path("home").absolute())
        (FOLDER / ".pending/x/keys").write_text("theirs")
    else:
        (FOLDER / ".pending/.obsolete").write_text('["../home/keys"]')
    with pytest.raises(AqstoreError, match=r"is a link|outside the store"):
        aqstore.open(FOLDER)
    assert Path("home/keys").read_text() == "mine"


def test_names_do_not_steer_the_terminal():
    forge(lambda m: m["provenance"].update(model="a\x1b[2Jb\ndigest  0"))
    assert (
        r"a\x1b[2Jb\ndigest  0" in CliRunner().invoke(main, ["info", "s.zarr"], color=True).stdout
    )


def test_nothing_is_written_that_would_be_refused(store_of):
    with pytest.raises(AqstoreError, match="beyond the format's limits"):
        store_of(np.ones((limits.LAYERS + 1, 1, 1)), n=[0])
