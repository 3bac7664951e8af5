"""Which line of a label file is for which row of a store."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal, InvalidOperation

import pandas as pd
import pyarrow as pa

from aqstore.errors import AqstoreError, listing
from aqstore.probing.settings import USUAL_TARGETS
from aqstore.prompts.columns import TEXT_NAMES
from aqstore.store.manifest import Manifest
from aqstore.store.templates import TEMPLATE_ID, WORD, plain_cells

ROW = "row"  # a row's position, in a store that has no such column
IDENTIFIER = re.compile(r"(?:.*[_ ])?id|row|word", re.I)
WHOLE_NUMBER = re.compile(r"([+-]?[0-9]{1,100})(?:\.0*)?")

Key = tuple[str | None, ...]


def plain_key(columns: Sequence[str], manifest: Manifest, source: str) -> tuple[str, ...]:
    """Of a file's columns, those that plainly name the store's rows."""
    shared = [name for name in columns if name in (*manifest.columns, ROW)]
    if manifest.text_column in shared:
        return (str(manifest.text_column),)
    others = [name for name in shared if name not in (*USUAL_TARGETS, "split")]
    found = [name for name in others if IDENTIFIER.fullmatch(name)]
    if WORD in shared:
        found = [name for name in (WORD, TEMPLATE_ID) if name in shared]
    elif not found and {*columns}.isdisjoint(TEXT_NAMES):  # or its lines are of single prompts
        found = others
    if WORD not in shared and len(found) != 1:
        both = f"Both have {listing(shared)}" if shared else "They have no column in common"
        raise AqstoreError(
            f"Say with --key which columns join {source} to the store. {both}; the key must have "
            "the same name in each."
        )
    for name in found:
        if name in manifest.renumbered or f"lexicon_{name}" in manifest.columns:
            raise AqstoreError(
                f"The store's {name} is not the one that its prompts came with. Join {source} by "
                f"another column, or give --key {','.join(found)} if it has the store's numbers."
            )
    return tuple(found)


class Join:
    """A key matches the same key, or else the only one that is another spelling of it."""

    def __init__(self, key: Sequence[str], schema: pa.Schema, file: pd.DataFrame) -> None:
        self.key = key
        self._spellings = [_spelling(schema.field(name).type) for name in key]
        self.lines: dict[Key, list[int]] = defaultdict(list)  # by the file's own keys
        cells = (file[name].astype(object).where(file[name].notna(), None) for name in key)
        for line, found in enumerate(self._keys(cells)):
            self.lines[found].append(line)
        self.matched: dict[Key, list[int]] = {}  # the same, by the store's keys
        self.respelled: dict[Key, Key] = {}

    def match(self, tables: Iterable[pa.Table]) -> None:
        """Go through the store's rows. Only keys that the file may mean are held."""
        alike: dict[Key, tuple[Key, ...]] = {_loose(k): () for k in self.lines if None not in k}
        for table in tables:
            for key in set(self.keys_of(table)):
                if (loose := _loose(key)) in alike and key not in alike[loose]:
                    alike[loose] += (key,)
        for key, lines in self.lines.items():
            stored = alike.get(_loose(key), ())
            if key in stored:
                self.matched.setdefault(key, []).extend(lines)
            elif len(stored) == 1 and _may_mean(key, only := stored[0], self.lines):
                self.matched.setdefault(only, []).extend(lines)
                self.respelled[key] = only

    @property
    def unmatched(self) -> list[Key]:
        return [key for key in self.lines if key not in self.matched and key not in self.respelled]

    def keys_of(self, table: pa.Table) -> Iterator[Key]:
        # A float32's shortest digits are what people write, and not those of its float64.
        floats = {c.name for c in table.schema if pa.types.is_float32(c.type)}
        return self._keys(
            table[name].cast(pa.string()).to_pylist()
            if name in floats
            else plain_cells(table, name)
            for name in self.key
        )

    def _keys(self, columns: Iterable[Iterable[object]]) -> Iterator[Key]:
        spelled = (
            [None if cell is None or cell == "" else spell(str(cell)) for cell in cells]
            for cells, spell in zip(columns, self._spellings, strict=True)
        )
        return zip(*spelled, strict=True)


def shown(key: Key) -> str:
    return "+".join("(empty)" if part is None else repr(part[:60]) for part in key)


def _may_mean(key: Key, stored: Key, given: Iterable[Key]) -> bool:
    """A file that has both 7 and 007 tells them apart, but a stray space is never meant."""
    return stored not in given or [part and part.strip() for part in key] == list(stored)


def _loose(key: Key) -> Key:
    """What is left of a key once a spreadsheet has saved it."""
    loose = tuple(part and _loose_part(part) for part in key)
    return key if loose == key else loose  # so that millions of keys are held once


def _loose_part(text: str) -> str:
    text = unicodedata.normalize("NFC", text).strip()
    if number := WHOLE_NUMBER.fullmatch(text):
        return str(int(number[1]))
    return text.lower() if text.lower() in ("true", "false") else text


def _spelling(kind: pa.DataType) -> Callable[[str], str]:
    """The one spelling of a value, where the store's column holds no text."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if pa.types.is_boolean(kind):
        return lambda text: {"1": "true", "0": "false"}.get(part := _loose_part(text), part)
    if pa.types.is_temporal(kind):
        return _time
    numeric = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    return _number if any(holds(kind) for holds in numeric) else str


def _number(text: str) -> str:
    if text.isascii() and text.isdecimal():
        return text.lstrip("0") or "0"
    with suppress(InvalidOperation):
        if (number := Decimal(text)).is_finite() and abs(number.adjusted()) < 100:
            return str(int(number)) if number == int(number) else f"{number.normalize():f}"
    return text


def _time(text: str) -> str:
    with suppress(ValueError):
        return datetime.fromisoformat(text.strip()).isoformat()
    return text
