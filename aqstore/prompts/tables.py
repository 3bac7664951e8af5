"""Tables that need hold no prompts, such as label files."""

import sys
from collections.abc import Sequence
from typing import Any

import pandas as pd

from aqstore.prompts.locate import locate
from aqstore.prompts.pieces import Piece, numbered
from aqstore.prompts.survey import Survey


def read_table(source: Any, text_columns: Sequence[str] = (), *known: str | None) -> pd.DataFrame:
    """Whatever `load_prompts` takes, typed as prompts are and indexed by line or row.

    Those of `text_columns` that it has are text as written, so that a key like 007 or NA survives.
    They, and other columns that are `known`, help to find a header below a title.
    """
    pieces = list(locate(source, *text_columns, *known, streaming=False).pieces(sys.maxsize))
    return joined(pieces, Survey(None, pieces, as_text=text_columns))


def joined(pieces: Sequence[Piece], survey: Survey) -> pd.DataFrame:
    rows = pd.concat(map(survey.typed, pieces))
    if len({piece.source for piece in pieces}) > 1:  # a line means nothing without its file
        return numbered(rows.reset_index(drop=True))
    return rows
