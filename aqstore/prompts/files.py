"""Which files a pattern names, and the one reader for each format."""

import glob
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from aqstore.errors import AqstoreError, listing
from aqstore.prompts import arrow, grids, plain_text, records, workbooks
from aqstore.prompts.columns import Known
from aqstore.prompts.pieces import Piece
from aqstore.prompts.text import File

WILDCARD = re.compile(r"[*?\[]")
READERS = {
    ".csv": grids.read_delimited,
    ".tsv": grids.read_delimited,
    ".json": records.read_json,
    ".jsonl": records.read_json,
    ".ndjson": records.read_json,
    ".parquet": arrow.read_parquet,
    ".xlsx": workbooks.read_workbook,
    ".txt": plain_text.read_text,
}


def read_file(file: File, known: Known, limit: int, *, suffix: str = "") -> Iterator[Piece]:
    """The first `limit` rows."""
    suffix = suffix or file.suffix
    if suffix not in READERS:
        raise AqstoreError(
            f"{file.name}: unknown kind of file. Save it as one of {listing(READERS)}."
        )
    try:
        yield from READERS[suffix](file, known, limit)
    except AqstoreError:
        raise
    except UnicodeError as error:
        raise AqstoreError(
            f"{file.name} is not text in a known encoding. Save it as UTF-8."
        ) from error
    except Exception as error:  # each format and compression has errors of its own
        raise AqstoreError(
            f"{file.name} cannot be read as {suffix}: {error}\n"
            "Check that it is whole, and that its suffix is right."
        ) from error


def matching(pattern: Path) -> tuple[str, list[Path]]:
    """A short name for the files that match, and those files: part-2 before part-10."""
    root = next(folder for folder in pattern.parents if folder.is_dir())  # it may have brackets
    rest = str(pattern.relative_to(root))
    found = {root / name for name in glob.glob(rest, root_dir=root, recursive=True)}  # noqa: PTH207
    folder = "" if root == Path.home() else root.name.strip(".")
    name = folder or WILDCARD.split(pattern.name)[0].strip("-_.") or "prompts"
    return name, sorted(filter(Path.is_file, found), key=_natural)


def _natural(path: Path) -> tuple[list[str | int], str]:
    runs = re.split(r"([0-9]+)", path.as_posix())
    return [int(run) if at % 2 else run for at, run in enumerate(runs)], path.as_posix()


def estimate_rows(files: Sequence[File], known: Known, limit: int) -> int | None:
    """From the rows per byte at the start of the first few local files."""
    sizes = [Path(file.location).stat().st_size for file in files]
    rows = sampled = 0
    for file, size in zip(files[:32], sizes, strict=False):
        piece = next(read_file(file, known, limit - rows), None)
        if piece is not None and file.suffix == ".parquet":
            rows, sampled = rows + arrow.parquet_rows(file), sampled + size
        elif piece is not None:
            rows, sampled = rows + len(piece.frame), sampled + (file.consumed or size)
        if rows >= limit:
            return limit
        if sampled > 2**20 and file.suffix != ".parquet":
            break
    return round(rows * sum(sizes) / sampled) if rows else None
