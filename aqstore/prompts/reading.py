"""From a source's pieces to typed and checked rows: the one way, loaded whole or streamed."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from aqstore.prompts import chat
from aqstore.prompts.columns import find_text_column, find_words_column, joined_words, refuse_empty
from aqstore.prompts.doubts import warn_of_doubts
from aqstore.prompts.pieces import Piece
from aqstore.prompts.sources import Source
from aqstore.prompts.survey import Survey


class Reading:
    """The first `limit` rows of a source. The first piece decides which column has the prompts."""

    def __init__(self, source: Source, asked: str | None, limit: int) -> None:
        self.source, self.asked, self.limit = source, asked, limit
        self.chat_column: str | None = None
        self.text_column = ""
        self._words: str | None = None
        self._started = False

    def pieces(self) -> Iterator[Piece]:
        """From the start, with any conversations, or lists of words, as text."""
        for piece in self.source.pieces(self.limit):
            frame = piece.frame
            if not self._started:
                self.chat_column = chat.find_chat_column(frame, self.asked, self.source.label)
                self._words = None if self.chat_column or self.asked else find_words_column(frame)
                self._started = True
            if self._words:
                frame = frame.assign(text=joined_words(frame, self._words, piece.source))
            if name := self.chat_column:
                cells = frame[name] if name in frame else pd.Series(None, frame.index, name=name)
                frame = frame.assign(**{name: chat.as_json(cells, piece.source)})
            yield replace(piece, frame=frame)

    def checked(self, piece: Piece, survey: Survey) -> pd.DataFrame:
        """A piece that the survey has seen."""
        frame = survey.typed(piece)
        if self.text_column:
            refuse_empty(frame[self.text_column], piece.source)
        else:
            self.text_column = find_text_column(frame, self.chat_column or self.asked, piece.source)
            warn_of_doubts(frame, piece.source, [self.text_column])
        return frame
