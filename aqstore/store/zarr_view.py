"""The metadata and coordinates that make a store a plain Zarr group, which xarray can open."""

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from aqstore.store.files import ROWS, TOKEN_STATS, TOKENS
from aqstore.store.manifest import RAGGED, Array, Manifest
from aqstore.store.schemas import as_text, conform, joint_schema
from aqstore.store.shards import BLOSC
from aqstore.store.tables import Tables, token_rows

LEAST_COORDINATE_ROWS = 4096  # in a chunk, so that small segments do not make many files
METADATA = "zarr.json"


def coordinate_names(columns: Iterable[str], reserved: Iterable[str]) -> dict[str, str]:
    """Names that Zarr and xarray take, distinct even where file names ignore case."""
    taken = {name.lower() for name in reserved}
    escaped = {
        column: re.sub(r"[^A-Za-z0-9_]", "_", column).lstrip("_")[:100] or "column"
        for column in columns
    }
    # Names that need no escape choose first, so that they keep themselves.
    for column in sorted(escaped, key=lambda column: escaped[column] != column):
        while escaped[column].lower() in taken:
            escaped[column] += "_"
        taken.add(escaped[column].lower())
    return escaped


class ZarrView:
    """Makes every file of the Zarr group but the shards, holding one chunk of rows at a time."""

    def __init__(self, manifest: Manifest, tables: Tables) -> None:
        self.manifest, self.tables = manifest, tables
        self.schema = joint_schema(lambda: tables.each(ROWS))
        self.columns = tuple(self.schema.names)
        self._memory: dict[str, Any] = {}

    def files(self) -> Iterator[tuple[str, bytes]]:
        """Each file's name and content."""
        manifest, arrays = self.manifest, self.manifest.arrays
        reserved = ["row", "layer", "feature", RAGGED, *(array.name for array in arrays)]
        reserved += [f"{array.site}_{axis}" for array in arrays for axis in ("layer", "feature")]
        names = coordinate_names(self.columns, reserved)
        # On the group too, for a store whose arrays are all ragged.
        root = zarr.create_group(self._memory, attributes={"coordinates": " ".join(names.values())})
        pooled = [array for array in arrays if not array.ragged]
        _add_arrays(root, pooled, "row", manifest.rows or 0, manifest.segment_rows, names.values())
        yield from self._row_coordinates(root, names)
        if manifest.ragged:
            group = root.create_group(RAGGED)
            for number in range(manifest.segment_count):
                self._add_tokens(group.create_group(str(number)), number)
                yield from self._chunks()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
            zarr.consolidate_metadata(self._memory)
        # The root's metadata goes last: without it no Zarr reader takes the folder for a group.
        for name in sorted(self._memory, key=lambda name: name == METADATA):
            yield name, self._memory.pop(name).to_bytes()

    def _chunks(self) -> Iterator[tuple[str, bytes]]:
        """Hand over the chunks that Zarr has made so far."""
        for name in [name for name in self._memory if not name.endswith(METADATA)]:
            yield name, self._memory.pop(name).to_bytes()

    def _row_coordinates(
        self, root: zarr.Group, names: dict[str, str]
    ) -> Iterator[tuple[str, bytes]]:
        manifest, rows = self.manifest, self.manifest.rows or 0
        together = max(1, LEAST_COORDINATE_ROWS // manifest.segment_rows)
        numbers = range(manifest.segment_count)
        made: dict[str, zarr.Array] = {}
        for first in numbers[::together]:
            parts = (self.tables.read(ROWS, number) for number in numbers[first : first + together])
            table = pa.concat_tables(conform(part, self.schema) for part in parts)
            start = manifest.span(first).start
            chunk: dict[str, tuple[np.ndarray, dict[str, str]]] = {
                "row": (np.arange(start, start + len(table)), {})
            }
            for column, name in names.items():
                gaps = self.schema.field(column).nullable
                chunk[name] = _coordinate(table[column], gaps), {"column": column}
            for name, (values, attributes) in chunk.items():
                if name in made:
                    made[name][start : start + len(values)] = values
                else:
                    made[name] = _add_coordinate(root, name, "row", values, rows, attributes)
            yield from self._chunks()

    def _add_tokens(self, group: zarr.Group, number: int) -> None:
        tokens = self.tables.read(TOKENS, number)
        rows = token_rows({TOKEN_STATS: self.tables.read(TOKEN_STATS, number)})
        coordinates = {"token_row": rows + self.manifest.span(number).start}
        for name in ("token_id", "start", "end"):
            coordinates[name] = tokens[name].cast(pa.int64()).fill_null(-1).to_numpy()
        for name, values in coordinates.items():
            _add_coordinate(group, name, "token", values, len(values))
        ragged = [array for array in self.manifest.arrays if array.ragged]
        _add_arrays(group, ragged, "token", len(tokens), len(tokens), coordinates)


def _coordinate(column: pa.ChunkedArray, gaps: bool) -> np.ndarray:
    """Numbers as numbers, NaN where missing; all else as text, empty where missing."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_primitive(column.type) and not pa.types.is_temporal(column.type):
        return (column.cast(pa.float64(), safe=False) if gaps else column).to_numpy()
    texts = ["" if value is None else as_text(value) for value in column.to_pylist()]
    return np.array(texts, dtype=np.dtypes.StringDType())


def _add_coordinate(
    group: zarr.Group,
    name: str,
    dimension: str,
    first_chunk: np.ndarray,
    length: int,
    attributes: dict[str, Any] | None = None,
) -> zarr.Array:
    coordinate = group.create_array(
        name,
        shape=(length,),
        dtype=first_chunk.dtype,
        chunks=first_chunk.shape,
        dimension_names=[dimension],
        attributes=attributes,
        config={"write_empty_chunks": True},
    )
    coordinate[: len(first_chunk)] = first_chunk
    return coordinate


def _add_arrays(
    group: zarr.Group,
    arrays: Sequence[Array],
    dimension: str,
    length: int,
    shard_length: int,
    coordinates: Iterable[str],
) -> None:
    for site, layers in {array.site: array.layers for array in arrays}.items():
        _add_coordinate(group, f"{site}_layer", f"{site}_layer", np.array(layers), len(layers))
    for array in arrays:
        heads = {"heads": array.heads} if array.heads else {}
        group.create_array(
            array.name,
            shape=(len(array.layers), length, array.width),
            dtype="float32",
            shards=(1, array.slots(shard_length, shard_length) * array.chunk_rows, array.width),
            chunks=(1, array.chunk_rows, array.width),
            compressors=[
                BloscCodec(cname=BLOSC.cname, clevel=BLOSC.clevel, shuffle="shuffle", typesize=4),
                Crc32cCodec(),
            ],
            fill_value=np.nan,
            dimension_names=[f"{array.site}_layer", dimension, f"{array.site}_feature"],
            attributes={"coordinates": " ".join(coordinates), **heads},
        )
