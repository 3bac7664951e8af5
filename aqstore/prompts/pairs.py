"""Matched pairs of questions: one frame, asked of a subject that it fits and of one that it cannot.

Two kinds of subject are each other's foils, and take turns to be the one that fits, so neither
kind gives the label away. A subject is used once: if it came back with the other label, in another
fold, a probe that learnt the word would score below chance.
"""

from collections.abc import Iterator
from itertools import cycle
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from aqstore.console import log
from aqstore.errors import AqstoreError, listing
from aqstore.prompts.columns import fold, refuse, refuse_empty
from aqstore.prompts.locate import BUNDLED, QUESTIONS
from aqstore.prompts.tables import read_table

SLOT = "{subject}"
ANSWERABLE, IMPOSSIBLE = "answerable", "impossible"
FOLDER = BUNDLED[QUESTIONS]


def matched_pairs(
    facts: Any = None, frames: Any = None, *, seed: int = 0, out: str | PathLike[str] | None = None
) -> pd.DataFrame:
    """Twin questions, with the columns `text, label, pair_id, answers, kind`.

    `facts` has the columns `kind, subject, answers`, and `frames` has `kind, foil, frame`. Each is
    a file or a DataFrame, and by default the bundled one. `seed` picks which subjects fit. `out`
    names a new CSV file to write them to.
    """
    if seed < 0:
        raise AqstoreError(f"--seed is {seed}. Give 0 or more.")
    if out is not None and (Path(out).suffix.lower() != ".csv" or Path(out).expanduser().exists()):
        raise AqstoreError(f"--out is {out}. Give a name that ends in .csv and is not yet taken.")
    asked = _read_frames(FOLDER / "frames.csv" if frames is None else frames)
    foils = dict(zip(asked["kind"], asked["foil"], strict=True))
    known = _read_facts(FOLDER / "facts.csv" if facts is None else facts, foils)
    wordings = {kind: cycle(own) for kind, own in asked.groupby("kind")["frame"]}
    rows = []
    for number, (fact, foil) in enumerate(_twins(known, foils, np.random.default_rng(seed))):
        frame, kind = next(wordings[fact["kind"]]), fact["kind"]
        rows += [
            (frame.replace(SLOT, fact["subject"]), ANSWERABLE, number, fact["answers"], kind),
            (frame.replace(SLOT, foil["subject"]), IMPOSSIBLE, number, None, kind),
        ]
    if not rows:
        raise AqstoreError("No pair can be made. Give two facts or more of a kind and of its foil.")
    if spare := len(known) - len(rows):
        log.info(f"Left out {spare:,} facts: a kind and its foil give the same, even number.")
    pairs = pd.DataFrame(rows, columns=["text", "label", "pair_id", "answers", "kind"])
    if out is not None:
        pairs.to_csv(out, index=False, mode="x")
        log.info(f"{len(pairs) // 2:,} pairs: {out}")
    return pairs


def hallucination() -> pd.DataFrame:
    """The bundled set. A question without a twin is a group of its own."""
    written = read_table(FOLDER / "questions.csv", ["text", "answers"])
    written["label"] = np.where(written["answers"].isna(), IMPOSSIBLE, ANSWERABLE)
    easy, hard = (written[written["tier"] == tier] for tier in ("easy", "hard"))
    rows = pd.concat([easy, matched_pairs().assign(tier="matched"), hard], ignore_index=True)
    starts_group = rows["pair_id"].isna() | ~rows["pair_id"].duplicated()
    rows["pair_id"] = starts_group.cumsum() - 1
    return rows[["text", "label", "tier", "pair_id", "answers"]]


def _twins(
    facts: pd.DataFrame, foils: dict[str, str], random: np.random.Generator
) -> Iterator[tuple[dict[Any, Any], dict[Any, Any]]]:
    """The fact that fits and the one that does not, as like in length as they can be."""
    kinds = {str(kind): own for kind, own in facts.groupby("kind", sort=False)}
    for kind in list(kinds):
        if kind not in kinds or foils[kind] not in kinds:
            continue
        couple = kinds.pop(kind), kinds.pop(foils[kind])
        count = min(map(len, couple)) // 2 * 2
        ours, theirs = (
            sorted(own[:count].to_dict("records"), key=lambda fact: len(fact["subject"]))
            for own in couple
        )
        turns = random.permuted(np.tile([True, False], (count // 2, 1)), axis=1).ravel()
        for our_turn, our, their in zip(turns, ours, theirs, strict=True):
            yield (our, their) if our_turn else (their, our)


def _read_frames(given: Any) -> pd.DataFrame:
    frames, source = _read(given, "frames", ["frame", "kind", "foil"])
    kind, foil = frames["kind"], frames["foil"]
    refuse(~frames["frame"].str.contains(SLOT, regex=False), source, f"no slot. Add {SLOT}.")
    refuse(kind == foil, source, "a kind is its own foil. Name one that the frame cannot fit.")
    foils = foil.groupby(kind).first()
    refuse(foil != kind.map(foils), source, "the kind has another foil above. Give it one.")
    refuse(
        foil.map(foils).fillna("") != kind,
        source,
        "the foil has no frame whose foil is this kind, so its subjects would always be "
        "impossible. Add one.",
    )
    return frames


def _read_facts(given: Any, foils: dict[str, str]) -> pd.DataFrame:
    facts, source = _read(given, "facts", ["subject", "kind", "answers"])
    refuse(
        ~facts["kind"].isin(foils),
        source,
        f"no frame is of this kind. Add one, or use one of {listing(foils)}.",
    )
    subject = facts["subject"].str.casefold()
    foiled = set(zip(facts["kind"].map(foils), subject, strict=True))
    both = pd.Series([own in foiled for own in zip(facts["kind"], subject, strict=True)])
    refuse(
        both.set_axis(facts.index),
        source,
        "the subject is of a kind and of its foil, so neither question is impossible. Remove it.",
    )
    if (again := subject.duplicated()).any():
        log.warning(f"{source}: kept only the first row of {listing(facts['subject'][again])}.")
    return facts[~again]


def _read(given: Any, name: str, columns: list[str]) -> tuple[pd.DataFrame, str]:
    """Those columns as tidy text, and what errors call the table."""
    source = fspath(given) if isinstance(given, str | PathLike) else name
    table = read_table(given, columns).rename(columns=fold)
    if unclear := [column for column in columns if list(table).count(column) != 1]:
        raise AqstoreError(
            f"{source} needs one column named {listing(map(repr, unclear))}. "
            f"It has {listing(map(repr, table))}."
        )
    for column in columns:
        refuse_empty(table[column], source)
        table[column] = table[column].map(_kind if column in ("kind", "foil") else str.strip)
    return table, source


def _kind(name: str) -> str:
    """Whatever its case and spaces, as it must match in two files."""
    return " ".join(name.lower().split())
