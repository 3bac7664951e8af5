"""Which token of a clean prompt stands for each token of its corrupted twin."""

import re
from dataclasses import dataclass

import numpy as np

from aqstore.errors import AqstoreError, listing
from aqstore.interventions.patching.pairs import Pairs
from aqstore.models.tokens import Tokens

SPANS = ("all", "before", "word", "after", "last")


@dataclass(frozen=True)
class Alignment:
    """Arrays run over the corrupted prompts' tokens, end to end."""

    tokens: Tokens
    donors: np.ndarray  # a position in the clean prompt
    diverged: np.ndarray  # whether the twins differ at this token or an earlier one
    word: np.ndarray  # the marked span, or else from the first token that differs to the last

    @classmethod
    def of(cls, pairs: Pairs) -> "Alignment":
        clean, corrupted = pairs.clean.tokens, pairs.corrupted.tokens
        marks = (np.split(own.word, own.starts[1:]) for own in (clean, corrupted))
        found = [*map(_donors, *marks)]
        if bad := [number for number, own in enumerate(found) if own is None]:
            raise AqstoreError(
                f"The prompts in {pairs.name(bad)} have {clean.lengths[bad[0]]} and "
                f"{corrupted.lengths[bad[0]]} tokens. Make each pair equally long, or mark the "
                "part that differs: with the columns clean_span and corrupted_span in a file of "
                "pairs, and otherwise with span. The rest must then be equally long."
            )
        donors = [own for own in found if own is not None]
        differs = [
            (own != np.arange(len(own))) | (np.array(theirs)[own] != ids)
            for own, theirs, ids in zip(donors, clean.ids, corrupted.ids, strict=True)
        ]
        word = corrupted.word
        if not word.any():
            word = np.concatenate([_since(own) & _since(own[::-1])[::-1] for own in differs])
        return cls(corrupted, np.concatenate(donors), np.concatenate([*map(_since, differs)]), word)

    def span(self, name: str) -> np.ndarray:
        """Which tokens a span takes."""
        tokens = self.tokens
        position = np.arange(len(self.word)) - np.repeat(tokens.starts, tokens.lengths)
        if numbered := re.fullmatch(r"(\d+)(?:-(\d+))?", name):
            first, last = int(numbered[1]), int(numbered[2] or numbered[1])
            if not first <= last <= position.max():
                raise AqstoreError(f"--span {name} is not within the tokens 0-{position.max()}.")
            return (first <= position) & (position <= last)
        if name not in SPANS:
            raise AqstoreError(f"--span takes {listing(SPANS)} or tokens like 4-6, not '{name}'.")
        words = np.split(self.word, tokens.starts[1:])
        return {
            "all": position >= 0,
            "before": ~np.concatenate([*map(_since, words)]),
            "word": self.word,
            "after": ~np.concatenate([_since(own[::-1])[::-1] for own in words]),
            "last": position == np.repeat(tokens.lengths - 1, tokens.lengths),
        }[name]


def _since(marks: np.ndarray) -> np.ndarray:
    return np.logical_or.accumulate(marks)


def _donors(clean: np.ndarray, corrupted: np.ndarray) -> np.ndarray | None:
    """From each prompt's marks. Spans line up at their ends, where a word is known whole."""
    theirs, own = (
        np.split(np.arange(len(marks)), np.flatnonzero(np.diff(marks, prepend=False)))
        for marks in (clean, corrupted)
    )
    # Runs alternate, and the first is unmarked.
    if len(theirs) == len(own) and [*map(len, theirs[::2])] == [*map(len, own[::2])]:
        runs = zip(theirs, own, strict=True)
        return np.concatenate(
            [run[np.arange(len(run) - len(mine), len(run)).clip(0)] for run, mine in runs]
        )
    return np.arange(len(clean)) if len(clean) == len(corrupted) else None
