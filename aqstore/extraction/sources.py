"""Rows by segment, from a table in memory or from a stream whose length is not known."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count, islice

import pyarrow as pa

from aqstore.extraction.ranks import Ranks
from aqstore.extraction.reading import Reader, SegmentInput, Texts
from aqstore.extraction.transforms import Change
from aqstore.prompts import Prompts, Stream
from aqstore.store.files import digest_of
from aqstore.store.recipe import STREAM
from aqstore.store.segment_writer import ANEW, OtherRowsError, other_length
from aqstore.store.writer import Draft

CHECK_ROWS = 8192
SAMPLE_ROWS = 512


@dataclass(frozen=True)
class Census:
    """Of the prompts' tokens."""

    mean: float
    longest: int
    truncated_rows: int


class Table:
    """Prompts that are all in memory."""

    def __init__(self, prompts: Prompts, reader: Reader) -> None:
        self.name, self.templates, self.reader = prompts.name, prompts.templates, reader
        self.known = reader.texts(prompts)  # the rows that can be seen before work starts
        self.rows: int | None = len(self.known)
        self.expected_rows: int | None = self.rows

    def digests(self) -> tuple[str, dict[str, str]]:
        return self.known.digests()

    def known_runs(self, rows: int) -> Iterator[Texts]:
        return (self.known[first : first + rows] for first in range(0, len(self.known), rows))

    def tables(self, skip: int) -> Iterator[pa.Table]:
        """The columns of the rows after the first `skip`."""
        first_rows = range(skip, len(self.known), SAMPLE_ROWS)
        return (self.known.table[first : first + SAMPLE_ROWS] for first in first_rows)

    def drop(self, rows: int) -> None:
        """Go on without the first so many."""
        self.known = self.known[rows : len(self.known)]
        self.rows = self.expected_rows = len(self.known)

    @cached_property
    def census(self) -> Census:
        """Taking it refuses bad rows now, rather than hours into the run."""
        total = longest = truncated = 0
        for tokens in map(self.reader.tokens, self.known_runs(CHECK_ROWS)):
            total += int(tokens.lengths.sum())
            longest = max(longest, int(tokens.lengths.max()))
            truncated += sum(map(bool, tokens.cut))
        return Census(total / len(self.known), longest, truncated)

    def share(self, draft: Draft, ranks: Ranks) -> Iterator[SegmentInput]:
        """The missing segments that fall to this rank."""
        for number in draft.missing[ranks.rank :: ranks.count]:
            yield self.reader.segment(number, self.known[draft.manifest.span(number)])


class Flow(Table):
    """A stream. Only its first rows are known, and `rows` once it has been read to the end."""

    def __init__(self, stream: Stream, first: Prompts, reader: Reader, change: Change) -> None:
        super().__init__(change(first), reader)
        self.stream, self.change = stream, change
        self.rows, self.expected_rows, self.dropped = None, stream.expected_rows, 0

    def tables(self, skip: int) -> Iterator[pa.Table]:
        return (part.table for part in self._runs(SAMPLE_ROWS, skip))

    def _runs(self, rows: int, skip: int) -> Iterator[Texts]:
        return (self.reader.texts(self.change(part)) for part in self.stream.cut(rows, skip))

    def drop(self, rows: int) -> None:
        self.dropped = rows
        self.expected_rows = self.expected_rows and max(1, self.expected_rows - rows)

    def digests(self) -> tuple[str, dict[str, str]]:
        return STREAM, {}  # each segment's record has a digest of its own

    def share(self, draft: Draft, ranks: Ranks) -> Iterator[SegmentInput]:
        # Where there are gaps, check what lies after them first: rows of another stream, once
        # written into one, would make the store refuse its own.
        if len(draft.whole) < (end := max(draft.whole, default=-1) + 1):
            for _ in islice(self._compared(draft), end):
                pass
        turns, total = count(), 0
        for number, rows, digest in self._compared(draft):
            total += len(rows)
            if digest and next(turns) % ranks.count == ranks.rank:
                yield self.reader.segment(number, rows, digest)
        self.rows = total

    def _compared(self, draft: Draft) -> Iterator[tuple[int, Texts, str | None]]:
        """Each segment's number and rows, and their digest unless they are stored already."""
        manifest, size, read = draft.manifest, draft.manifest.segment_rows, 0
        for number, rows in enumerate(self._runs(size, self.dropped)):
            stored = draft.whole.get(number)
            span, digest = manifest.span(number), digest_of(rows.digests())
            if manifest.rows and len(rows) != span.stop - span.start:
                raise other_length(draft.folder, manifest)
            if len(rows) < size:
                _require_as_long(draft, read + len(rows))
            # Under a higher --limit, what was the last segment has more rows.
            held = stored is not None and stored.rows == len(rows)
            if stored and held and stored.prompts != digest:
                raise OtherRowsError(
                    f"{draft.folder} was made from another stream: rows {read + 1:,} to "
                    f"{read + len(rows):,} differ. Give the same data in the same order. {ANEW}"
                )
            yield number, rows, None if held else digest
            read += len(rows)
        _require_as_long(draft, read)


def _require_as_long(draft: Draft, rows: int) -> None:
    """Finishing at the end of a shorter stream would throw away what is stored beyond it."""
    manifest = draft.manifest
    ends = (manifest.span(number).start + segment.rows for number, segment in draft.whole.items())
    if rows < (stored := max(ends, default=0)):
        if manifest.rows:
            raise other_length(draft.folder, manifest)
        raise OtherRowsError(
            f"{draft.folder} already holds rows up to {stored:,}, and this stream ends at "
            f"{rows:,}. Give its own data with a --limit of {stored} or more. {ANEW}"
        )
