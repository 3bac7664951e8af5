"""Where in a prompt the model predicts a token, and which token a word would be there."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aqstore.errors import AqstoreError
from aqstore.models import anatomy
from aqstore.models.checkpoint import Checkpoint
from aqstore.models.tokens import Tokens
from aqstore.prompts.spans import WORD_CHARACTER

# A prompt's last character and an answer's first, where the answer goes on with no space.
RUNS_ON = re.compile(r"[\s(\[“‘«¿¡#$/-].|\d\d", re.S)


def asking(checkpoint: Checkpoint, tokens: Tokens, texts: Sequence[str]) -> Tokens:
    """With `word` marking the place to predict from: the last token, or an encoder's mask."""
    if anatomy.continues(checkpoint.config):
        marked = np.zeros_like(tokens.word)
        marked[tokens.starts + tokens.lengths - 1] = True
        return replace(tokens, word=marked)
    if not anatomy.head_class(checkpoint.config) or not checkpoint.tokenizer.mask_token:
        raise AqstoreError(f"{checkpoint.name} is read as an encoder that predicts no tokens.")
    marked = np.concatenate(tokens.ids) == checkpoint.tokenizer.mask_token_id
    if len(bad := np.flatnonzero(np.add.reduceat(marked, tokens.starts, dtype=int) != 1)):
        raise AqstoreError(
            f"{checkpoint.name} predicts a masked token, so each prompt needs one "
            f"{checkpoint.tokenizer.mask_token}. Mend {texts[bad.item(0)]!r:.80}."
        )
    return replace(tokens, word=marked)


def spelt(checkpoint: Checkpoint, texts: Sequence[str], words: Sequence[str]) -> list[list[int]]:
    """Each word's tokens where its text asks for one, with the space that it would have there.

    The list is empty where the word is unknown, or would change the text's own tokens.
    """
    tokenizer = checkpoint.tokenizer
    if anatomy.continues(checkpoint.config):
        leads, ends = list(texts), [*map(_continued, texts, words)]
    else:
        before = [text.partition(tokenizer.mask_token)[0] for text in texts]
        leads, ends = [*map(str.rstrip, before)], [*map(str.__add__, before, map(str.strip, words))]
    short, long = (tokenizer(own, add_special_tokens=False, verbose=False) for own in (leads, ends))
    unknown = {tokenizer.unk_token_id} - {tokenizer.eos_token_id}
    return [
        whole[len(lead) :]
        if whole[: len(lead)] == lead and unknown.isdisjoint(whole[len(lead) :])
        else []
        for lead, whole in zip(short["input_ids"], long["input_ids"], strict=True)
    ]


def first_tokens(
    checkpoint: Checkpoint, texts: Sequence[str], words: Sequence[str]
) -> tuple[np.ndarray, list[str]]:
    """Each word's first token, and the words that have more."""
    found = spelt(checkpoint, texts, words)
    for text, word, ids in zip(texts, words, found, strict=True):
        if not ids:
            raise AqstoreError(
                f"{word!r} is no token that {checkpoint.name} can give for {text[-60:]!r}. "
                + ("Remove the space at the prompt's end." if text[-1] == " " else "Use another.")
            )
    longer = (word for word, ids in zip(words, found, strict=True) if len(ids) > 1)
    return np.array([ids[0] for ids in found]), [*dict.fromkeys(longer)]


def _continued(text: str, word: str) -> str:
    spaced = WORD_CHARACTER.match(word) and not RUNS_ON.fullmatch(text[-1] + word[0])
    return f"{text} {word}" if spaced else text + word
