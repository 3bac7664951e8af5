"""Sharing rows among ranks, workers and buffers: each row once, and each share like the whole."""

from dataclasses import dataclass

import numpy as np

from aqstore.errors import AqstoreError

SPREAD = 128  # a share has rows from this many places at the least, even if chunks must be split


@dataclass(frozen=True)
class Runs:
    """Ascending stretches of consecutive rows. As rows are read by the chunk, so they are dealt."""

    starts: np.ndarray
    lengths: np.ndarray

    def rows(self) -> np.ndarray:
        return np.repeat(self.starts, self.lengths) + _counting(self.lengths)

    def deal(self, sizes: np.ndarray, random: np.random.Generator) -> list["Runs"]:
        """Shares of exactly these sizes, each drawn evenly from all along the rows.

        Every few neighbouring runs are scattered over the shares, so that a share has its
        proportion of each label even where the rows are sorted by label.
        """
        count = int(np.count_nonzero(sizes))
        runs = self._at_most(max(1, sizes.max() // SPREAD)) if count > 1 else self
        hands = np.tile(np.arange(count), (-(-len(runs.starts) // count), 1))
        places = random.permuted(hands, axis=1).ravel()[: len(runs.starts)]
        order = np.argsort(places + random.random(len(places)))
        return Runs(runs.starts[order], runs.lengths[order]).cut(sizes)

    def cut(self, sizes: np.ndarray) -> list["Runs"]:
        """The first so many rows, the next so many, and so on."""
        begins, edges = np.cumsum(self.lengths) - self.lengths, np.cumsum([0, *sizes])
        points = np.union1d(begins, edges)
        source = np.searchsorted(begins, points[:-1], side="right") - 1
        starts, lengths = self.starts[source] + points[:-1] - begins[source], np.diff(points)
        shares = np.split(np.arange(len(starts)), np.searchsorted(points, edges[1:-1]))
        ascending = (share[np.argsort(starts[share])] for share in shares)
        return [Runs(starts[share], lengths[share]) for share in ascending]

    def _at_most(self, length: int) -> "Runs":
        pieces = -(-self.lengths // length)
        offsets = _counting(pieces) * length
        left = np.repeat(self.lengths, pieces) - offsets
        return Runs(np.repeat(self.starts, pieces) + offsets, np.minimum(left, length))


def _counting(lengths: np.ndarray) -> np.ndarray:
    """0 to n - 1 for each length n, end to end."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def batch_sizes(rows: int, batch_size: int, ranks: int) -> np.ndarray:
    """(step, rank). Every rank has a batch at every step, or the others would wait for ever.

    So what is left at the end is shared out, with the step before it if that is too little.
    """
    steps = -(-rows // (batch_size * ranks))
    if rows < steps * ranks:
        raise AqstoreError(
            f"{rows:,} rows cannot give {ranks} ranks equally many batches of 1 to {batch_size} "
            "rows. Use a larger `batch_size`, more rows or fewer ranks."
        )
    full = steps - (1 if rows - (steps - 1) * batch_size * ranks >= ranks else 2)
    sizes = np.full(steps * ranks, batch_size)
    last = sizes[full * ranks :]
    last[:], extra = divmod(rows - full * ranks * batch_size, len(last))
    last[:extra] += 1
    return sizes.reshape(steps, ranks)
