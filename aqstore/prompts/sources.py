"""Whatever holds prompts, as something that can be read from its start."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from aqstore.errors import AqstoreError
from aqstore.prompts.columns import Known, clean_names
from aqstore.prompts.files import estimate_rows, read_file
from aqstore.prompts.pieces import Piece
from aqstore.prompts.text import File

Part = Callable[[int], Iterator[Piece]]  # reads at most so many rows of a file or a split


@dataclass(frozen=True)
class Source:
    name: str  # short, and fit to publish
    label: str  # as errors give it
    splits: dict[str, list[Part]]
    estimate: Callable[[int], int | None]  # the rows, given a limit on how many to read
    read_twice: bool = True  # whether a stream first passes over it to decide the types

    def pieces(self, limit: int) -> Iterator[Piece]:
        """The first `limit` rows, with clean names and the splits joined."""
        left = limit
        parts = [(name, part) for name in self.splits for part in self.splits[name]]
        for split, part in parts:
            for piece in part(left):
                names = clean_names(piece.frame.columns, piece.source)
                frame = piece.frame.set_axis(names, axis="columns")
                if len(self.splits) > 1 and "split" not in frame:
                    frame = frame.assign(split=split)
                if len(frame):
                    left -= len(frame)
                    yield replace(piece, frame=frame)
            if not left:
                return
        if left == limit:
            raise AqstoreError(
                f"{self.label} is empty: it has no rows. It needs at least one, below any header."
            )


def from_files(name: str, label: str, splits: dict[str, list[File]], known: Known) -> Source:
    parts: dict[str, list[Part]] = {
        split: [partial(read_file, file, known) for file in files]
        for split, files in splits.items()
    }
    every = [file for files in splits.values() for file in files]
    return Source(name, label, parts, partial(estimate_rows, every, known))
