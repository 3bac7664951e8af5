"""A store does not list its templates, but its words and texts give them away."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, combinations, islice, pairwise
from typing import Any

import pyarrow as pa

from aqstore.store.schemas import as_text, is_text

WORD, WORD_ID, TEMPLATE_ID = "word", "word_id", "template_id"
MOST_READINGS = 255  # of one text: every choice of slots among eight occurrences of its word

Template = tuple[str, ...]  # the text around its slots, so that `word.join` fills it
Rows = Callable[[], Iterable[pa.Table]]  # can be gone through again and again


def plain_cells(table: pa.Table, name: str | None) -> list[Any]:
    """A column as whole numbers and text, whatever type it was saved in. None where it is blank."""
    if name not in table.column_names:
        return [None] * len(table)
    cells = table[name].to_pylist()
    if is_text(table[name].type):
        return [cell or None for cell in cells]
    return cells if pa.types.is_integer(table[name].type) else [*map(_plain, cells)]


def _plain(cell: Any) -> int | str | None:
    if cell is None or cell != cell:
        return None
    whole = isinstance(cell, float) and cell.is_integer() and abs(cell) <= 2**53
    return int(cell) if whole or type(cell) is int else as_text(cell)


def fitting_templates(rows: Rows, text_column: str | None) -> dict[Any, list[Template]]:
    """For each `template_id`, the templates that give all its rows' texts, the simplest first.

    Several do only if each of its words also occurs in the template's own text.
    """
    plainest: dict[Any, tuple[str, list[str]]] = {}
    for number, word, text in _filled(rows, text_column):
        parts = text.split(word)
        if number not in plainest or len(parts) < len(plainest[number][1]):
            plainest[number] = word, parts
    fitting = {number: _readings(*found) for number, found in plainest.items()}
    for number, word, text in _filled(rows, text_column):
        fitting[number] = [template for template in fitting[number] if word.join(template) == text]
    return fitting


def _filled(rows: Rows, text_column: str | None) -> Iterator[tuple[Any, str, str]]:
    for table in rows():
        columns = (plain_cells(table, name) for name in (TEMPLATE_ID, WORD, text_column))
        lines = (line for line in zip(*columns, strict=True) if None not in line)
        yield from ((number, str(word), str(text)) for number, word, text in lines)


def _readings(word: str, parts: list[str]) -> list[Template]:
    """Each occurrence of the word, between two of the `parts`, may be a slot or not."""
    gaps = range(1, len(parts))
    choices = chain.from_iterable(combinations(gaps, count) for count in gaps)
    readings = [
        tuple(word.join(parts[start:stop]) for start, stop in pairwise((0, *slots, len(parts))))
        for slots in islice(choices, MOST_READINGS)
    ]
    return [*dict.fromkeys([*readings, tuple(parts)])] if readings else []
