"""A lexicon's ids count from 0, so appended rows must take theirs from the store."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

import pyarrow as pa

from aqstore.errors import AqstoreError
from aqstore.store.pieces import Origin
from aqstore.store.schemas import conform, joint_schema

SLOT = "{word}"


def renumbering(
    old: Origin, new: Origin, templates: Sequence[str]
) -> Callable[[pa.Table], pa.Table]:
    """An edit of the new rows: a word or template keeps its stored id, or gets an unused one."""
    ids = {"word_id": _word_ids(old, new), "template_id": _template_ids(old, new, templates)}

    def edit(rows: pa.Table) -> pa.Table:
        for name, stored in ids.items():
            cells = pa.array([stored[given] for given in rows[name].to_pylist()], pa.int64())
            rows = rows.set_column(rows.column_names.index(name), name, cells)
        return rows

    return edit


def _identified(origin: Origin, key: str, *others: str) -> Iterator[tuple[Any, ...]]:
    """Of each row that has an id in the column `key`: that id, and the other columns."""
    schema = joint_schema(origin.rows)
    if not pa.types.is_integer(kind := schema.field(key).type):
        raise AqstoreError(
            f"Column '{key}' holds {kind} in {origin.place}, so a lexicon's numbers cannot "
            "continue it. Append a table that has its own ids."
        )
    for table in origin.rows():
        rows = conform(table, schema)
        lines = zip(*(rows[name].to_pylist() for name in (key, *others)), strict=True)
        yield from (line for line in lines if line[0] is not None)


def _word_ids(old: Origin, new: Origin) -> dict[int, int]:
    stored: dict[str, int] = {}
    last = -1
    for number, word in _identified(old, "word_id", "word"):
        stored.setdefault(word, number)
        last = max(last, number)
    unused, words = count(last + 1), dict(_identified(new, "word_id", "word"))
    return {
        given: stored[word] if word in stored else next(unused) for given, word in words.items()
    }


def _template_ids(old: Origin, new: Origin, templates: Sequence[str]) -> dict[int, int]:
    """A store does not list its templates: an id's is the one that gives all its rows' texts."""
    columns = "template_id", "word", str(old.manifest.text_column)
    whole: dict[int, str] = {}
    for given, word, text in _identified(new, *columns):
        if given not in whole:  # with whatever a chat template has put around it
            before, found, after = text.partition(templates[given].replace(SLOT, word))
            whole[given] = before + templates[given] + after if found else templates[given]
    fitting: dict[int, list[int]] = {}
    for number, word, text in _identified(old, *columns):
        candidates = fitting.get(number, whole)
        fitting[number] = [t for t in candidates if whole[t].replace(SLOT, str(word)) == text]
    stored = {given: number for number in sorted(fitting)[::-1] for given in fitting[number]}
    unused = count(max(fitting) + 1)
    return {given: stored[given] if given in stored else next(unused) for given in sorted(whole)}
