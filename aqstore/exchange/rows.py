"""A selection's columns as Arrow tables, a segment at a time."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from aqstore.console import log
from aqstore.exchange.notes import POSITION
from aqstore.store.categories import Forgetting
from aqstore.store.files import ROWS
from aqstore.store.reader import Store
from aqstore.store.schemas import conform, joint_schema
from aqstore.store.selection import FAULTS
from aqstore.store.tables import as_table
from aqstore.store.tokens import TokenStore

TOKENS_AT_ONCE = 2**16


class RowTables:
    """Every column, after a first with each row's position in the whole store."""

    def __init__(self, store: Store) -> None:
        self.store, self._tokens = store, None
        if isinstance(store, TokenStore):  # their labels are aligned over the whole store
            for name, fault in (rows := store.rows).attrs.get(FAULTS, {}).items():
                log.warning(f"The column '{name}' goes with the prompts, not the tokens: {fault}")
            self._tokens = as_table(rows)
            # Each row group would repeat all of a dictionary.
            self._own = pa.schema(map(_decoded, self._tokens.schema), self._tokens.schema.metadata)
        else:
            self._own = joint_schema(lambda: store.tables.each(ROWS))
        self.position_column = POSITION
        while self.position_column in self._own.names:
            self.position_column += "_"
        self.schema = self._own.insert(0, pa.field(self.position_column, pa.int64()))

    def __iter__(self) -> Iterator[pa.Table]:
        for positions, table in self._parts():
            columns = conform(table, self._own).columns
            yield pa.table([positions, *columns], schema=self.schema)

    def _parts(self) -> Iterator[tuple[np.ndarray, pa.Table]]:
        positions, size = self.store.positions, self.store.manifest.segment_rows
        if self._tokens is not None:
            for start in range(0, len(positions), TOKENS_AT_ONCE):
                span = slice(start, start + TOKENS_AT_ONCE)
                yield positions[span], self._tokens[span]
        else:
            forget = Forgetting(self.store)
            for part in np.split(positions, np.flatnonzero(np.diff(positions // size)) + 1):
                table = self.store.tables.read(ROWS, int(part[0]) // size)
                yield part, forget(table.take(part % size))


def _decoded(field: pa.Field) -> pa.Field:
    return field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field
