"""What a store says about itself. Readers trust this, never the directory."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, ValidationError, model_validator

from aqstore.errors import AqstoreError
from aqstore.store.files import MANIFEST, Frozen, Seal, commit, damaged, digest_of
from aqstore.store.journal import settle
from aqstore.store.recipe import Part, Provenance, Recipe

FORMAT_VERSION = 2
TOKEN_POOL = "tokens"
CHAT_TEXT = "chat_text"  # the column of prompts as a chat template rendered them
RAGGED = "ragged"  # the Zarr group that has a subgroup for each segment

NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]*"
Name = Annotated[str, Field(pattern=f"^{NAME}$")]
# No part starts with a dot, so no name leads out of the store.
FileName = Annotated[str, Field(pattern=f"^_?{NAME}(/{NAME})*$")]


class Array(Frozen, frozen=True):
    """The activations of one site and pool: float32 (layer, row, feature).

    A ragged array has tokens in place of rows. With `heads`, features run head by head.
    """

    site: Name
    pool: Name
    layers: tuple[int, ...]
    width: PositiveInt
    chunk_rows: PositiveInt
    heads: PositiveInt | None = None
    ragged: bool = False

    @property
    def name(self) -> str:
        return f"{self.site}_{self.pool}"

    @property
    def row_bytes(self) -> int:
        """Of one row, or if ragged of one token, before compression."""
        return 4 * self.width * len(self.layers)

    def shard(self, layer: int, segment: int) -> str:
        position = self.layers.index(layer)
        if self.ragged:
            return f"{RAGGED}/{segment}/{self.name}/c/{position}/0/0"
        return f"{self.name}/c/{position}/{segment}/0"

    def slots(self, rows: int, tokens: int | None) -> int:
        """The chunks that so many rows, or if ragged so many tokens, take up."""
        return -(-((tokens or 0) if self.ragged else rows) // self.chunk_rows)


class Segment(Frozen, frozen=True):
    """The record of one finished segment."""

    rows: PositiveInt
    tokens: PositiveInt | None = None
    prompts: str | None = None
    files: dict[FileName, Seal]


class Manifest(Frozen, frozen=True):
    format: Literal["aqstore"] = "aqstore"
    version: int = FORMAT_VERSION
    finished: bool = False
    rows: PositiveInt | None
    segment_rows: PositiveInt
    arrays: tuple[Array, ...]
    columns: tuple[str, ...]
    text_column: str | None
    targets: tuple[str, ...] = ()
    group: str | None = None
    recipe: Recipe | None
    provenance: Provenance
    appended: tuple[Part, ...] = ()
    segments: tuple[Segment, ...] = ()
    files: dict[FileName, Seal] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _lists_every_segment(self) -> "Manifest":
        if self.finished and not 0 < len(self.segments) == self.segment_count:
            raise ValueError(f"it lists {len(self.segments)} of {self.segment_count} segments")
        for number, segment in enumerate(self.segments):
            if self.ragged and not segment.tokens:
                raise ValueError(f"segment {number} does not count its tokens")
            if not segment.files.keys() >= set(self.shards(number)):
                raise ValueError(f"segment {number} does not list all its shards")
        return self

    @property
    def segment_count(self) -> int:
        """0 for a stream whose end is not known yet."""
        return -(-(self.rows or 0) // self.segment_rows)

    @property
    def first_rows(self) -> int:
        """The rows that `recipe` made, before any were appended."""
        return (self.rows or 0) - sum(part.rows for part in self.appended)

    @property
    def ragged(self) -> bool:
        return any(array.ragged for array in self.arrays)

    def shards(self, segment: int) -> list[str]:
        return [array.shard(layer, segment) for array in self.arrays for layer in array.layers]

    def span(self, segment: int) -> slice:
        """The rows of a segment, or in an open stream the most that it may have."""
        start = segment * self.segment_rows
        stop = start + self.segment_rows
        return slice(start, min(stop, self.rows or stop))

    @property
    def seals(self) -> dict[str, Seal]:
        """Every file of the store but the manifest itself."""
        return self.files | {
            name: seal for part in self.segments for name, seal in part.files.items()
        }

    @property
    def digest(self) -> str:
        return _digest(self._as_written())

    def _as_written(self) -> dict[str, Any]:
        # An older store keeps its digest: it is not given the fields that came later.
        return self.model_dump(mode="json", exclude_unset=self.version < FORMAT_VERSION)

    def save(self, folder: Path) -> None:
        commit(folder, MANIFEST, json.dumps(self._as_written() | {"digest": self.digest}))

    @classmethod
    def load(cls, folder: Path) -> "Manifest":
        settle(folder)
        path = folder / MANIFEST
        if not path.is_file():
            cause = f"it has no {MANIFEST}" if folder.exists() else "there is no such folder"
            raise AqstoreError(f"{folder} is not a store: {cause}. `aqstore extract` makes one.")
        try:
            fields = json.loads(path.read_bytes())
        except ValueError as error:
            raise _unusable(path, "is not valid JSON") from error
        if not isinstance(fields, dict) or fields.get("format") != "aqstore":
            raise AqstoreError(f"{folder} is not a store: its {MANIFEST} is not aqstore's.")
        if fields.get("version") not in range(1, FORMAT_VERSION + 1):
            raise AqstoreError(
                f"{folder} has format version {fields.get('version')}, and this aqstore reads "
                f"up to version {FORMAT_VERSION}. Upgrade aqstore."
            )
        if fields.pop("digest", None) != _digest(fields):
            raise _unusable(path, "has been altered: it does not match its own digest")
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            first = error.errors()[0]
            raise _unusable(path, f"is invalid at {list(first['loc'])}: {first['msg']}") from error


def _unusable(path: Path, fault: str) -> AqstoreError:
    error = damaged(path, fault)
    error.remedy = "Nothing can be checked or repaired without it: fetch or make the store anew."
    return error


def _digest(fields: dict[str, Any]) -> str:
    # Remembering another target changes no data, so it must not make results stale.
    return digest_of({key: fields[key] for key in fields.keys() - {"targets", "group"}})
