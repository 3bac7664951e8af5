"""Conversations as the text that a chat model reads, and where each message lies in it."""

import re
from collections.abc import Sequence
from datetime import date
from functools import cache
from typing import Any, NamedTuple

from jinja2 import TemplateError

Conversation = Sequence[dict[str, Any]]
Span = tuple[int, int]

# Some templates print today's date, which would change the values from day to day. This is the
# one that Llama 3's fall back on.
TODAY = date(2024, 7, 26)
MARK = "\ue000aqstore\ue001"  # private-use characters, which no template heeds


def render(tokenizer: Any, messages: Conversation) -> str:
    """With the opening of the model's own turn, unless the model spoke last."""
    try:
        return tokenizer.apply_chat_template(
            list(messages),
            tokenize=False,
            add_generation_prompt=messages[-1]["role"] != "assistant",
            chat_template=_dated(tokenizer.get_chat_template()),
        )
    except (TemplateError, TypeError) as error:
        raise ValueError(f"the model's chat template refuses it ({error})") from error


@cache
def _dated(template: str) -> str:
    call = r"""strftime_now\(\s*(['"])(.*?)\1\s*\)"""
    return re.sub(call, lambda found: repr(TODAY.strftime(found[2])), template)


def content_span(tokenizer: Any, messages: Conversation, number: int, text: str) -> Span:
    """Where a message's content lies in `text`, the rendered conversation.

    Searching for the content could find it in another turn or in the template's own words. With a
    mark in its place, what lies on either side is known exactly.
    """
    marked = [*messages[:number], messages[number] | {"content": MARK}, *messages[number + 1 :]]
    before, found, after = render(tokenizer, marked).partition(MARK)
    if not (found and text.startswith(before) and text.endswith(after)):
        raise ValueError(f"the model's chat template drops or rewrites message {number + 1}")
    return len(before), len(text) - len(after)


def role_spans(tokenizer: Any, messages: Conversation, role: str | None, text: str) -> list[Span]:
    """Of every message of a role, or with no role of the last message."""
    roles = [message["role"] for message in messages]
    numbers = [n for n, own in enumerate(roles) if own == role] if role else [len(roles) - 1]
    if not numbers:
        raise ValueError(f"it has no message of the role '{role}'")
    return [content_span(tokenizer, messages, number, text) for number in numbers]


class Frame(NamedTuple):
    """Where a plain prompt lies in its chat, and by how many characters it has moved."""

    start: int
    end: int
    shift: int  # less than `start` if the template trimmed the prompt

    def moved(self, span: Span) -> Span:
        return max(self.start, span[0] + self.shift), min(self.end, span[1] + self.shift)


def frame(tokenizer: Any, messages: Conversation, text: str) -> Frame:
    """Of a conversation's only message."""
    start, end = content_span(tokenizer, messages, 0, text)
    if (trimmed := messages[0]["content"].find(text[start:end])) < 0:
        raise ValueError("the model's chat template rewrites it")
    return Frame(start, end, start - trimmed)
