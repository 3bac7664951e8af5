"""What a store says about itself. Readers trust this, never the directory."""

import json
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, ValidationError

from aqstore.errors import AqstoreError
from aqstore.store.claims import false_claims
from aqstore.store.files import MANIFEST, RESULTS, Frozen, Seal, commit, damaged, digest_of
from aqstore.store.limits import absurd, is_crowded
from aqstore.store.places import Place, locate
from aqstore.store.recipe import Labels, Part, Provenance, Recipe, Source

FORMAT_VERSION = 3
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

    @property
    def chunk_bytes(self) -> int:
        return 4 * self.width * self.chunk_rows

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
    sources: tuple[Source, ...] = ()
    renumbered: tuple[str, ...] = ()
    labels: tuple[Labels, ...] = ()
    segments: tuple[Segment, ...] = ()
    files: dict[FileName, Seal] = Field(default_factory=dict)
    results: dict[Name, dict[FileName, Seal]] = Field(default_factory=dict)

    @property
    def segment_count(self) -> int:
        """0 for a stream whose end is not known yet."""
        return -(-(self.rows or 0) // self.segment_rows)

    @property
    def first_rows(self) -> int:
        """The rows that `recipe` made, before any were appended."""
        return (self.rows or 0) - sum(part.rows for part in self.appended)

    @property
    def tokens(self) -> int:
        """0 unless an array is ragged."""
        return sum(segment.tokens or 0 for segment in self.segments)

    @property
    def ragged(self) -> bool:
        return any(array.ragged for array in self.arrays)

    def segment_lines(self, array: Array) -> list[int]:
        """Each segment's rows, or in a ragged array its tokens."""
        return [(part.tokens or 0) if array.ragged else part.rows for part in self.segments]

    def shards(self, segment: int) -> list[str]:
        return [array.shard(layer, segment) for array in self.arrays for layer in array.layers]

    def span(self, segment: int) -> slice:
        """The rows of a segment, or in an open stream the most that it may have."""
        start = segment * self.segment_rows
        stop = start + self.segment_rows
        return slice(start, min(stop, self.rows or stop))

    @property
    def result_files(self) -> dict[str, Seal]:
        """Of the probe runs that were sent along."""
        runs = self.results.items()
        return {f"{RESULTS}/{run}/{name}": seal for run, own in runs for name, seal in own.items()}

    @property
    def seals(self) -> dict[str, Seal]:
        """Every file of the store but the manifest itself."""
        parts = {name: seal for part in self.segments for name, seal in part.files.items()}
        return self.files | parts | self.result_files

    @property
    def digest(self) -> str:
        return _digest(self._as_written())

    def finished_with(self, columns: tuple[str, ...], files: dict[str, Seal]) -> "Manifest":
        """Once its Zarr `files` are written. Whatever is changed takes the present version."""
        done = {"version": FORMAT_VERSION, "finished": True, "columns": columns, "files": files}
        return self.model_copy(update=done)

    def _as_written(self) -> dict[str, Any]:
        # An older store keeps its digest: it is not given the fields that came later.
        return self.model_dump(mode="json", exclude_unset=self.version < FORMAT_VERSION)

    def text(self) -> str:
        """As it is stored. Nothing is written that a reader would refuse."""
        if claim := next(false_claims(self), None):
            raise AqstoreError(f"This store is beyond the format's limits: {claim}.")
        fields = self._as_written()
        return json.dumps(fields | {"digest": _digest(fields)})

    def save(self, folder: Path) -> None:
        commit(folder, MANIFEST, self.text())

    @classmethod
    def load(cls, store: str | PathLike[str] | Place) -> "Manifest":
        place = locate(store)
        return cls.parse(place.manifest(), place)

    @classmethod
    def parse(cls, content: bytes, place: Place) -> "Manifest":
        if is_crowded(content):
            raise absurd(place.label(MANIFEST), "has millions of tiny values")
        try:
            fields = json.loads(content)
        except (ValueError, RecursionError) as error:
            if b'"aqstore"' in content or not content.strip():
                raise _unusable(place, "is not valid JSON") from error
            fields = None  # such as a server's page for logging in
        if not isinstance(fields, dict) or fields.get("format") != "aqstore":
            raise place.not_a_store(f"its {MANIFEST} is not aqstore's")
        if fields.get("version") not in range(1, FORMAT_VERSION + 1):
            raise AqstoreError(
                f"{place} has format version {fields.get('version')!r:.20}, and this aqstore reads "
                f"up to version {FORMAT_VERSION}. Upgrade aqstore."
            )
        if fields.pop("digest", None) != _digest(fields):
            raise _unusable(place, "has been altered: it does not match its own digest")
        try:
            manifest = cls.model_validate(fields)
        except ValidationError as error:
            first = error.errors()[0]
            raise _unusable(place, f"is invalid at {list(first['loc'])}: {first['msg']}") from error
        if claim := next(false_claims(manifest), None):
            raise _unusable(place, f"is invalid: {claim}")
        return manifest


def _unusable(place: Place, fault: str) -> AqstoreError:
    error = damaged(place.label(MANIFEST), fault)
    error.remedy = "Nothing can be checked or repaired without it: fetch or make the store anew."
    return error


def _digest(fields: dict[str, Any]) -> str:
    # These change no data, so they must not make results stale.
    return digest_of({key: fields[key] for key in fields.keys() - {"targets", "group", "results"}})
