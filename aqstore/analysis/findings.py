"""Collects what the analyses find: records, tables and remarks."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from aqstore.analysis.statistics import Undefined
from aqstore.analysis.sweeps import Record, Sweep


@dataclass(frozen=True)
class Analysis:
    """What `analyze` and `compare` give. docs/analysis.md lists the `records` and `tables`."""

    records: list[Record]
    tables: dict[str, pd.DataFrame]
    remarks: list[str]

    def __repr__(self) -> str:
        return f"<Analysis: {len(self.records):,} records; tables {', '.join(self.tables)}>"

    @cached_property
    def frame(self) -> pd.DataFrame:
        """One row for each record."""
        return pd.DataFrame(self.records).astype({"value": float})


def plain(value: Any) -> Any:
    """As JSON can hold it."""
    value = value.item() if isinstance(value, np.generic) else value
    unknown = value is pd.NA or (isinstance(value, float) and not math.isfinite(value))
    return None if unknown else value


def lines(table: pd.DataFrame) -> Iterator[Record]:
    """Each row, with its index, as the fields of a record."""
    for line in table.reset_index().to_dict("records"):
        yield {str(name): cell for name, cell in line.items()}


def stacked(by_layer: pd.DataFrame, name: str) -> pd.DataFrame:
    """A matrix with a column for each layer, as a tidy table."""
    return by_layer.melt(var_name="layer", value_name=name, ignore_index=False).infer_objects()


@dataclass
class Findings:
    """Of one sweep."""

    sweep: Sweep
    records: list[Record] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)

    @property
    def place(self) -> Record:
        return self.sweep.key | {"layer": self.sweep.layer, "head": self.sweep.head}

    @contextmanager
    def item(self, id: str, quantity: str, **shared: Any) -> Iterator[Callable[..., None]]:
        """Gives a function that records a `value`, of this `quantity` unless it names another.

        If the block finds the item undefined before that quantity has a record, it gets a null.
        """
        given = set()

        def record(value: Any, quantity: str = quantity, **fields: Any) -> None:
            given.add(quantity)
            reason = "it is not a finite number" if plain(value) is None else None
            found = {"id": id, "quantity": quantity, "value": value, "reason": reason}
            found |= self.place | {"sampled": self.sweep.sample.sampled} | shared | fields
            self.records.append({name: plain(cell) for name, cell in found.items()})

        try:
            yield record
        except Undefined as reason:
            if quantity not in given:
                record(None, reason=str(reason))

    def table(self, name: str, columns: pd.DataFrame) -> None:
        """Start a table, or add columns to it. Rows are matched by the index."""
        if name in self.tables:
            columns = self.tables[name].drop(columns=columns.columns, errors="ignore").join(columns)
        self.tables[name] = columns

    def tidy(self) -> Iterator[tuple[str, pd.DataFrame]]:
        """Each table, with columns that say which probe it is about."""
        for name, table in self.tables.items():
            table = table.reset_index(drop=not any(table.index.names))
            place = {k: v for k, v in self.place.items() if k not in table and v is not None}
            yield name, table.assign(**place)[[*place, *table]]
