"""One reader for each format of file."""

import csv
import io
import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import clevercsv
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from bs4 import UnicodeDammit

from aqstore.console import log
from aqstore.errors import AqstoreError, listing
from aqstore.prompts import cells
from aqstore.prompts.columns import numbered

SEPARATORS = ",;\t|"
STRAY_QUOTE = re.compile(r'(?:^|\t)"(?!(?:[^"\t]|"")*"(?:\t|\r?$))')  # opens no whole field
VISIBLE = re.compile(r"\S")


def read_file(path: Path, text_column: str | None) -> pd.DataFrame:
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        raise AqstoreError(f"{path}: unknown kind of file. Save it as one of {listing(READERS)}.")
    try:
        return reader(path, text_column)
    except (OSError, KeyError, BadZipFile, pa.ArrowException) as error:
        raise AqstoreError(f"{path} cannot be read as {path.suffix}: {error}") from error


def read_text(path: Path) -> str:
    data = path.read_bytes()
    if not data:
        raise AqstoreError(f"{path} is empty. Check that it was saved.")
    # Encodings are tried in order, after any byte-order mark. Statistics can misjudge UTF-8.
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    text = decoded.unicode_markup
    if text is None or "\0" in text or decoded.contains_replacement_characters:
        raise AqstoreError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    if not str(decoded.original_encoding).startswith("utf"):
        log.warning(f"{path} is not UTF-8; read it as {decoded.original_encoding}.")
    return text


def read_lines(path: Path, text_column: str | None = None) -> pd.DataFrame:
    """Each line that is not blank, as `text`."""
    lines = re.split(r"\r\n?|\n", read_text(path))  # splitlines would also cut at U+2028
    places = pd.RangeIndex(1, len(lines) + 1, name="line")
    frame = pd.DataFrame({"text": lines}, index=places)
    return frame[frame["text"].str.strip().ne("")]


def read_cells(path: Path, text_column: str | None) -> tuple[pd.DataFrame, str]:
    """A delimited file's columns, still as text, and its separator."""
    stream = io.StringIO(read_text(path), newline="")
    top = list(islice(stream, cells.TITLE_ROWS)) or [""]
    csv.field_size_limit(2**31 - 1)  # the default refuses prompts over 128 kB
    readings = {s: [next(csv.reader([line], delimiter=s), []) for line in top] for s in SEPARATORS}
    header = cells.header_position(list(readings.values()), text_column)
    # Only the header is sniffed: the punctuation of prompts says nothing about the separator.
    dialect = clevercsv.Sniffer().sniff(top[header], delimiters=list(SEPARATORS))
    separator = (dialect and dialect.delimiter) or ("\t" if path.suffix.lower() == ".tsv" else ",")

    stream.seek(sum(map(len, top[:header])))
    lines = stream.readlines()
    quoting: Any = (
        csv.QUOTE_NONE if separator == "\t" and _is_unquoted(lines) else csv.QUOTE_MINIMAL
    )
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, strict=True)
    rows: list[tuple[str, ...]] = [tuple(row) for row in readings[separator][:header]]
    starts = list(range(1, header + 2))
    try:
        for row in reader:
            rows.append(tuple(row))
            starts.append(header + reader.line_num + 1)
    except csv.Error as error:
        raise AqstoreError(
            f"{path}, line {starts[-1]}: unbalanced quotes ({error}). Put quotes around the "
            'whole field, and write each quote inside it as "".'
        ) from error
    places = pd.Index(starts[:-1], name="line")
    return cells.under_header(rows, places, header, str(path)), separator


def _is_unquoted(lines: list[str]) -> bool:
    """Many TSV files quote nothing: each line is a whole row, and a quote is part of the text."""
    tabs = {line.count("\t") for line in lines if line.strip()}
    return len(tabs) == 1 and tabs != {0} and any(map(STRAY_QUOTE.search, lines))


def _read_delimited(path: Path, text_column: str | None) -> pd.DataFrame:
    grid, separator = read_cells(path, text_column)
    return cells.typed(grid, text_column, separator)


def _read_workbook(path: Path, text_column: str | None) -> pd.DataFrame:
    import openpyxl

    sheets = {
        sheet.title: [
            ["" if value is None else str(value) for value in row] for row in sheet.values
        ]
        for sheet in openpyxl.load_workbook(path, data_only=True).worksheets
    }
    # The first sheet with a known header: a cover sheet may come before it.
    title = min(sheets, key=lambda title: cells.find_header(sheets[title], text_column) is None)
    if len(sheets) > 1:
        log.warning(f"{path} has {len(sheets)} sheets; reading only {title!r}.")
    rows = sheets[title]
    places = pd.RangeIndex(1, len(rows) + 1, name="row")
    grid = cells.under_header(rows, places, cells.header_position([rows], text_column), str(path))
    return cells.typed(grid, text_column)


def _read_json(path: Path, text_column: str | None) -> pd.DataFrame:
    """JSON or JSON Lines under either suffix, since tools write one and name it the other."""
    found = list(_json_values(path))
    lines, values = [line for line, _ in found], [value for _, value in found]
    whole = values[0] if len(values) == 1 else None
    if isinstance(whole, dict) and path.suffix.lower() == ".json":
        whole = _unwrap(whole)
    if isinstance(whole, list):
        return numbered(from_records(whole))
    return from_records(values).set_axis(pd.Index(lines, name="line"))


def _json_values(path: Path) -> Iterator[tuple[int, Any]]:
    """Each top-level value, with the line that it starts on."""
    text, decoder = read_text(path), json.JSONDecoder()
    line, start, end = 1, 0, 0
    while found := VISIBLE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise AqstoreError(
                f"{path}, line {error.lineno}: invalid JSON. {error.msg}."
            ) from error
        yield line, value


def _unwrap(whole: dict[str, Any]) -> Any:
    """The records of an object that holds columns, or one list of records beside its notes."""
    lists = [value for value in whole.values() if isinstance(value, list)]
    tables = [items for items in lists if items and isinstance(items[0], dict)]
    if len(tables) == 1 and "text" not in whole:
        return tables[0]
    keyed = all(isinstance(value, dict) for value in whole.values())  # as pandas writes
    if keyed or (len(lists) == len(whole) and len(set(map(len, lists))) == 1):
        return pd.DataFrame(whole, dtype=object).to_dict("records")
    return whole


def from_records(records: list[Any]) -> pd.DataFrame:
    """Objects become rows, and bare strings the `text` of rows."""
    rows = [item if isinstance(item, dict) else {"text": item} for item in records]
    return pd.DataFrame(rows, dtype=object)


def _read_parquet(path: Path, text_column: str | None) -> pd.DataFrame:
    with pq.ParquetFile(path) as file:
        return from_arrow(file.read())


def from_arrow(table: pa.Table) -> pd.DataFrame:
    frame = numbered(table.to_pandas(integer_object_nulls=True))
    notes = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    for name, feature in notes.get("info", {}).get("features", {}).items():
        classes = isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        if classes and name in frame and frame[name].eq(-1).any():  # how `datasets` hides a label
            frame[name] = frame[name].astype("Int64").replace(-1, pd.NA)
    return frame


READERS = {
    ".csv": _read_delimited,
    ".tsv": _read_delimited,
    ".json": _read_json,
    ".jsonl": _read_json,
    ".ndjson": _read_json,
    ".parquet": _read_parquet,
    ".xlsx": _read_workbook,
    ".txt": read_lines,
}
SUFFIXES = (*READERS, ".xls", ".gz", ".zip")
