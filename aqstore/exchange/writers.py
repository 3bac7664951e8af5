"""One writer for each format. The libraries' own want every value in memory at once."""

import json
import zipfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import IO, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from aqstore.errors import AqstoreError
from aqstore.exchange.choosing import Chosen
from aqstore.exchange.notes import key
from aqstore.store.manifest import Array
from aqstore.store.reader import TILE_BYTES, Store

ROW_GROUP_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Values:
    """The activations to write. `advance` hears of each byte that is read."""

    store: Store
    chosen: Chosen
    advance: Callable[[int], object]

    @property
    def layers(self) -> dict[str, tuple[Array, int]]:
        return {key(array, n): (array, n) for array, layers in self.chosen.items() for n in layers}

    def copy(self, array: Array, layer: int, file: IO[bytes]) -> None:
        for tile in self.store.tiles(array, layer, max(1, TILE_BYTES // (4 * array.width))):
            values = tile.read()
            file.write(values.data.cast("B"))
            self.advance(values.nbytes)


def row_bytes(chosen: Chosen) -> int:
    return sum(4 * array.width * len(layers) for array, layers in chosen.items())


def _npy_header(file: IO[bytes], *shape: int) -> None:
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)


def write_npy(file: BinaryIO, values: Values) -> None:
    ((array, layers),) = values.chosen.items()
    _npy_header(file, len(layers), len(values.store), array.width)
    for layer in layers:
        values.copy(array, layer, file)


def write_npz(file: BinaryIO, values: Values) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name, (array, layer) in values.layers.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _npy_header(member, len(values.store), array.width)
                values.copy(array, layer, member)


def write_safetensors(file: BinaryIO, values: Values) -> None:
    entries, end, rows = {}, 0, len(values.store)
    for name, (array, _) in values.layers.items():
        offsets = [end, end := end + 4 * rows * array.width]
        entries[name] = {"dtype": "F32", "shape": [rows, array.width], "data_offsets": offsets}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)  # aligned values can be mapped without a copy
    file.write(len(header).to_bytes(8, "little") + header)
    for array, layer in values.layers.values():
        values.copy(array, layer, file)


def write_parquet(
    file: BinaryIO, schema: pa.Schema, tables: Iterable[pa.Table], values: Values | None = None
) -> None:
    """The rows, with a column of vectors for each layer of `values`."""
    own, layers = schema.names, values.layers if values else {}
    for name, (array, _) in layers.items():
        if name in own:
            raise AqstoreError(f"A column is named {name}, as a layer is. Export another format.")
        schema = schema.append(pa.field(name, pa.list_(pa.float32(), array.width)))
    # Floats seldom repeat, so a dictionary of them is time lost.
    options = {"compression": "zstd", "use_dictionary": own, "write_statistics": own}
    with pq.ParquetWriter(file, schema, **options) as writer:
        for table in tables:
            step = max(1, ROW_GROUP_BYTES // row_bytes(values.chosen)) if values else len(table)
            for start in range(0, len(table), step):
                part = table.slice(start, step)
                vectors = _vectors(values, part[0].to_numpy()) if values else []
                writer.write_table(pa.table([*part.columns, *vectors], schema=schema))


def _vectors(values: Values, positions: np.ndarray) -> list[pa.Array]:
    rows, columns = values.store.at(positions), []
    for array, layer in values.layers.values():
        (tile,) = rows.tiles(array, layer, len(rows))
        columns.append(pa.FixedSizeListArray.from_arrays(tile.read().ravel(), array.width))
        values.advance(columns[-1].nbytes)
    return columns
