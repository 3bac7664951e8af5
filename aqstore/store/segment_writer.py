"""Write one segment. Segments share no file, so any process may write its own, with no lock."""

import threading
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
from pydantic import ValidationError

from aqstore.errors import AqstoreError, NotFiniteError
from aqstore.store.files import ROWS, TOKENS, Seal, commit, sync_folders, table_file
from aqstore.store.manifest import Array, Manifest, Segment
from aqstore.store.shards import write_shard
from aqstore.store.tables import token_rows, write_table

RECORDS = "_records"
CHECK_VALUES = 2**19  # at a time, so that the check stays in the processor's cache
ANEW = "To start anew, choose another --out, or replace the store with --overwrite."


class OtherRowsError(AqstoreError):
    """A stream turns out not to be the one that a store was made from."""


class SegmentWriter:
    """Takes a segment's layers in any order, from any threads, and records it once it is whole.

    `tables` has ROWS, for an extraction TOKEN_STATS, and for the pool `tokens` TOKENS. `prompts`
    is a digest of the segment's input, kept in its record. `kept` seals a table of rows that is
    there already, and stays.
    """

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        number: int,
        tables: Mapping[str, pa.Table],
        prompts: str | None = None,
        kept: Seal | None = None,
    ) -> None:
        self.folder, self.manifest, self.number = folder, manifest, number
        self.tables, self.prompts, self.kept = tables, prompts, kept
        self.rows = len(tables[ROWS])
        span = manifest.span(number)
        if manifest.finished or (manifest.rows and self.rows != span.stop - span.start):
            raise other_length(folder, manifest)
        if not 0 < self.rows <= manifest.segment_rows:
            raise ValueError(f"a segment cannot have {self.rows} rows")
        self.tokens = len(tables[TOKENS]) if manifest.ragged else None
        if self.tokens and self.tokens != len(token_rows(tables)):
            raise ValueError("the table of tokens does not match the rows' token counts")
        # In a fixed order, so that the record does not depend on the threads' timing.
        self._seals: dict[str, Seal | None] = dict.fromkeys(manifest.shards(number))
        self._lock = threading.Lock()
        record_path(folder, number).unlink(missing_ok=True)

    def add(self, array: Array, layer: int, values: np.ndarray) -> None:
        """Write float32 (row, feature) values, or (token, feature) for a ragged array."""
        shape = (self.tokens if array.ragged else self.rows), array.width
        if values.shape != shape:
            raise ValueError(f"{array.name} takes the shape {shape}, not {values.shape}")
        self._require_finite(array, layer, values)
        name = array.shard(layer, self.number)
        slots = array.slots(self.manifest.segment_rows, self.tokens)
        seal = write_shard(self.folder / name, values, array.chunk_rows, slots)
        with self._lock:
            self._seals[name] = seal
            if all(self._seals.values()):
                self._record({name: seal for name, seal in self._seals.items() if seal})

    def _require_finite(self, array: Array, layer: int, values: np.ndarray) -> None:
        blocks = np.array_split(values, -(-values.size // CHECK_VALUES))
        finite = np.concatenate([np.isfinite(block).all(axis=1) for block in blocks])
        if len(bad := np.flatnonzero(~finite)):
            rows = np.unique(token_rows(self.tables)[bad]) if array.ragged else bad
            rows = rows + self.manifest.span(self.number).start
            raise NotFiniteError(rows.tolist(), layer, array.name)

    def _record(self, files: dict[str, Seal]) -> None:
        for kind, table in self.tables.items():
            name = table_file(kind, self.number)
            kept = self.kept if kind == ROWS else None
            files[name] = kept or write_table(self.folder / name, table)
        sync_folders(self.folder, files)
        segment = Segment(rows=self.rows, tokens=self.tokens, prompts=self.prompts, files=files)
        save_record(self.folder, self.number, segment)


def other_length(folder: Path, manifest: Manifest) -> AqstoreError:
    return OtherRowsError(
        f"{folder} was finished with {manifest.rows:,} rows, and these are not the same rows. "
        f"Give the same data and --limit, or add further rows with --append. {ANEW}"
    )


def record_path(folder: Path, number: int) -> Path:
    return folder / RECORDS / f"{number}.json"


def save_record(folder: Path, number: int, segment: Segment) -> None:
    commit(folder, f"{RECORDS}/{number}.json", segment.model_dump_json())


def read_records(folder: Path) -> dict[int, Segment]:
    """The segments that claim to be written, in order. Their files are not checked."""
    records = {}
    for number in sorted(
        int(path.stem) for path in (folder / RECORDS).glob("*.json") if path.stem.isdecimal()
    ):
        try:
            records[number] = Segment.model_validate_json(record_path(folder, number).read_bytes())
        except (FileNotFoundError, ValidationError):
            continue
    return records
