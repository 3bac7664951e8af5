"""From what the user gave as a data set to its source."""

import os
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from aqstore.errors import AqstoreError, listing
from aqstore.prompts import files, hub
from aqstore.prompts.columns import Known, known_names
from aqstore.prompts.pieces import counted, from_records
from aqstore.prompts.sources import Source, from_files
from aqstore.prompts.text import COMPRESSIONS, File

BUNDLED = {path.name: path for path in sorted((Path(__file__).parent / "bundled").iterdir())}
QUESTIONS = "hallucination"  # the other bundled sets are lexicons
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
FILE_SUFFIXES = (*files.READERS, *COMPRESSIONS, ".xls", ".zip")


def locate(dataset: Any, *names: str | None, streaming: bool) -> Source:
    """`names` are columns that it may have, which help to find a header below a title."""
    known = known_names(*names)
    if isinstance(dataset, str) and dataset == QUESTIONS:
        from aqstore.prompts.pairs import hallucination  # which reads its tables through here

        return from_frame(hallucination(), dataset)
    if isinstance(dataset, str) and dataset in BUNDLED:
        lexicon = str(BUNDLED[dataset] / "lexicon.csv")
        return from_files(dataset, dataset, {"": [File(lexicon, lexicon)]}, known)
    if isinstance(dataset, str | os.PathLike):
        return _named(os.fspath(dataset), known, streaming)
    if isinstance(dataset, pd.DataFrame):
        return from_frame(dataset)
    if isinstance(dataset, list | tuple | pd.Series | np.ndarray):
        return from_frame(from_records(dataset))
    return hub.from_dataset(dataset)


def from_frame(frame: pd.DataFrame, name: str = "prompts") -> Source:
    return Source(name, name, {"": [partial(counted, [frame], name)]}, lambda _: len(frame))


def _named(given: str, known: Known, streaming: bool) -> Source:
    path = Path(given).expanduser()
    if path.is_file():
        file = File(given, str(path.absolute()))
        return from_files(file.plain.stem, given, {"": [file]}, known)
    location, _, config = (given, "", "") if path.is_dir() else given.partition(":")
    folder = Path(location).expanduser()
    if location and folder.is_dir():
        folder = folder.resolve()
        return hub.open_dataset(folder.name, str(folder), config or None, known, streaming)
    if files.WILDCARD.search(given):
        name, paths = files.matching(path)
        if not paths:
            raise AqstoreError(f"No file matches {given}. Check the folder and the pattern.")
        shards = [File(str(path), str(path.absolute())) for path in paths]
        return from_files(name, given, {"": shards}, known)
    looks_local = folder.suffix.lower() in FILE_SUFFIXES or folder.parent.is_dir()
    if HUB_ID.fullmatch(location) and not looks_local:
        return hub.open_dataset(given, location, config or None, known, streaming)
    raise AqstoreError(
        f"{given}: no such file or folder. Give a path, a Hub id such as owner/name, "
        f"or a bundled set ({listing(BUNDLED)})."
    )
