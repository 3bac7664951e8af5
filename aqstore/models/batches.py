"""Batches, what they cost, and length buckets: the plan that suits every model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from transformers import PreTrainedModel

from aqstore.models.tokens import Tokens
from aqstore.models.transfers import to_device


@dataclass(frozen=True)
class Costs:
    """What a batch costs: time in units of one token's pass through the model, and memory."""

    batch_tokens: int  # the most in one batch, unless a single line is longer
    pass_tokens: int  # what a forward pass costs before any token: mainly reading the weights
    attention_tokens: int  # the line width at which attention costs as much as all the rest
    token_bytes: int = 0  # a token's inside a block
    state_bytes: int = 0  # a token's between two blocks
    pair_bytes: int = 0  # for each pair of tokens in a line: masks, and perhaps scores
    room: float = math.inf  # the bytes that a batch may take, unless it is a single line

    @classmethod
    def of(cls, model: PreTrainedModel, device: torch.device) -> "Costs":
        config, item = model.config, model.dtype.itemsize
        hidden = config.hidden_size
        inner = max(getattr(config, name, None) or 0 for name in ("intermediate_size", "d_ff"))
        keeps_scores = config._attn_implementation == "eager" or hasattr(config, "d_kv")  # T5
        return cls(
            *((1024, 24) if device.type == "cpu" else (16384, 512)),
            # By arithmetic attention breaks even at 6 × hidden_size, but its kernels run slower.
            attention_tokens=2 * hidden,
            token_bytes=item * (3 * (inner or 4 * hidden) + 4 * hidden) + 8 * hidden,
            state_bytes=3 * item * hidden,  # the embeddings stay alive beside the stream
            pair_bytes=item * (getattr(config, "num_attention_heads", 1) if keeps_scores else 1),
        )

    def bytes(self, lines: int, width: int) -> int:
        """A batch's memory inside a block."""
        return lines * width * (self.token_bytes + 3 * width * self.pair_bytes)

    def held_bytes(self, lines: int, width: int) -> int:
        """A batch's memory while it waits between two blocks."""
        return lines * width * (self.state_bytes + width * self.pair_bytes)

    def full_batch(self, width: int) -> int:
        return self.bytes(max(1, self.batch_tokens // width), width)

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
            full |= self.bytes(len(lines) + 1, width) > self.room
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
    causal: bool  # so that no token sees the padding after it

    def inputs(self, device: torch.device, dtype: torch.dtype) -> dict[str, torch.Tensor]:
        # With nothing masked, attention takes its fastest kernel.
        mask = np.full(self.ids.size, self.causal, np.int64)
        mask[self.cells] = 1
        return {
            "input_ids": to_device(self.ids, device),
            "attention_mask": to_device(mask.reshape(self.ids.shape), device),
        }

    def fill(self, hidden: torch.Tensor, values: torch.Tensor, places: np.ndarray) -> None:
        """Write into `hidden` (cell, feature) the `values` at the `places` of the rows' tokens.

        A shared cell is written once. Its rows' values may differ by rounding, and torch's threads
        would race to write theirs.
        """
        cells, firsts = np.unique(self.cells, return_index=True)
        hidden[torch.from_numpy(cells)] = values[places[firsts]].to(hidden)


def bucket(tokens: Tokens, rows: np.ndarray, pad_id: int, causal: bool = False) -> Batch:
    """One prompt a line. Padding goes on the right, where it shifts no position."""
    lengths = tokens.lengths[rows]
    real = np.arange(lengths.max()) < lengths[:, None]
    ids = np.full(real.shape, pad_id)
    ids[real] = np.concatenate([tokens.ids[row] for row in rows])
    return Batch(rows, np.flatnonzero(real), ids, causal)


def bucket_batches(
    tokens: Tokens, rows: np.ndarray, pad_id: int, costs: Costs, causal: bool = False
) -> list[Batch]:
    widths = tokens.lengths[rows].tolist()
    return [bucket(tokens, rows[lines], pad_id, causal) for lines, _ in costs.group(widths)]
