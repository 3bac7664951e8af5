"""Prompts, read a few at a time in flat memory."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import pandas as pd

from aqstore.console import log
from aqstore.prompts.load import Prompts, checked_limit, load_prompts
from aqstore.prompts.locate import BUNDLED, from_frame, locate
from aqstore.prompts.pieces import Piece
from aqstore.prompts.reading import Reading
from aqstore.prompts.sources import Source
from aqstore.prompts.survey import Survey

QUIET_PIECES = 50  # a longer first pass is announced


class Stream:
    """Rows of unknown number, which can be read from the start again and again."""

    def __init__(self, source: Source, text_column: str | None, limit: int | None) -> None:
        self.name = source.name
        self._source, self._asked, self._limit = source, text_column, limit
        self._reading = Reading(source, text_column, checked_limit(limit))

    @cached_property
    def expected_rows(self) -> int | None:
        """A cheap, rough estimate, no more than the limit."""
        bounds = (self._source.estimate(self._reading.limit), self._limit)
        return min((rows for rows in bounds if rows), default=None)

    def head(self, rows: int) -> Prompts:
        """A sample from the start, typed by itself, which needs no pass over the rest."""
        rows = min(rows, self._reading.limit)
        return next(Stream(self._source, self._asked, rows).cut(rows))

    def cut(self, rows: int, skip: int = 0) -> Iterator[Prompts]:
        """After the first `skip`, exactly `rows` prompts at a time, and then any that are left."""
        reading, first_row = self._reading, skip
        for frame in self._regrouped(rows, skip):
            frame, is_chat = frame.reset_index(drop=True), bool(reading.chat_column)
            yield Prompts(self.name, frame, reading.text_column, (), first_row, is_chat)
            first_row += rows

    def _regrouped(self, rows: int, skip: int) -> Iterator[pd.DataFrame]:
        held: list[pd.DataFrame] = []
        count = 0
        for survey, piece in self._frames():
            frame, skip = piece.iloc[skip:], max(0, skip - len(piece))
            if frame.empty:
                continue
            if held and not held[-1].dtypes.equals(frame.dtypes):  # widened since they were typed
                held = [survey.typed(Piece(earlier, self._source.label)) for earlier in held]
            held.append(frame)
            count += len(frame)
            if count >= rows:
                joined, count = pd.concat(held), count % rows
                whole = len(joined) - count
                yield from (joined.iloc[at : at + rows] for at in range(0, whole, rows))
                held = [joined.iloc[whole:]] if count else []
        if held:
            yield pd.concat(held)

    def _frames(self) -> Iterator[tuple[Survey, pd.DataFrame]]:
        survey = self._whole_survey if self._source.read_twice else Survey(self._asked)
        for piece in self._reading.pieces():
            survey.update(piece)  # even after a first pass: a file may have grown since
            yield survey, self._reading.checked(piece, survey)

    @cached_property
    def _whole_survey(self) -> Survey:
        survey = Survey(self._asked)
        for number, piece in enumerate(self._reading.pieces()):
            if number == QUIET_PIECES:
                log.info(f"Reading through {self.name} once, to decide the types of its columns.")
            survey.update(piece)
        return survey


def stream_prompts(
    dataset: Any, *, text_column: str | None = None, limit: int | None = None
) -> Stream:
    """The rows that `load_prompts` would give, without holding them all."""
    if isinstance(dataset, str) and dataset in BUNDLED:
        return Stream(from_frame(load_prompts(dataset).rows, dataset), text_column, limit)
    return Stream(locate(dataset, text_column, streaming=True), text_column, limit)
