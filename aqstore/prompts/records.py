"""JSON and JSON Lines, under either suffix, since tools write one and name it the other."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import pandas as pd

from aqstore.errors import AqstoreError
from aqstore.prompts.chat import is_conversation
from aqstore.prompts.columns import CHAT_NAMES, Known, fold
from aqstore.prompts.pieces import Piece, Record, batches, counted, from_records
from aqstore.prompts.text import File

VISIBLE = re.compile(r"\S")


def read_json(file: File, known: Known, limit: int) -> Iterator[Piece]:
    values = _values(file)
    top = list(islice(values, 1))
    whole = top[0][1] if top else None
    if isinstance(whole, dict) and file.suffix == ".json":
        whole = _unwrap(whole)
    if isinstance(whole, list) and not _is_one_conversation(whole, known):
        top += islice(values, 1)
        if len(top) == 1:  # one value that holds all the rows
            yield from counted([from_records(whole[:limit], file.name)], file.name, limit)
            return
    for lines, batch in batches(chain(top, values), limit):
        yield Piece(from_records(batch, file.name).set_axis(lines), file.name)


def _is_one_conversation(items: list[Any], known: Known) -> bool:
    """Rather than a table whose columns happen to include `role` and `content`."""
    return is_conversation(items) and known.isdisjoint(map(fold, items[0]))


def _values(file: File) -> Iterator[Record]:
    """Each top-level value, however many lines it takes."""
    blocks, decode = file.blocks(), json.JSONDecoder().raw_decode
    text, line, start, end = "", 1, 0, 0  # `line` is that of `text[start]`
    while True:
        unfinished = None
        while found := VISIBLE.search(text, end):
            line += text.count("\n", start, found.start())
            start = found.start()
            try:
                value, end = decode(text, start)
            except json.JSONDecodeError as error:
                # A line that lacks its end is noticed only on the next.
                at = line + (text.count("\n", start, error.pos) if file.suffix == ".json" else 0)
                unfinished = AqstoreError(f"{file.name}, line {at}: invalid JSON. {error.msg}.")
                if VISIBLE.search(text, error.pos):  # more text cannot mend it
                    raise unfinished from error
                break
            yield line, value, end - start
        if not unfinished:
            line, start = line + text.count("\n", start), len(text)
        more = _at_least(blocks, 31 * (len(text) - start))  # few attempts at a long value
        if not more:
            if unfinished:
                raise unfinished
            return
        text, start, end = text[start:] + more, 0, 0


def _at_least(blocks: Iterator[str], size: int) -> str:
    taken = []
    for block in blocks:
        taken.append(block)
        if (size := size - len(block)) < 0:
            break
    return "".join(taken)


def _unwrap(whole: dict[str, Any]) -> Any:
    """The records of an object that holds columns, or one list of records beside its notes."""
    lists = [value for value in whole.values() if isinstance(value, list)]
    if any(is_conversation(whole.get(name)) for name in CHAT_NAMES):
        return whole
    tables = [items for items in lists if items and isinstance(items[0], dict)]
    if len(tables) == 1 and "text" not in whole:
        return tables[0]
    keyed = all(isinstance(value, dict) for value in whole.values())  # as pandas writes
    if keyed or (len(lists) == len(whole) and len(set(map(len, lists))) == 1):
        return pd.DataFrame(whole, dtype=object).to_dict("records")
    return whole
