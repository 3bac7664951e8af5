"""Hub data sets, data set folders and loaded objects, through `datasets`."""

from pathlib import Path
from typing import Any

import pandas as pd

from aqstore.errors import AqstoreError
from aqstore.prompts import cells, files
from aqstore.prompts.columns import clean_names, numbered


def read_dataset(location: str, config: str | None, text_column: str | None) -> pd.DataFrame:
    """Every split of a folder or a Hub id."""
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    try:
        if any(Path(location, name).is_file() for name in ("state.json", "dataset_dict.json")):
            return from_dataset(datasets.load_from_disk(location))
        builder = datasets.load_dataset_builder(location, config)
        if builder.name == "csv":
            return _read_csvs(builder.config.data_files, text_column)
        builder.download_and_prepare()
        return from_dataset(builder.as_dataset())
    except AqstoreError:
        raise
    except Exception as error:  # the network, the Hub and each format have errors of their own
        raise AqstoreError(
            f"Cannot load the data set {location}: {error.__cause__ or error}\n"
            "Check the name and your access to it. To name a config, write NAME:CONFIG."
        ) from error


def _read_csvs(data_files: Any, text_column: str | None) -> pd.DataFrame:
    """`datasets` finds the files. Its own reader would take `null` for missing and 007 for 7."""
    import datasets

    splits, separator = {}, ","
    for split, paths in datasets.DownloadManager().download_and_extract(data_files).items():
        grids, separators = zip(
            *(files.read_cells(Path(p), text_column) for p in paths), strict=True
        )
        splits[str(split)], separator = pd.concat(grids), separators[0]
    return cells.typed(_join(splits), text_column, separator)


def from_dataset(dataset: Any) -> pd.DataFrame:
    """The rows of a `Dataset`, or of every split of a `DatasetDict`."""
    import datasets

    if isinstance(dataset, datasets.DatasetDict):
        return _join({str(split): from_dataset(part) for split, part in dataset.items()})
    if isinstance(dataset, datasets.Dataset):
        return files.from_arrow(dataset.with_format("arrow")[:])
    raise AqstoreError(
        f"Cannot read prompts from a {type(dataset).__name__}. Give a name, a path, a DataFrame, "
        "a datasets.Dataset or a list of strings."
    )


def _join(splits: dict[str, pd.DataFrame]) -> pd.DataFrame:
    parts = []
    for split, part in splits.items():
        part = part.set_axis(clean_names(part.columns, split), axis="columns")
        parts.append(part if len(splits) == 1 or "split" in part else part.assign(split=split))
    return numbered(pd.concat(parts, ignore_index=True) if parts else pd.DataFrame())
