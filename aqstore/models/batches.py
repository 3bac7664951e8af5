"""Batches, what they cost, and length buckets: the plan that suits every model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from aqstore.models.tokens import Tokens


@dataclass(frozen=True)
class Costs:
    """What a device makes of a batch, in units of one token's pass through the model."""

    batch_tokens: int  # the most in one batch, unless a single line is longer
    pass_tokens: int  # what a forward pass costs before any token: mainly reading the weights
    attention_tokens: int  # the line width at which attention costs as much as all the rest

    @classmethod
    def of(cls, device: torch.device, hidden_size: int) -> "Costs":
        # By arithmetic attention breaks even at 6 × hidden_size, but its kernels run slower.
        if device.type == "cpu":
            return cls(1024, 24, 2 * hidden_size)
        return cls(16384, 512, 2 * hidden_size)

    def total(self, widths: Sequence[int]) -> float:
        """The cost of lines of these widths, once batched."""
        return sum(
            self.pass_tokens + len(lines) * width * (1 + width / self.attention_tokens)
            for lines, width in self.group(widths)
        )

    def group(self, widths: Sequence[int]) -> Iterator[tuple[list[int], int]]:
        """Lines by batch, widest first, with each batch's width.

        A batch ends when it is full, or when its padding would cost more than another pass.
        """
        lines: list[int] = []
        width = padding = 0
        for line in sorted(range(len(widths)), key=widths.__getitem__, reverse=True):
            padding += width - widths[line]
            full = (len(lines) + 1) * width > self.batch_tokens
            if lines and (full or padding > self.pass_tokens):
                yield lines, width
                lines = []
            if not lines:
                width, padding = widths[line], 0
            lines.append(line)
        if lines:
            yield lines, width


@dataclass(frozen=True)
class Batch:
    """A grid of token cells (line, width). A line holds one prompt, or a forest of them."""

    rows: np.ndarray
    cells: np.ndarray  # for each row's tokens in turn, where they lie in the flattened grid
    ids: np.ndarray

    def inputs(self, device: torch.device, dtype: torch.dtype) -> dict[str, torch.Tensor]:
        mask = np.zeros(self.ids.size, np.int64)
        mask[self.cells] = 1
        return {
            "input_ids": torch.as_tensor(self.ids, device=device),
            "attention_mask": torch.as_tensor(mask.reshape(self.ids.shape), device=device),
        }


def bucket(tokens: Tokens, rows: np.ndarray, pad_id: int) -> Batch:
    """One prompt a line. Padding goes on the right, where it shifts no position."""
    lengths = tokens.lengths[rows]
    real = np.arange(lengths.max()) < lengths[:, None]
    ids = np.full(real.shape, pad_id)
    ids[real] = np.concatenate([tokens.ids[row] for row in rows])
    return Batch(rows, np.flatnonzero(real), ids)


def bucket_batches(tokens: Tokens, rows: np.ndarray, pad_id: int, costs: Costs) -> list[Batch]:
    widths = tokens.lengths[rows].tolist()
    return [bucket(tokens, rows[lines], pad_id) for lines, _ in costs.group(widths)]
