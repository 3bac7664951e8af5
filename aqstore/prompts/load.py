"""From whatever names a data set to checked rows.

Until the rows are returned, their index says where each came from (a line, or a row counted
from 1), so that any check can point at the culprit.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from aqstore.errors import AqstoreError, listing
from aqstore.prompts import files, hub, lexicon
from aqstore.prompts.cells import with_numeric_score
from aqstore.prompts.columns import conform, find_text_column, fold, numbered
from aqstore.prompts.spans import Span, marked_spans

BUNDLED = {path.name: path for path in (Path(__file__).parent / "bundled").iterdir()}
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@dataclass(frozen=True)
class Prompts:
    """The prompts, and every column that came with them, in input order."""

    name: str
    rows: pd.DataFrame
    text_column: str
    templates: tuple[str, ...] = ()  # by `template_id`, where the rows came from a lexicon

    @property
    def texts(self) -> list[str]:
        return self.rows[self.text_column].tolist()

    def spans(self) -> list[tuple[Span, ...]]:
        """Each row's marked characters, which the `word` pool averages over."""
        if self.templates:
            return lexicon.slot_spans(self.rows, self.templates)
        return marked_spans(self.rows, self.texts)


def load_prompts(
    dataset: Any = "quality-en",
    *,
    templates: str | os.PathLike[str] | Sequence[str] | None = None,
    text_column: str | None = None,
) -> Prompts:
    """Read a bundled name, file, folder, Hub id, DataFrame, Dataset or list of strings.

    With `templates` (a file or a list), `dataset` is a lexicon whose words fill each `{word}`.
    """
    bundled = BUNDLED.get(dataset) if isinstance(dataset, str) else None
    if bundled:
        templates = bundled / "templates.txt" if templates is None else templates
    name, rows = _read(bundled / "lexicon.csv" if bundled else dataset, text_column)
    name = bundled.name if bundled else name
    source = os.fspath(dataset) if isinstance(dataset, str | os.PathLike) else name
    rows = with_numeric_score(conform(rows, source), source, required=templates is not None)
    if templates is None:
        text_column = find_text_column(rows, text_column, source)
        return Prompts(name, rows.reset_index(drop=True), text_column)

    patterns = lexicon.read_templates(templates)
    # The words' column is never guessed: a file with no header would lose its first word.
    if "word" in rows and fold(text_column or "word") not in ("word", "text"):
        raise AqstoreError(f"{source} has a 'word' column. Leave --text-column out, or rename it.")
    asked = "word" if "word" in rows else text_column or ("text" if "text" in rows else "word")
    rows = rows.rename(columns={find_text_column(rows, asked, source): "word"})
    return Prompts(name, lexicon.cross(rows, patterns, source), "text", patterns)


def _read(dataset: Any, text_column: str | None) -> tuple[str, pd.DataFrame]:
    """A short name for the data set, and its rows as they were found."""
    if isinstance(dataset, str | os.PathLike):
        return _read_named(os.fspath(dataset), text_column)
    if isinstance(dataset, pd.DataFrame):
        return "prompts", numbered(dataset)
    if isinstance(dataset, list | tuple | pd.Series | np.ndarray):
        return "prompts", numbered(files.from_records(list(dataset)))
    return "prompts", hub.from_dataset(dataset)


def _read_named(source: str, text_column: str | None) -> tuple[str, pd.DataFrame]:
    path = Path(source).expanduser()
    if path.is_file():
        return path.stem, files.read_file(path, text_column)
    location, _, config = (source, "", "") if path.is_dir() else source.partition(":")
    folder = Path(location).expanduser()
    if location and folder.is_dir():
        folder = folder.resolve()
        return folder.name, hub.read_dataset(str(folder), config or None, text_column)
    looks_local = folder.suffix.lower() in files.SUFFIXES or folder.parent.is_dir()
    if HUB_ID.fullmatch(location) and not looks_local:
        return source, hub.read_dataset(location, config or None, text_column)
    raise AqstoreError(
        f"{source}: no such file or folder. Give a path, a Hub id such as owner/name, "
        f"or a bundled set ({listing(BUNDLED)})."
    )
