"""The names in an export, and what it says about itself so that it can be imported again."""

from pathlib import Path
from typing import Literal

import pyarrow as pa
from pydantic import Field, ValidationError, model_validator

from aqstore.errors import AqstoreError
from aqstore.store.files import Frozen
from aqstore.store.manifest import Array
from aqstore.store.recipe import Provenance

KEY = b"aqstore"  # in the Parquet metadata of the rows
POSITION = "store_row"


def key(array: Array, layer: int) -> str:
    return f"{array.name}_{layer}"


def rows_file(export: Path) -> Path:
    """Parquet holds its own rows. The other formats have theirs beside them."""
    own = export.suffix.lower() == ".parquet"
    return export if own else export.with_name(f"{export.name}.rows.parquet")


def prompts_file(export: Path) -> Path:
    """Beside an export of tokens, whose rows do not repeat the texts."""
    return export.with_name(f"{export.name}.prompts.parquet")


class Note(Frozen, frozen=True):
    version: Literal[1] = 1
    arrays: tuple[Array, ...] = Field(min_length=1)  # with the exported layers alone
    position_column: str
    text_column: str | None
    targets: tuple[str, ...]
    group: str | None
    provenance: Provenance
    store_digest: str

    @model_validator(mode="after")
    def _could_be_a_store(self) -> "Note":
        if len({array.name for array in self.arrays}) < len(self.arrays):
            raise ValueError("its arrays are not distinct")
        for array in self.arrays:
            if not array.layers or list(array.layers) != sorted(set(map(abs, array.layers))):
                raise ValueError("its layers are not ascending")
        return self

    def onto(self, schema: pa.Schema) -> pa.Schema:
        return schema.with_metadata((schema.metadata or {}) | {KEY: self.model_dump_json()})

    @classmethod
    def of(cls, schema: pa.Schema, source: Path) -> "Note | None":
        text = (schema.metadata or {}).get(KEY)
        try:
            return cls.model_validate_json(text) if text else None
        except ValidationError as error:
            raise AqstoreError(
                f"{source} was altered, or exported by a newer aqstore. Upgrade, or export again."
            ) from error
