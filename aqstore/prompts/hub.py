"""Hub data sets, data set folders and loaded objects, through `datasets`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from aqstore.errors import AqstoreError
from aqstore.prompts import arrow, files
from aqstore.prompts.columns import Known
from aqstore.prompts.pieces import Piece, counted, from_records, piece_rows
from aqstore.prompts.sources import Part, Source, from_files
from aqstore.prompts.text import File

BATCH_ROWS = 1024
# The formats that our own readers take, and the options that only `datasets` can honour.
OWN_FORMATS: dict[str, dict[str, str | None]] = {
    "csv": {},
    "json": {"field": None},
    "parquet": {"columns": None, "filters": None},
    "text": {"sample_by": "line"},
}


def open_dataset(
    name: str, location: str, config: str | None, known: Known, streaming: bool
) -> Source:
    """Every split of a folder or a Hub id."""
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    with _explained(location):
        if any(Path(location, name).is_file() for name in ("state.json", "dataset_dict.json")):
            return from_dataset(datasets.load_from_disk(location), name, location)
        builder = datasets.load_dataset_builder(location, config)
        if source := _from_data_files(builder, name, location, known, streaming):
            return source
        if streaming:
            return from_dataset(builder.as_streaming_dataset(), name, location)
        builder.download_and_prepare()
        return from_dataset(builder.as_dataset(), name, location)


@contextmanager
def _explained(location: str) -> Iterator[None]:
    try:
        yield
    except AqstoreError:
        raise
    except Exception as error:  # the network, the Hub and each format have errors of their own
        raise AqstoreError(
            f"Cannot load the data set {location}: {error.__cause__ or error}\n"
            "Check the name and your access to it. To name a config, write NAME:CONFIG."
        ) from error


def _from_data_files(
    builder: Any, name: str, location: str, known: Known, streaming: bool
) -> Source | None:
    """`datasets` finds the files. Its own readers would take `null` for missing and 007 for 7."""
    import datasets

    options = OWN_FORMATS.get(builder.name)
    if options is None or any(getattr(builder.config, key) != options[key] for key in options):
        return None
    splits = {
        str(split): [File(url, url) for url in urls]
        for split, urls in builder.config.data_files.items()
    }
    every = [file for split in splits.values() for file in split]
    remote = any("://" in file.location for file in every)
    if any(file.suffix not in files.READERS for file in every):
        return None
    if remote and not streaming:
        if builder.name == "parquet":  # the same values, and a cache that works offline
            return None
        copies = datasets.DownloadManager().download([file.location for file in every])
        for file, copy in zip(every, copies, strict=True):
            file.location = copy
    source = from_files(name, location, splits, known)
    features = builder.info.features.to_dict() if builder.info.features else {}
    parts: dict[str, list[Part]] = {
        split: [partial(_read_part, part, features, location) for part in parts]
        for split, parts in source.splits.items()
    }
    if not (remote and streaming):
        return replace(source, splits=parts)
    # A second download is worth it only where the cells have no types of their own.
    rows = _declared_rows(builder.info, list(splits))
    return Source(name, location, parts, lambda _: rows, read_twice=builder.name == "csv")


def _read_part(part: Part, features: dict[str, Any], location: str, limit: int) -> Iterator[Piece]:
    with _explained(location):
        for piece in part(limit):
            yield replace(piece, frame=arrow.without_hidden_labels(piece.frame, features))


def from_dataset(dataset: Any, name: str = "prompts", label: str = "prompts") -> Source:
    """A `Dataset` or an `IterableDataset`, or a dictionary of either."""
    import datasets

    several = isinstance(dataset, datasets.DatasetDict | datasets.IterableDatasetDict)
    splits = {str(split): part for split, part in dataset.items()} if several else {"": dataset}
    counts = []
    for part in splits.values():
        if isinstance(part, datasets.Dataset):
            counts.append(len(part))
        elif isinstance(part, datasets.IterableDataset):
            counts.append(_declared_rows(part.info, [str(part.split)]) or 0)
        else:
            raise AqstoreError(
                f"Cannot read prompts from a {type(part).__name__}. Give a name, a path, a "
                "DataFrame, a datasets.Dataset or a list of strings."
            )
    parts: dict[str, list[Part]] = {
        split: [partial(_read_split, part, f"{label} ({split})" if several else label)]
        for split, part in splits.items()
    }
    sized = all(isinstance(part, datasets.Dataset) for part in splits.values())
    rows = sum(counts) if all(counts) or sized else None
    return Source(name, label, parts, lambda _: rows, read_twice=sized)


def _declared_rows(info: Any, splits: list[str]) -> int | None:
    counts = [info.splits[split].num_examples for split in splits if split in (info.splits or {})]
    return sum(counts) or None


def _read_split(dataset: Any, label: str, limit: int) -> Iterator[Piece]:
    with _explained(label):
        yield from counted(_frames(dataset, limit), label, limit)


def _frames(dataset: Any, limit: int) -> Iterator[pd.DataFrame]:
    if dataset.features:
        features = dataset.features.to_dict()
        data = getattr(dataset, "data", None)  # which an iterable lacks
        rows = piece_rows(len(data), data.nbytes) if data else BATCH_ROWS
        for table in dataset.with_format("arrow").iter(min(rows, limit)):
            yield arrow.without_hidden_labels(arrow.from_arrow(table), features)
    else:  # Arrow would refuse a batch of mixed types
        records = islice(dataset.with_format(None), limit)
        while batch := list(islice(records, BATCH_ROWS)):
            yield from_records(batch)
