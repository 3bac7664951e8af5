import itertools

import datasets
import pandas as pd
import pyarrow as pa
import pytest

from aqstore.errors import AqstoreError
from aqstore.prompts import hub, load_prompts, stream_prompts
from aqstore.prompts.locate import from_frame


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "DOWNLOADED_DATASETS_PATH", tmp_path / "downloads")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "reviews").mkdir()
    return tmp_path / "reviews"


@pytest.fixture
def splits():
    features = datasets.Features(
        {"sentence": datasets.Value("string"), "label": datasets.ClassLabel(names=["no", "yes"])}
    )
    columns = {
        "train": {"sentence": ["a", "b"], "label": [0, 1]},
        "test": {"sentence": ["c"], "label": [-1]},
    }
    return datasets.DatasetDict(
        {name: datasets.Dataset.from_dict(part, features) for name, part in columns.items()}
    )


JOINED = {"sentence": ["a", "b", "c"], "label": [0, 1, None], "split": ["train", "train", "test"]}


def columns(prompts):
    return pa.table(prompts.rows).to_pydict()


def test_a_list_of_strings():
    prompts = load_prompts([" a", "null"])
    assert (prompts.name, prompts.texts) == ("prompts", [" a", "null"])
    with pytest.raises(AqstoreError, match="row 2: 'text' is empty"):
        load_prompts(["a", ""])


def test_a_frame_keeps_its_named_index_and_is_left_alone():
    frame = pd.DataFrame(
        {"Prompt": ["a", "b"], 3: [1, "x"], "kind": pd.Categorical([1, "y"])},
        index=pd.Index([7, 7], name="item"),
    )
    before = frame.copy()
    prompts = load_prompts(frame)
    assert columns(prompts) == {
        "item": [7, 7],
        "prompt": ["a", "b"],
        "3": ["1", "x"],
        "kind": ["1", "y"],
    }
    pd.testing.assert_index_equal(prompts.rows.index, pd.RangeIndex(2))
    prompts.rows.loc[0, "prompt"] = "changed"
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    ("names", "asked", "chosen"),
    [(["question", "prompt"], None, "prompt"), (["x"], None, "x"), (["text", "x"], "x", "x")],
)
def test_the_choice_of_text_column(names, asked, chosen):
    frame = pd.DataFrame({"n": [1]} | {name: ["a"] for name in names})
    assert load_prompts(frame, text_column=asked).text_column == chosen


def test_splits_are_joined_and_hidden_labels_are_missing(splits):
    assert columns(load_prompts(splits)) == JOINED


def test_a_dataset_keeps_its_own_order(splits):
    assert columns(load_prompts(splits["train"].select([1, 0]))) == {
        "sentence": ["b", "a"],
        "label": [1, 0],
    }


def test_a_saved_folder(splits, folder):
    splits.save_to_disk(folder)
    prompts = load_prompts(folder)
    assert (prompts.name, columns(prompts)) == ("reviews", JOINED)


def test_a_folder_of_parquet_files(splits, folder):
    for name, part in splits.items():
        part.to_parquet(folder / f"{name}.parquet")
    assert columns(load_prompts(folder)) == JOINED
    assert not datasets.config.HF_UPDATE_DOWNLOAD_COUNTS


def test_a_folder_of_csv_files_is_read_as_single_files_are(folder):
    (folder / "train.csv").write_text("text;code;x\nnull;8;0,5\n")
    (folder / "test.csv").write_text("text;code;x\n007;007;1\n")
    assert columns(load_prompts(folder)) == {
        "text": ["null", "007"],
        "code": ["8", "007"],
        "x": [0.5, 1.0],
        "split": ["train", "test"],
    }


def test_a_config_is_named_after_a_colon(folder):
    (folder / "README.md").write_text(
        "---\nconfigs:\n"
        "- {config_name: en, data_files: en.jsonl}\n"
        "- {config_name: fr, data_files: fr.jsonl}\n---\n"
    )
    (folder / "en.jsonl").write_text('{"text": "good"}\n')
    (folder / "fr.jsonl").write_text('{"text": "bon"}\n')
    assert load_prompts(f"{folder}:fr").texts == ["bon"]
    with pytest.raises(AqstoreError, match="NAME:CONFIG"):
        load_prompts(folder)


def test_only_what_looks_like_a_hub_id_goes_to_the_hub(monkeypatch, folder):
    monkeypatch.chdir(folder.parent)
    monkeypatch.setattr(
        hub,
        "open_dataset",
        lambda name, *given: from_frame(pd.DataFrame({"text": given[:2]}), name),
    )
    prompts = load_prompts("lab/set:en")
    assert (prompts.name, prompts.texts) == ("lab/set:en", ["lab/set", "en"])
    for typo in ["prompts.cvs", "data/prompts.csv", "reviews/prompts", "quality_en", "/a/b", ""]:
        with pytest.raises(AqstoreError, match="no such file"):
            load_prompts(typo)


def streamed(dataset, **options):
    cuts = stream_prompts(dataset, **options).cut(2)
    return pa.table(pd.concat(cut.rows for cut in cuts).reset_index(drop=True)).to_pydict()


def test_iterable_splits_are_joined(splits):
    iterable = datasets.IterableDatasetDict(
        {name: part.to_iterable_dataset() for name, part in splits.items()}
    )
    assert streamed(iterable) == streamed(splits) == columns(load_prompts(iterable)) == JOINED
    assert stream_prompts(splits).expected_rows == 3


def test_an_endless_iterable_is_read_only_as_far_as_needed():
    def endless():
        for n in itertools.count():
            assert n < 3
            yield {"text": str(n)}

    dataset = datasets.IterableDataset.from_generator(endless)
    assert stream_prompts(dataset).expected_rows is None
    assert streamed(dataset, limit=3) == {"text": ["0", "1", "2"]}


def test_types_widen_where_a_stream_is_read_only_once(monkeypatch):
    monkeypatch.setattr(hub, "BATCH_ROWS", 1)
    records = [{"text": "a", "x": 1}, {"text": "b", "x": "one", "n": 2**60 + 1}]
    dataset = datasets.IterableDataset.from_generator(lambda: iter(records))
    assert streamed(dataset) == {"text": ["a", "b"], "x": ["1", "one"], "n": [None, 2**60 + 1]}


def test_a_sharded_folder_streams_as_it_loads(folder):
    for shard, name in enumerate(["train-0", "train-1", "test-0"]):
        pd.DataFrame({"text": [f"2020-01-0{shard + 1}"]}).to_json(
            folder / f"{name}.jsonl.gz", orient="records", lines=True
        )
    expected = {"text": ["2020-01-01", "2020-01-02", "2020-01-03"], "split": JOINED["split"]}
    assert streamed(folder) == columns(load_prompts(folder)) == expected
    assert stream_prompts(folder).expected_rows == 3


def test_a_format_that_only_datasets_reads(splits, folder):
    for name, part in splits.items():
        with pa.ipc.new_stream(folder / f"{name}.arrow", part.data.schema) as writer:
            writer.write_table(part.data.table)
    assert streamed(folder) == columns(load_prompts(folder)) == JOINED


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_remote_shards_are_streamed_in_place_or_downloaded(monkeypatch, tmp_path, kind):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", False)  # it refuses memory:// too
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    urls = [f"memory://{tmp_path.name}/{shard}.{kind}" for shard in range(2)]
    for url, codes in zip(urls, [["1", "2"], ["007"]], strict=True):
        getattr(pd.DataFrame({"text": "null", "code": codes}), f"to_{kind}")(url, index=False)
    builder = datasets.load_dataset_builder(kind, data_files=urls)
    monkeypatch.setattr(datasets, "load_dataset_builder", lambda *given: builder)
    expected = {"text": ["null"] * 3, "code": ["1", "2", "007"]}
    assert streamed("lab/set") == expected
    assert not list(tmp_path.rglob("*.arrow"))
    assert columns(load_prompts("lab/set")) == expected
