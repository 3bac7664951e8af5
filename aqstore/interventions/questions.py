"""A store's prompts as questions to its model, and the answers that are accepted."""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from aqstore.errors import AqstoreError, listing, row_numbers
from aqstore.extraction.reading import Reader
from aqstore.interventions.store_model import StoreModel
from aqstore.models import anatomy
from aqstore.prompts import Prompts
from aqstore.prompts.chat import as_json, is_conversation
from aqstore.store.manifest import CHAT_TEXT
from aqstore.store.selection import column_name

SLOT = "{prompt}"
QUESTION_FRAME = f"Q: {SLOT}\nA:"  # after a bare question, a base model tends to ask another
QUESTION = re.compile(r"[?\uff1f\u061f]\W*$")
ANSWER_NAMES = ("answers", "answer")
ANSWER_FIELDS = ("text", "value", "aliases")  # of SQuAD's and TriviaQA's records


@dataclass(frozen=True)
class Questions:
    asked: list[str]  # in the user's words
    texts: list[str]  # as the model reads them
    ids: list[list[int]]
    frame: str
    chat: bool

    def __str__(self) -> str:
        framed = [f"in the frame {self.frame!r}"] * (self.frame != SLOT)
        return " and ".join(framed + ["in the chat template"] * self.chat) or "as they are"


def put_questions(source: StoreModel, frame: str | None, chat: bool | None) -> Questions:
    """As the store had them, unless they are bare questions, which need a cue to be answered."""
    rows, checkpoint = source.store.rows, source.checkpoint
    if frame is not None and SLOT not in frame:
        raise AqstoreError(f"--frame needs the slot {SLOT}, as in {QUESTION_FRAME!r}.")
    if source.recipe.chat and source.store.manifest.text_column == CHAT_TEXT:
        if frame is not None or chat is False:
            raise AqstoreError(
                "Conversations are put as they are. Leave out --frame and --no-chat."
            )
        frame, chat, prompts = SLOT, True, _conversations(rows)
        asked = [messages[-1]["content"] for messages in prompts.conversations]
    else:
        asked = rows[source.store.manifest.text_column].astype(str).tolist()
        bare = frame is None and np.mean([bool(QUESTION.search(text)) for text in asked]) > 0.5
        if chat is None:
            chat = bool(source.recipe.chat or (bare and checkpoint.tokenizer.chat_template))
        frame = frame or (QUESTION_FRAME if bare and not chat else SLOT)
        prompts = Prompts(
            "", pd.DataFrame({"text": [frame.replace(SLOT, t) for t in asked]}), "text"
        )
    # It may truncate, so that the check below is the one that refuses a long prompt.
    reader = Reader(checkpoint, (), chat, None, "right")
    tokens = reader.tokens(read := reader.texts(prompts))
    limit = anatomy.context_length(checkpoint.config) or np.inf
    if len(long := np.flatnonzero(tokens.lengths >= limit)):
        raise AqstoreError(
            f"In {row_numbers(long)}, the prompt leaves no room for an answer in the model's "
            f"context of {limit} tokens. Leave it out with `aqstore pull --where`."
        )
    return Questions(asked, read.texts, tokens.ids, frame, chat)


def _conversations(rows: pd.DataFrame) -> Prompts:
    """From the columns that hold them. In a merge, that may differ by row."""
    cells = rows.drop(columns=CHAT_TEXT).to_numpy(object)
    found = pd.Series([next(filter(is_conversation, row), None) for row in cells])
    texts = as_json(found.rename_axis("row"), "The store")
    if spoken := [n for n, text in enumerate(texts) if json.loads(text)[-1]["role"] == "assistant"]:
        raise AqstoreError(
            f"In {row_numbers(spoken)}, the model has answered already. Extract conversations that "
            "end with the user's turn."
        )
    return Prompts("", pd.DataFrame({"text": texts}), "text", is_chat=True)


def accepted_answers(rows: pd.DataFrame, column: str | None) -> list[list[str]]:
    """For each row, none or more."""
    usual = (name for want in ANSWER_NAMES for name in rows.columns if name.strip().lower() == want)
    if not (column := column or next(usual, None)):
        raise AqstoreError(
            "Name the column of accepted answers with --answers, or add one with `aqstore label`. "
            f"The store has {listing(rows, 40)}."
        )
    cells = rows[column_name(rows, column)].astype(object)
    return [[own.strip() for own in _aliases(cell) if own.strip()] for cell in cells]


def _aliases(cell: Any, whole: bool = True) -> Iterator[str]:
    if whole and isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        with suppress(SyntaxError, ValueError, TypeError):  # a list or record, saved in a CSV
            cell = ast.literal_eval(cell.strip())
    if isinstance(cell, dict):
        cell = [cell.get(name) for name in ANSWER_FIELDS]
    if isinstance(cell, list | tuple | set | np.ndarray):
        yield from (alias for item in cell for alias in _aliases(item, whole=False))
    elif not pd.isna(cell):
        yield from str(cell).split("|") if whole else [str(cell)]
