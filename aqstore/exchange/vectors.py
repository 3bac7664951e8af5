"""A Parquet file's columns of vectors, as arrays."""

from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from aqstore.exchange.tensors import BLOCK_BYTES, Tensor


def read_parquet(path: Path) -> list[Tensor]:
    """Each column of lists of floats. The footer counts its values, and so gives its width."""
    with pq.ParquetFile(path) as file:
        footer, fields = file.metadata, list(filter(_holds_vectors, file.schema_arrow))
    groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
    leaves = {footer.schema.column(n).path.rsplit(".", 2)[0]: n for n in range(footer.num_columns)}
    tensors = []
    for field in fields:
        count = sum(group.column(leaves[field.name]).num_values for group in groups)
        shape = footer.num_rows, count // max(1, footer.num_rows)
        unpack = partial(_unpack, path, field.name, shape[1])
        dtype = np.dtype(field.type.value_type.to_pandas_dtype())
        tensors.append(Tensor(field.name, path, shape, dtype, unpack=unpack))
    return tensors


def _holds_vectors(field: pa.Field) -> bool:
    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType
    return isinstance(field.type, lists) and pa.types.is_floating(field.type.value_type)


def _unpack(path: Path, name: str, width: int, out: IO[bytes]) -> None:
    # Buffered, or else a row group's column is read whole.
    with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        for batch in file.iter_batches(max(1, BLOCK_BYTES // (4 * width)), columns=[name]):
            cells = batch[name]
            if cells.null_count or pc.unique(pc.list_value_length(cells)).to_pylist() != [width]:
                raise ValueError(f"the vectors in {name} are not all of one length.")
            out.write(cells.flatten().to_numpy(zero_copy_only=False).data)
