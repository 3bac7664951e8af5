"""Lexicon × templates."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from aqstore.console import log
from aqstore.errors import AqstoreError, listing
from aqstore.prompts.columns import fold, refuse
from aqstore.prompts.files import READERS, read_file
from aqstore.prompts.pieces import numbered
from aqstore.prompts.spans import Span
from aqstore.prompts.text import File

SLOT = "{word}"
HEADERS = ("template", "templates", "text")  # of templates in a table
QUOTED_CELL = r'"(?:[^"]|"")*"'
TIER_EDGES = (0.15, 0.45, 0.78, 0.90)  # Terrible, Mediocre, Good, Excellent, Exceptional


def read_templates(templates: str | os.PathLike[str] | Sequence[str]) -> tuple[str, ...]:
    if isinstance(templates, str | os.PathLike):
        source, path = os.fspath(templates), Path(templates).expanduser()
        if not path.is_file():
            raise AqstoreError(f"{source}: no such file. Give a text file, one template a line.")
        lines = _template_lines(File(source, str(path)))
    else:
        source, lines = "templates", numbered(pd.DataFrame({"text": list(templates)}))["text"]
    if lines.empty:
        raise AqstoreError(f"{source} is empty. Give one template a line, such as: It is {SLOT}.")
    refuse(lines.map(lambda line: SLOT not in str(line)), source, f"no slot. Add {SLOT}.")
    return tuple(lines)


def _template_lines(file: File) -> pd.Series:
    """The lines of a text file, or a column of a table."""
    suffix = file.suffix if file.suffix in READERS else ".txt"
    if not (pieces := list(read_file(file, frozenset(HEADERS), sys.maxsize, suffix=suffix))):
        return pd.Series()
    table = pd.concat(piece.frame for piece in pieces)
    if not (name := next((name for name in table if fold(name) in HEADERS), None)):
        raise AqstoreError(
            f"{file.name} has no column named 'template'. Add that header, or save it as .txt with "
            "one template a line."
        )
    lines = table[name].astype(str)
    if suffix == ".txt" and not pieces[0].separator:
        refuse(
            lines.str.fullmatch(QUOTED_CELL) & lines.str.contains(',|""'),
            file.name,
            "the quotes may be a spreadsheet's. If so, add the header 'template'. If they are part "
            "of the template, give the templates as a list of strings in a .json file.",
        )
    if len(spaced := lines.index[lines != lines.str.rstrip()]):
        log.warning(
            f"{file.name}, {spaced.name} {listing(spaced)}: the template ends in a space, which "
            "the model reads as a token. Remove it, unless it is meant."
        )
    return lines


def cross(lexicon: pd.DataFrame, templates: Sequence[str], source: str) -> pd.DataFrame:
    """One row for each word and template, word by word."""
    lexicon = lexicon.assign(word=lexicon["word"].str.strip())
    if "score" in lexicon and "tier" not in lexicon:
        lexicon = _with_tiers(lexicon, source)
    lexicon = _once_each(lexicon, source)
    word_id, template_id = np.divmod(np.arange(len(lexicon) * len(templates)), len(templates))
    words = lexicon.iloc[word_id].reset_index(drop=True)
    texts = [template.replace(SLOT, word) for word in lexicon["word"] for template in templates]
    made = {
        "text": texts,
        "word": words.pop("word"),
        "word_id": word_id,
        "template_id": template_id,
    }
    grades = {name: words.pop(name) for name in ("score", "tier") if name in words}
    others = words.rename(columns={name: f"lexicon_{name}" for name in made})
    return pd.DataFrame(made | grades).join(others)


def tiers(score: pd.Series) -> pd.Series | None:
    """None unless the scores are numbers from 0 to 1."""
    if not is_numeric_dtype(score) and score.notna().any():
        return None
    if not (score := score.astype("float64")).dropna().between(0, 1).all():
        return None
    tier = pd.Series(np.digitize(score, TIER_EDGES), index=score.index)
    return tier.astype("Int64").mask(score.isna()) if score.hasnans else tier


def _with_tiers(lexicon: pd.DataFrame, source: str) -> pd.DataFrame:
    if (tier := tiers(score := lexicon["score"])) is None:
        log.warning(
            f"{source}: scores run from {score.min():g} to {score.max():g}, so no tiers were made. "
            "For tiers, rescale the scores to 0..1 or add a 'tier' column."
        )
        return lexicon
    return lexicon.assign(tier=tier)


def _once_each(lexicon: pd.DataFrame, source: str) -> pd.DataFrame:
    repeats = lexicon[lexicon["word"].duplicated(keep=False)]
    if repeats.empty:
        return lexicon
    for name in lexicon.columns.intersection(["score", "tier", "label"]):
        clash = repeats.groupby("word")[name].transform("nunique", dropna=False) > 1
        words = listing(map(repr, repeats["word"][clash].unique()))
        refuse(clash, source, f"{words} listed again with a different {name}. Keep one.")
    log.warning(f"{source}: kept only the first row of {listing(repeats['word'].unique())}.")
    return lexicon.drop_duplicates("word")


def slot_spans(rows: pd.DataFrame, templates: Sequence[str]) -> list[tuple[Span, ...]]:
    """Where the slots were filled, even if the word also occurs in the template's own text."""
    # For each slot, the length of the template's own text before it.
    before = [np.cumsum(list(map(len, t.split(SLOT)[:-1]))).tolist() for t in templates]
    return [
        tuple((at + k * size, at + (k + 1) * size) for k, at in enumerate(before[template_id]))
        for size, template_id in zip(map(len, rows["word"]), rows["template_id"], strict=True)
    ]
