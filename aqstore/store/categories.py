"""A column of categories lists them all, and so would name the values of rows that are left out."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from aqstore.store.reader import Store


@dataclass(frozen=True)
class Forgetting:
    """An edit of a selection's rows, which keeps only the categories that it has, in order."""

    store: Store

    @cached_property
    def _used(self) -> dict[str, pa.Array]:
        return {
            str(name): pa.array(cells.cat.remove_unused_categories().cat.categories)
            for name, cells in self.store.rows.select_dtypes("category").items()
        }

    def __call__(self, rows: pa.Table) -> pa.Table:
        if len(self.store) == self.store.manifest.rows:
            return rows
        for number, column in enumerate(rows.schema):
            if pa.types.is_dictionary(kind := column.type) and column.name in self._used:
                used = self._used[column.name].cast(kind.value_type)
                codes = pc.index_in(rows[number].cast(kind.value_type), used).combine_chunks()
                cells = pa.DictionaryArray.from_arrays(codes, used, ordered=kind.ordered)
                rows = rows.set_column(number, column.name, cells.cast(kind))
        return rows
