"""Which of the rows offered to a store it has already, as when a file has grown since."""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import pyarrow as pa

from aqstore.errors import AqstoreError, listing
from aqstore.store.pieces import Origin
from aqstore.store.recipe import labelled

Row = dict[str, Any]


def held_rows(
    folder: Path, offered: Callable[[int], Iterable[pa.Table]], generated: Collection[str] = ()
) -> int:
    """How many of the first rows offered repeat, whole, what one run or several put in the store.

    `offered` gives the rows from a position on. Columns of `generated` ids are not compared, nor
    those that `label` has set.
    """
    store, held = Origin.at(folder), 0
    manifest = store.manifest
    sizes = [source.rows for source in manifest.sources]
    sizes = sizes if sum(sizes) == manifest.first_rows else [manifest.first_rows]
    sizes += [part.rows for part in manifest.appended]
    new, text = _rows(offered(held)), str(manifest.text_column)
    for start, stop in pairwise(accumulate(sizes, initial=0)):
        changed = _changed_columns(_rows(store.rows(start, stop)), new, text)
        if changed is None:
            new = _rows(offered(held))
        elif changed := changed.difference(generated, labelled(manifest.labels)):
            raise AqstoreError(
                f"{folder} already has these prompts, with other values in the column "
                f"{listing(sorted(changed))}. Appending would repeat them. Change the stored "
                "values with `aqstore label`, or choose another --out."
            )
        else:
            held += stop - start
    return held


def _rows(tables: Iterable[pa.Table]) -> Iterator[Row]:
    return (row for table in tables for row in table.to_pylist())


def _changed_columns(stored: Iterable[Row], new: Iterator[Row], text: str) -> set[str] | None:
    """Over as many new rows as are stored. None if they are not the same prompts."""
    changed: set[str] = set()
    for old in stored:
        row = next(new, None)
        if row is None or row.get(text) != old[text]:
            return None
        # NaN, in a list, is unequal to itself.
        unequal = (name for name in old | row if old.get(name) != row.get(name))
        changed.update(name for name in unequal if repr(old.get(name)) != repr(row.get(name)))
    return changed
