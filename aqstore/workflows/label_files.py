"""A file of labels, read in the terms of one store."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from aqstore.console import log, quiet
from aqstore.errors import AqstoreError, listing
from aqstore.prompts.cells import as_truths
from aqstore.prompts.columns import fold
from aqstore.prompts.doubts import warn_of_doubts
from aqstore.prompts.lexicon import tiers
from aqstore.prompts.tables import read_table
from aqstore.prompts.text import File
from aqstore.store.pieces import Origin
from aqstore.store.schemas import join, joint_schema, with_columns
from aqstore.store.selection import Names, column_name, names
from aqstore.store.tables import as_table
from aqstore.workflows.keys import ROW, Join, plain_key, shown

TYPED_BY_HAND = (".csv", ".tsv", ".txt", ".xlsx")  # where spaces around a label are a slip


class LabelFile:
    """Its `values`, under the store's names for its columns, and which rows they are for."""

    def __init__(self, origin: Origin, source: Any, key: Names | None) -> None:
        self.origin, text = origin, origin.manifest.text_column
        self.name = Path(source).name if isinstance(source, str | os.PathLike) else None
        self.label = self.name or "the table"
        self._stored = pd.DataFrame(columns=[*dict.fromkeys([*origin.manifest.columns, ROW])])
        self.key = tuple(column_name(self._stored, self._stored_name(name)) for name in names(key))
        if not self.key:
            with quiet():  # it is read again below
                given = [*map(str, self._read(source, text))]
            self.key = plain_key(given, origin.manifest, self.label)
        # The key is read as text, since a type that fits the file need not fit the store.
        self.frame = self._read(source, *self.key, text)
        if absent := [name for name in self.key if name not in self.frame]:
            raise AqstoreError(
                f"{self.label} has no column '{absent[0]}'. It has {listing(self.frame, 40)}."
            )
        if len(self.frame.columns) == len(self.key):
            raise AqstoreError(f"{self.label} has no column to set, but only the key. Add one.")
        if "score" in self.frame and "tier" not in self.frame and self._tiers_follow_scores():
            self.frame["tier"] = self._new_tiers()
        values, schema = self.frame.drop(columns=list(self.key)), joint_schema(self.rows)
        if self.name and File(self.name, "").suffix in TYPED_BY_HAND:
            for name in values.columns.difference([text or "", "span"]):
                if isinstance(values[name].dtype, pd.StringDtype):
                    values[name] = values[name].str.strip().replace("", None)
                if name in schema.names and schema.field(name).type == pa.bool_():
                    values[name] = as_truths(values[name])
        warn_of_doubts(values, self.label, [text or ""])
        self.values = as_table(values)
        self.join = Join(self.key, schema, self.frame)
        self.join.match(self.rows())
        self._require_matches()
        self._require_agreement()

    def _read(self, source: Any, *as_text: str | None) -> pd.DataFrame:
        frame = read_table(source, [name for name in as_text if name], *self._stored)
        frame = frame.rename(columns=self._stored_name)
        if frame.columns.has_duplicates:
            repeated = listing(frame.columns[frame.columns.duplicated()])
            raise AqstoreError(f"{self.label}: more than one column is {repeated}. Rename one.")
        return frame

    def _tiers_follow_scores(self) -> bool:
        """As a lexicon's do, which new scores would leave stale."""
        if "score" in self.key or not {"score", "tier"} <= {*self.origin.manifest.columns}:
            return False
        stored = join([table.select(["score", "tier"]) for table in self.origin.rows()]).to_pandas()
        made = tiers(stored["score"])
        return made is not None and made.astype("string").equals(stored["tier"].astype("string"))

    def _new_tiers(self) -> pd.Series:
        if (made := tiers(self.frame["score"])) is None:
            raise AqstoreError(
                f"The store's tiers follow from its scores, and those of {self.label} are not "
                "numbers from 0 to 1. Add a 'tier' column, or rename 'score'."
            )
        return made

    def _stored_name(self, name: str) -> str:
        with suppress(AqstoreError):
            return column_name(self._stored, name)
        alike = [own for own in self._stored if fold(own) == fold(name)]
        return str(alike[0]) if len(alike) == 1 else name

    def rows(self) -> Iterator[pa.Table]:
        """Each segment's table, with the rows' positions if those are the key."""
        manifest = self.origin.manifest
        for number, table in enumerate(self.origin.tables.each()):
            if ROW in self.key and ROW not in manifest.columns:
                table = with_columns(table, pa.table({ROW: np.r_[manifest.span(number)]}))
            yield table

    def matches(self) -> Iterator[tuple[pa.Table, np.ndarray]]:
        """Each segment's table, and for each of its rows a place in `values`, or −1."""
        return zip(self.origin.tables.each(), self._lines, strict=True)

    @cached_property
    def _lines(self) -> list[np.ndarray]:
        find, kind = self.join.matched.get, np.min_scalar_type(-len(self.values))
        return [
            np.array([find(key, [-1])[0] for key in self.join.keys_of(table)], kind)
            for table in self.rows()
        ]

    def _require_matches(self) -> None:
        join, by = self.join, "+".join(self.key)
        if not join.matched:
            stored = dict.fromkeys(join.keys_of(next(self.rows())))
            raise AqstoreError(
                f"No {by} of {self.label} is in the store. The file has "
                f"{listing(map(shown, join.lines), 3)}, and the store has such as "
                f"{listing(map(shown, [*stored][:3]))}. Check the file and --key."
            )
        if join.respelled:
            given, stored_as = next(iter(join.respelled.items()))
            log.info(
                f"Keys that the store spells otherwise: {len(join.respelled):,}, such as "
                f"{shown(given)} for {shown(stored_as)}."
            )
        if unmatched := join.unmatched:
            log.warning(
                f"Keys of {self.label} that match no {by} in the store: "
                f"{listing(map(shown, unmatched))}."
            )

    def _require_agreement(self) -> None:
        repeats = {key: lines for key, lines in self.join.matched.items() if len(lines) > 1}
        faults = []
        for name in self.values.column_names if repeats else ():
            cells = [*map(repr, self.values[name].to_pylist())]
            for key, lines in repeats.items():
                if len({cells[line] for line in lines}) > 1:
                    places = self.frame.index[sorted(lines)]
                    faults.append(f"{name} for {shown(key)} ({places.name}s {listing(places, 4)})")
        if faults:
            raise AqstoreError(
                f"{self.label} gives more than one {listing(faults, 5)}. Keep one of each, or "
                f"give a --key that tells them apart, as {','.join(self.key)} does not."
            )
