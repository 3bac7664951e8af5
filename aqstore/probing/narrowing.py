"""A store with only the columns that a run uses. A million prompts' texts outweigh a budget."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import xxhash

from aqstore.probing.heap import release_freed_memory
from aqstore.store.files import ROWS
from aqstore.store.reader import Store
from aqstore.store.schemas import join
from aqstore.store.selection import column_name
from aqstore.store.tokens import TokenStore


def own_name(store: Store, name: str) -> str:
    """A column's own name, found without reading any rows."""
    return column_name(pd.DataFrame(columns=list(store.manifest.columns)), name)


def narrowed(store: Store, wanted: Collection[str]) -> Store:
    """The same rows with those of the `wanted` columns that it has, and `text_keys`."""
    if isinstance(store, TokenStore):  # which holds no texts, and derives its columns together
        return store
    loosely = {name.strip().lower() for name in wanted}
    columns = [name for name in store.manifest.columns if name.strip().lower() in loosely]
    return _Narrow(store, columns)


def text_keys(store: Store) -> pd.Series | None:
    """A number for each row, equal where texts are, and missing where there is no text."""
    if not (text := store.manifest.text_column):
        return None
    return store.text_keys() if isinstance(store, _Narrow) else store.rows[text]


class _Narrow(Store):
    def __init__(self, store: Store, columns: list[str]) -> None:
        super().__init__(store.place, store.manifest)
        self.positions, self._arrays = store.positions, tuple(store.arrays())
        text, parts, keys = store.manifest.text_column, [], []
        for table in store.tables.each(ROWS):
            parts.append(table.select(columns))
            keys += [hashes(_each(table[text]))] if text else []
        self._keys = np.concatenate(keys or [np.zeros(0, np.uint64)])
        self._narrow = join(parts).to_pandas()
        del parts
        release_freed_memory(len(self))

    def _read(self, table: str) -> pd.DataFrame:
        return self._narrow if table == ROWS else super()._read(table)

    def text_keys(self) -> pd.Series:
        keys = self._keys[self.positions]
        return pd.Series(pd.arrays.IntegerArray(keys, mask=keys == 0))


def hashes(texts: Iterable[object]) -> np.ndarray:
    """0 stands for no text."""
    digests = (
        0 if t is None or t == "" else xxhash.xxh3_64_intdigest(str(t).encode()) for t in texts
    )
    return np.fromiter(digests, np.uint64)


def _each(cells: pa.ChunkedArray) -> Iterator[object]:
    for start in range(0, len(cells), 1024):
        yield from cells[start : start + 1024].to_pylist()
