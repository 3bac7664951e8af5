"""Conversations, however they were written, become JSON text of roles and contents.

As text, a column of them has one type in every piece, and equal conversations are equal.
"""

import ast
import json
import re
from typing import Any

import numpy as np
import pandas as pd

from aqstore.console import log
from aqstore.errors import AqstoreError, listing
from aqstore.prompts.columns import CHAT_NAMES, fold, named_text_column

Conversation = list[dict[str, Any]]

SAMPLE_ROWS = 100
ROLES = {role: role for role in ("system", "user", "assistant", "tool")}
ROLES |= {"human": "user", "gpt": "assistant"}  # as ShareGPT has them
WRITTEN = re.compile(r"""\s*\[\s*\{.*?["'](?:role|from)["']\s*:""", re.DOTALL)
LISTS = (list, tuple, np.ndarray)


def is_conversation(cell: Any) -> bool:
    """Whether it is meant as one. It may yet be malformed."""
    if isinstance(cell, str):
        return bool(WRITTEN.match(cell))
    first = cell[0] if isinstance(cell, LISTS) and len(cell) else None
    return isinstance(first, dict) and any(
        {role, content} <= first.keys()
        for role, content in [("role", "content"), ("from", "value")]
    )


def find_chat_column(frame: pd.DataFrame, asked: str | None, source: str) -> str | None:
    """The column of conversations that holds the prompts, if one does."""
    text = named_text_column(frame.columns, asked)
    chats = [name for name in frame.columns if _holds_conversations(frame[name])]
    chosen = next((name for name in CHAT_NAMES if name in chats and asked is None), text)
    if chosen is None and asked is None and chats:
        chosen, *others = chats
        if others:
            raise AqstoreError(
                f"{source} has several columns of conversations ({listing(map(repr, chats))}). "
                "Name one with --text-column."
            )
    if chosen not in chats:
        return None
    if chosen != text:
        instead = f" To read {text!r} instead, add --text-column {text}." if text else ""
        log.info(f"{source}: the prompts are the conversations in {chosen!r}.{instead}")
    return chosen


def _holds_conversations(column: pd.Series) -> bool:
    cells = column.iloc[:SAMPLE_ROWS].tolist()
    if column.name == "messages" and any(isinstance(cell, LISTS) for cell in cells):
        return True
    found = sum(map(is_conversation, cells))
    # Among plain prompts, a few may quote a conversation.
    return found >= (1 if column.name in CHAT_NAMES else len(cells) / 2)


def as_json(cells: pd.Series, source: str) -> pd.Series:
    texts = []
    for place, cell in cells.items():
        try:
            texts.append(json.dumps(_conversation(cell), ensure_ascii=False, default=str))
        except ValueError as error:
            raise AqstoreError(
                f"{source}, {cells.index.name} {place}: in {cells.name!r}, {error}. Write a "
                'conversation like [{"role": "user", "content": "Hello"}], or name a column of '
                "text with --text-column."
            ) from None
    return pd.Series(texts, cells.index, dtype=object)


def _conversation(cell: Any) -> Conversation:
    cell = _parsed(cell) if isinstance(cell, str) and cell.strip() else cell
    if not isinstance(cell, LISTS):
        raise ValueError("there is no list of messages")
    messages = [_message(item, number) for number, item in enumerate(_plain(cell), start=1)]
    if not any(message["content"].strip() or message.get("tool_calls") for message in messages):
        raise ValueError("the conversation is empty")
    return messages


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        try:
            return ast.literal_eval(text.strip())  # as pandas writes a list to CSV
        except (SyntaxError, ValueError, TypeError):
            raise ValueError(f"the text is not JSON ({error.msg})") from None


def _plain(value: Any) -> Any:
    """Python's own types, less the None that Arrow gives a struct for each key it lacks."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, LISTS):
        return [_plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _message(item: Any, number: int) -> dict[str, Any]:
    if not isinstance(item, dict):
        raise ValueError(f"message {number} is not an object")
    speaker, words = ("role", "content") if "role" in item else ("from", "value")
    role, content = item.pop(speaker, None), item.pop(words, "" if "tool_calls" in item else None)
    if not (isinstance(role, str) and role.strip()):
        raise ValueError(f"message {number} has no role")
    if isinstance(content, list):
        parts = [part.get("text") if isinstance(part, dict) else part for part in content]
        if not all(isinstance(part, str) for part in parts):
            raise ValueError(f"message {number} has a part that is not text")
        content = "".join(map(str, parts))
    if not isinstance(content, str):
        raise ValueError(f"message {number} has no text as its content")
    return {"role": ROLES.get(fold(role), role), "content": content} | item
