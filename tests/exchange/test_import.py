import io
import json
import struct
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
from exchanged import VALUES, plain
from safetensors.torch import save_file

import aqstore
from aqstore import AqstoreError

pytestmark = pytest.mark.usefixtures("small_segments")
Y = np.arange(50) % 2
BY_ROW = VALUES.transpose(1, 0, 2)


def imported(files, labels=Y, **options):
    return aqstore.from_files(files, labels, "s.zarr", **options)


def assert_holds(store, values, layers=(0, 1, 2)):
    assert store.arrays()[0].layers == tuple(layers)
    np.testing.assert_array_equal([store.activations(n).compute() for n in layers], values)


def refused(message, *given, **options):
    before = set(Path().iterdir())
    with pytest.raises(AqstoreError, match=message):
        imported(*given, **options)
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    ("array", "axes"),
    [
        (VALUES, None),
        (np.ascontiguousarray(BY_ROW), None),
        (np.asfortranarray(VALUES), None),
        (VALUES.astype(">f8"), None),
        (VALUES.transpose(2, 0, 1), "feature,layer,row"),
    ],
)
def test_numpy_layouts(save, array, axes):
    save(name := "a.npy" if save is np.save else "a.npz", array)
    assert_holds(imported(name, axes=axes), VALUES)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_safetensors_with_a_key_for_each_layer(dtype, said):
    values = torch.from_numpy(VALUES).to(dtype)
    tensors = {f"gpt2.h.{n}.out": v.clone() for n, v in zip([2, 9, 10], values, strict=True)}
    others = {"mask": torch.ones(50, 4, dtype=torch.int8), "Label": torch.from_numpy(Y)}
    save_file(tensors | others, "a.safetensors")
    store = imported("a.safetensors", None)
    assert_holds(store, values.float(), [2, 9, 10])
    assert store.rows.to_dict("list") == {"label": Y.tolist()}
    assert "Left out mask (50, 4)" in said()


@pytest.mark.parametrize(("name", "layer"), [("gpt2.npy", 0), ("gpt2_layer_12.npy", 12)])
def test_a_number_in_a_lone_name_is_a_layer_only_if_it_says_so(name, layer):
    np.save(name, VALUES[0])
    assert_holds(imported(name), VALUES[:1], [layer])


def test_a_file_for_each_layer():
    for number, values in zip([8, 9, 10], VALUES, strict=True):
        np.save(f"l{number}.npy", values[:, None])
        np.savez(f"l{number}.npz", x=values)
    assert_holds(imported(["l10.npy", "l8.npy", "l9.npy"]), VALUES, [8, 9, 10])
    assert_holds(imported("l*.npz", layers="9-11", overwrite=True), VALUES, [9, 10, 11])


def test_columns_and_layer_numbers_within_the_file():
    texts = [f"é{n}" for n in range(50)]
    objects = np.array([{}] * 50)
    np.savez("a.npz", X=VALUES, y=Y[:, None], prompt=texts, layers=[3, 6, 9], notes=objects)
    store = imported("a.npz", None, target="y")
    assert_holds(store, VALUES, [3, 6, 9])
    assert store.rows.to_dict("list") == {"y": Y.tolist(), "prompt": texts}
    assert store.manifest.text_column == "prompt"


def test_parquet_with_a_column_of_embeddings():
    table = pd.DataFrame({"label": Y, "embedding": list(VALUES[0])})
    table.to_parquet("a.parquet", row_group_size=7)
    store = imported("a.parquet", None)
    assert_holds(store, VALUES[:1], [0])
    assert store.rows.to_dict("list") == {"label": Y.tolist()}
    table.assign(embedding=[[0.5] * (7 + 2 * y) for y in Y]).to_parquet("a.parquet")
    refused("not all of one length", "a.parquet", overwrite=True)


@pytest.mark.parametrize("name", ["l.csv", "l.txt", "l.npy", "l.json", "l.jsonl"])
def test_label_files(name):
    np.save("a.npy", VALUES)
    np.save("l.npy", Y)
    np.savetxt("l.txt", Y, "%d")
    Path("l.json").write_text(json.dumps(Y.tolist()))
    pd.DataFrame({"label": Y}).to_csv("l.csv", index=False)
    pd.DataFrame({"label": Y}).to_json("l.jsonl", orient="records", lines=True)
    store = imported(Path("a.npy").absolute(), Path(name).absolute())
    assert store.rows.to_dict("list") == {"label": Y.tolist()}
    assert store.manifest.text_column is None  # or the folds would keep each class together
    stored = b"".join(path.read_bytes() for path in store.path.rglob("*") if path.is_file())
    assert Path.cwd().name.encode() not in stored


def test_the_target_finds_a_header_below_a_title():
    np.save("a.npy", VALUES[:, :2])
    Path("l.csv").write_text("My labels\n\ny;weight\n1;0,5\n0;2\n")
    rows = imported("a.npy", "l.csv", target="y").rows
    assert rows.to_dict("list") == {"y": [1, 0], "weight": [0.5, 2]}


def test_labels_that_are_out_of_step_with_the_file_are_refused():
    np.savez("a.npz", X=VALUES, id=np.arange(50))
    labels = pd.DataFrame({"id": np.arange(50), "label": Y})
    refused("both have 'id', and differ in row 1, 2", "a.npz", labels[::-1])
    assert imported("a.npz", labels).rows.equals(labels)


def test_axes_of_equal_length_are_not_guessed():
    np.save("a.npy", BY_ROW[:3])
    refused("Either of the first two axes", "a.npy", Y[:3])
    assert_holds(imported("a.npy", Y[:3], axes="row,layer,feature"), VALUES[:, :3])


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({"mean": VALUES, "last": VALUES}, {}, "Choose with --arrays"),
        ({"l1_h1": VALUES[0], "l2_h2": VALUES[0]}, {}, "Choose with --arrays"),
        ({"l1": VALUES[0], "l01": VALUES[0]}, {}, "Choose with --arrays"),
        ({"part0": VALUES[0, :25], "part1": VALUES[0, 25:]}, {}, "50 rows, which does not fit"),
        ({"l1": BY_ROW, "l2": BY_ROW}, {}, "Pool over any tokens"),
        ({"l1": BY_ROW, "l2": BY_ROW}, {"axes": "row,layer,feature"}, "has three axes"),
        ({"layer_6": BY_ROW}, {}, "named as one layer"),
        ({"x": BY_ROW, "mask": np.ones((50, 3), int)}, {}, "axis of tokens, as mask"),
        ({"x": VALUES[..., None]}, {}, "more axes"),
        ({"x": VALUES[0].T}, {}, "--axes"),
        ({"x": VALUES}, {"axes": "row,feature"}, "--axes takes"),
        ({"x": VALUES}, {"layers": "0-3"}, "3 ascending"),
        ({"x": VALUES}, {"layers": [2, 1, 0]}, "3 ascending"),
        ({"x": VALUES}, {"arrays": "y"}, "matches y. It has x"),
        ({"x": VALUES}, {"labels": None}, "Give --labels"),
        ({"x": VALUES}, {"labels": Y[1:]}, "first line is its header"),
        ({"x": VALUES}, {"target": "tier"}, "no column 'tier'"),
        ({"x": VALUES[..., :0]}, {}, "empty"),
        ({"x": VALUES.astype(int)}, {}, "no array of floats"),
        ({"x": VALUES.astype(float) * 1e300}, {}, "not finite"),
    ],
)
def test_what_is_unclear_or_wrong_is_refused(arrays, options, message):
    np.savez("a.npz", **arrays)
    refused(message, "a.npz", **options)


def test_a_key_chooses_among_sites():
    np.savez("a.npz", mlp_1=VALUES[0], mlp_2=VALUES[1], attn_1=VALUES[2])
    store = imported("a.npz", arrays="mlp_*", site="mlp", pool="mean")
    assert_holds(store, VALUES[:2], [1, 2])
    assert store.arrays()[0].name == "mlp_mean"


class Marks:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_pickles_are_never_loaded():
    np.save("objects.npy", np.array([Marks()] * 50))
    np.save("a.npy", VALUES)
    torch.save(Marks(), "a.pt")
    refused("never loaded", "objects.npy")
    refused("never loaded", "a.npy", "objects.npy")
    refused("never loaded", "a.pt")


def npy_claiming(*shape):
    file = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue()


def npz_claiming(compression):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        archive.writestr("x.npy", head := npy_claiming(50, 10**6))
        archive.filelist[0].file_size = len(head) + 2 * 10**8
    return file.getvalue()


def safetensors_claiming(shape, size):
    header = json.dumps({"x": {"dtype": "F32", "shape": shape, "data_offsets": [0, size]}})
    return struct.pack("<Q", len(header)) + header.encode()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.npy", npy_claiming(50, 10**15), "claims"),
        ("a.npy", npy_claiming(50, -1, -1) + bytes(200), "claims"),
        ("a.npy", npy_claiming(5000, 50, 1) + bytes(10**6), "the limits are"),
        ("a.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff{", "cannot be read"),
        ("a.npy", b"", "cannot be read"),
        ("a.npz", npz_claiming(zipfile.ZIP_STORED), "claims"),
        ("a.npz", npz_claiming(zipfile.ZIP_DEFLATED), "hundred times"),
        ("a.safetensors", struct.pack("<Q", 2**60), "claims a header"),
        ("a.safetensors", safetensors_claiming([50, 10**12], 2 * 10**14), "cannot be read"),
        ("a.safetensors", safetensors_claiming([50, 10**12], 4) + bytes(4), "cannot be read"),
        ("a.parquet", b"PAR1\xff\xff\xff\x7fPAR1", "cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_absurd_claims_are_refused(name, content, message):
    Path(name).write_bytes(content)
    refused(message, name)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_altered_archive_is_refused(save):
    save("a.npz", np.tile(VALUES, 20) + np.arange(160))
    content = bytearray(Path("a.npz").read_bytes())
    content[-1000] ^= 1
    Path("a.npz").write_bytes(content)
    refused("cannot be read", "a.npz")


def test_an_export_beside_other_rows_is_refused():
    aqstore.export(plain("first.zarr"), "a.npy")
    np.save("a.npy", VALUES[:2])
    refused("not what was exported", "a.npy", None)


def test_an_altered_note_is_refused():
    table = pq.read_table(aqstore.export(plain("first.zarr"), "a.parquet"))
    note = table.schema.metadata[b"aqstore"].replace(b"[0,4,10]", b"[4,4,10]")
    pq.write_table(table.replace_schema_metadata({"aqstore": note}), "a.parquet")
    refused("was altered", "a.parquet", None)


def test_only_a_store_is_replaced_and_only_if_asked():
    np.save("a.npy", -VALUES)
    plain()
    refused("--overwrite", "a.npy")
    assert_holds(aqstore.open("s.zarr"), VALUES, [0, 4, 10])
    assert_holds(imported("a.npy", overwrite=True), -VALUES)
    Path("mine").mkdir()
    Path("mine/notes").touch()
    with pytest.raises(AqstoreError, match="not a store"):
        aqstore.from_files("a.npy", Y, "mine", overwrite=True)


def test_layers_that_count_from_the_end_keep_their_order():
    layers = {f"layer_{n}": np.full((4, 2), n, np.float32) for n in (-1, -2, -3)}
    np.savez("acts.npz", **layers)
    with pytest.raises(AqstoreError, match="from the end"):
        aqstore.from_files("acts.npz", [0, 1, 0, 1])
    store = aqstore.from_files("acts.npz", np.array([[0], [1], [0], [1]]), layers="10-12")
    assert [store.activations(layer).compute()[0, 0] for layer in (10, 11, 12)] == [-3, -2, -1]
    assert store.rows["label"].tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(("name", "layer"), [("32layers_768", 0), ("gpt2-layer-7", 7)])
def test_a_lone_files_name_gives_a_layer_only_where_it_means_one(name, layer):
    np.save(name, np.ones((4, 2), np.float32))
    assert aqstore.from_files(f"{name}.npy", [0, 1, 0, 1]).arrays()[0].layers == (layer,)
