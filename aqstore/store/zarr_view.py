"""The metadata and coordinates that make a store a plain Zarr group, which xarray can open."""

import json
import re
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from aqstore.store.manifest import Manifest
from aqstore.store.shards import BLOSC

COORDINATE_CHUNK_ROWS = 2**18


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


def _coordinate(column: pa.ChunkedArray) -> np.ndarray:
    """Numbers as numbers, NaN where missing; all else as text, empty where missing."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_primitive(column.type) and not pa.types.is_temporal(column.type):
        return (column.cast(pa.float64(), safe=False) if column.null_count else column).to_numpy()
    texts = [_text(value) for value in column.to_pylist()]
    return np.array(texts, dtype=np.dtypes.StringDType())


def _text(value: object) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, default=str, ensure_ascii=False)
    return "" if value is None else str(value)


def zarr_files(manifest: Manifest, rows: pa.Table) -> dict[str, bytes]:
    """Every file of the Zarr group but the shards, by name."""
    memory: dict[str, Any] = {}
    group = zarr.create_group(memory)

    def add_coordinate(name: str, dimension: str, values: np.ndarray, **attributes: Any) -> None:
        group.create_array(
            name,
            data=values,
            chunks=(min(len(values), COORDINATE_CHUNK_ROWS),),
            dimension_names=[dimension],
            attributes=attributes,
            config={"write_empty_chunks": True},
        )

    sites = {array.site: array.layers for array in manifest.arrays}
    reserved = ["row", "layer", "feature", *(array.name for array in manifest.arrays)]
    reserved += [f"{site}_{axis}" for site in sites for axis in ("layer", "feature")]
    names = coordinate_names(manifest.columns, reserved)
    add_coordinate("row", "row", np.arange(manifest.rows))
    for column, name in names.items():
        add_coordinate(name, "row", _coordinate(rows[column]), column=column)
    for site, layers in sites.items():
        add_coordinate(f"{site}_layer", f"{site}_layer", np.array(layers))
    for array in manifest.arrays:
        group.create_array(
            array.name,
            shape=(len(array.layers), manifest.rows, array.width),
            dtype="float32",
            shards=(1, manifest.segment_rows, array.width),
            chunks=(1, array.chunk_rows, array.width),
            compressors=[
                BloscCodec(cname=BLOSC.cname, clevel=BLOSC.clevel, shuffle="shuffle", typesize=4),
                Crc32cCodec(),
            ],
            fill_value=np.nan,
            dimension_names=[f"{array.site}_layer", "row", f"{array.site}_feature"],
            attributes={"coordinates": " ".join(names.values())} if names else {},
        )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        zarr.consolidate_metadata(memory)
    # The root's metadata goes last: without it no Zarr reader takes the folder for a group.
    order = sorted(memory, key=lambda name: name == "zarr.json")
    return {name: memory[name].to_bytes() for name in order}
