"""The effect that patching restores: one output of a read-out minus another."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from aqstore.errors import AqstoreError, listing
from aqstore.interventions import next_tokens
from aqstore.interventions.estimates import ratios
from aqstore.interventions.patching.pairs import ANSWERS, Pairs
from aqstore.interventions.stored_probe import StoredProbe
from aqstore.models.checkpoint import Checkpoint
from aqstore.models.tokens import Tokens
from aqstore.probing.controls.bootstrap import FEWEST_GROUPS


@dataclass(frozen=True)
class Contrast:
    name: str
    tokens: tuple[Tokens, Tokens]  # clean and corrupted, marked for the read-out's pool
    answers: np.ndarray  # (pair, 2): the two outputs
    longer: list[str] = field(default_factory=list)  # answers of several tokens

    @classmethod
    def of(
        cls, pairs: Pairs, checkpoint: Checkpoint, probe: StoredProbe | None, *given: Any
    ) -> "Contrast":
        """An answer and a distractor are `given` for all pairs, or else are in their columns."""
        if probe:
            return cls._of_probe(pairs, probe, *given)
        rows = pairs.clean.rows
        named = [
            [own] * len(pairs) if own is not None else list(rows.get(name, []))
            for name, own in zip(ANSWERS, given, strict=True)
        ]
        if not all(named):
            raise AqstoreError(
                "The effect is the logit of an answer minus that of a distractor. Add the columns "
                "answer and distractor, or give --answer and --distractor."
            )
        sides = pairs.clean, pairs.corrupted
        clean, corrupted = (next_tokens.asking(checkpoint, s.tokens, s.texts) for s in sides)
        (first, long), (second, longer) = (
            next_tokens.first_tokens(checkpoint, pairs.clean.texts, [*map(str, words)])
            for words in named
        )
        if len(same := np.flatnonzero(first == second)):
            raise AqstoreError(
                f"In {pairs.name(same.tolist())}, the answer and the distractor begin with the "
                "same token. Use others, or move that token into the prompts."
            )
        spelt = (repr(checkpoint.tokenizer.decode(own[:1])) for own in (first, second))
        name = "a logit difference, such as {} − {}".format(*spelt)
        return cls(name, (clean, corrupted), np.column_stack([first, second]), long + longer)

    @classmethod
    def _of_probe(cls, pairs: Pairs, probe: StoredProbe, *given: Any) -> "Contrast":
        """Of classes: those given, or the twins' own, or else the last and the first."""
        tokens, classes = (pairs.clean.tokens, pairs.corrupted.tokens), probe.sample.classes
        if not classes:
            if any(own is not None for own in given):
                raise AqstoreError(f"--answer and --distractor name classes, and {probe} has none.")
            return cls(f"the prediction of {probe}", tokens, np.tile([1, 0], (len(pairs), 1)))
        numbers = []
        for side, own, usual in zip((pairs.clean, pairs.corrupted), given, (-1, 0), strict=True):
            labels = side.rows.get(probe.sample.target, [classes[usual]] * len(pairs))
            numbers.append([probe.class_number(each if own is None else own) for each in labels])
        if numbers[0] == numbers[1]:
            raise AqstoreError(
                f"The twins do not differ in {probe.sample.target}. Name two of its classes with "
                "--answer and --distractor."
            )
        odds = " against ".join(str(classes[own[0]]) for own in numbers)
        return cls(f"the log-odds, such as {odds}, of {probe}", tokens, np.transpose(numbers))

    def remarks(self, ends: np.ndarray, pairs: Pairs) -> Iterator[str]:
        (clean, corrupted), gaps, groups = ends.mean(axis=0), ends[:, 0] - ends[:, 1], pairs.groups
        yield (
            f"The effect is {self.name}. Over {len(pairs):,} pairs in {groups.max() + 1:,} groups "
            f"it is {clean:.3g} when clean and {corrupted:.3g} when corrupted, and "
            f"{np.mean(gaps * gaps.mean() > 0):.0%} of pairs differ that way."
        )
        _, low, high = ratios(np.bincount(groups, gaps)[:, None], np.bincount(groups))
        if groups.max() + 1 < FEWEST_GROUPS:
            yield f"An interval needs {FEWEST_GROUPS} groups."
        elif low <= 0 <= high:
            yield "Clean and corrupted do not clearly differ, so shares of that gap mean nothing."
        if unequal := np.sum(self.tokens[0].lengths != self.tokens[1].lengths):
            yield (
                f"{unequal:,} pairs differ in length. Their spans are aligned at the end, so a "
                "whole layer may not restore exactly 100%."
            )
        if self.longer:
            words = listing(map(repr, dict.fromkeys(self.longer)), 5)
            yield f"Only the first token counts of {words}."
