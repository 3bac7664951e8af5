"""What a store says about itself. Readers trust this, never the directory."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, ValidationError, model_validator

from aqstore.errors import AqstoreError
from aqstore.store.files import Frozen, Seal, commit, damaged, digest_of

FORMAT_VERSION = 1
MANIFEST = "manifest.json"

NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]*"
Name = Annotated[str, Field(pattern=f"^{NAME}$")]
# No part starts with a dot, so no name leads out of the store.
FileName = Annotated[str, Field(pattern=f"^_?{NAME}(/{NAME})*$")]


class Array(Frozen, frozen=True):
    """The activations of one site and pool: float32 (layer, row, feature)."""

    site: Name
    pool: Name
    layers: tuple[int, ...]
    width: PositiveInt
    chunk_rows: PositiveInt

    @property
    def name(self) -> str:
        return f"{self.site}_{self.pool}"

    @property
    def row_bytes(self) -> int:
        return 4 * self.width * len(self.layers)

    def shard(self, layer: int, segment: int) -> str:
        return f"{self.name}/c/{self.layers.index(layer)}/{segment}/0"


class Recipe(Frozen, frozen=True):
    """All that decides an extraction's values, and nothing else."""

    weights: str
    tokenizer: str
    dtype: str
    sites: tuple[str, ...]
    pools: tuple[str, ...]
    layers: tuple[int, ...]
    prompts: str
    columns: dict[str, str]

    def differences(self, other: "Recipe") -> Iterator[str]:
        """Where this, the stored recipe, differs from `other`."""
        for field in ("weights", "tokenizer", "dtype", "sites", "pools", "layers"):
            if (stored := getattr(self, field)) != (asked := getattr(other, field)):
                label = "model weights" if field == "weights" else field
                yield f"{label} (stored {_plain(stored)}, asked {_plain(asked)})"
        if self.prompts != other.prompts:
            yield "the prompts"
        else:
            changed = {name for name, _ in self.columns.items() ^ other.columns.items()}
            yield from (f"column '{name}'" for name in sorted(changed))


def _plain(value: str | tuple[object, ...]) -> str:
    return value if isinstance(value, str) else ",".join(map(str, value))


class Provenance(Frozen, frozen=True):
    """Where the values came from, for people. Resuming compares none of it."""

    model: str | None = None
    tokenizer: str | None = None
    dataset: str | None = None
    device: str | None = None
    batching: str | None = None
    libraries: dict[str, str]


class Segment(Frozen, frozen=True):
    """The record of one finished segment."""

    rows: PositiveInt
    files: dict[FileName, Seal]


class Manifest(Frozen, frozen=True):
    format: Literal["aqstore"] = "aqstore"
    version: int = FORMAT_VERSION
    finished: bool = False
    rows: PositiveInt
    segment_rows: PositiveInt
    arrays: tuple[Array, ...]
    columns: tuple[str, ...]
    text_column: str | None
    targets: tuple[str, ...] = ()
    group: str | None = None
    recipe: Recipe | None
    provenance: Provenance
    segments: tuple[Segment, ...] = ()
    files: dict[FileName, Seal] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _lists_every_segment(self) -> "Manifest":
        if self.finished and len(self.segments) != self.segment_count:
            raise ValueError(f"it lists {len(self.segments)} of {self.segment_count} segments")
        for number, segment in enumerate(self.segments):
            shards = {array.shard(layer, number) for array in self.arrays for layer in array.layers}
            if not shards <= segment.files.keys():
                raise ValueError(f"segment {number} does not list all its shards")
        return self

    @property
    def segment_count(self) -> int:
        return -(-self.rows // self.segment_rows)

    def span(self, segment: int) -> slice:
        """The rows of a segment."""
        start = segment * self.segment_rows
        return slice(start, min(start + self.segment_rows, self.rows))

    @property
    def seals(self) -> dict[str, Seal]:
        """Every file of the store but the manifest itself."""
        return self.files | {
            name: seal for part in self.segments for name, seal in part.files.items()
        }

    @property
    def digest(self) -> str:
        return _digest(self.model_dump(mode="json"))

    def save(self, folder: Path) -> None:
        commit(folder, MANIFEST, json.dumps(self.model_dump(mode="json") | {"digest": self.digest}))

    @classmethod
    def load(cls, folder: Path) -> "Manifest":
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
        if fields.get("version") != FORMAT_VERSION:
            raise AqstoreError(
                f"{folder} has format version {fields.get('version')}, and this aqstore reads "
                f"version {FORMAT_VERSION}. Upgrade aqstore."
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
