"""Prefix trees: a causal model computes each token that prompts share just once.

In sorted order a prompt shares its longest prefix with the one before it, so appending only the
rest lays a tree out depth first. A token's descendants are then the cells that directly follow
it, and the ancestor mask needs only each subtree's end.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from aqstore.models.batches import Batch, Costs
from aqstore.models.tokens import Tokens
from aqstore.models.transfers import to_device

WIDEST_LINE = 8192  # the mask grows with its square


@dataclass(frozen=True)
class TreeBatch(Batch):
    positions: np.ndarray
    ends: np.ndarray  # one past each cell's last descendant

    def inputs(self, device: torch.device, dtype: torch.dtype) -> dict[str, torch.Tensor]:
        ids, positions, ends = (
            to_device(grid, device) for grid in (self.ids, self.positions, self.ends)
        )
        cell = torch.arange(ids.shape[1], device=device)
        sees = (cell <= cell[:, None]) & (cell[:, None] < ends[:, None, None, :])
        # Additive, since eager attention silently misreads a boolean mask.
        mask = torch.full(sees.shape, torch.finfo(dtype).min, dtype=dtype, device=device)
        return {
            "input_ids": ids,
            "position_ids": positions,
            "attention_mask": mask.masked_fill_(sees, 0),
        }


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    differing = (n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


class Forest:
    """Some rows in sorted order, with the number of tokens each shares with the one before."""

    def __init__(self, tokens: Tokens, rows: np.ndarray) -> None:
        self.rows = sorted(rows.tolist(), key=tokens.ids.__getitem__)
        self.ids = [tokens.ids[row] for row in self.rows]
        self.shared = [0, *map(shared_length, self.ids, self.ids[1:])]

    @property
    def size(self) -> int:
        """The number of distinct prefixes: the fewest tokens that could be computed."""
        return sum(map(len, self.ids)) - sum(self.shared)

    def lines(self, limit: int) -> tuple[list[range], list[int]]:
        """Cut into lines of at most `limit` cells, or one prompt: their members and widths."""
        starts, widths = [0], [0]
        for member, (ids, shared) in enumerate(zip(self.ids, self.shared, strict=True)):
            if member and len(ids) > shared and widths[-1] + len(ids) - shared > limit:
                starts.append(member)
                widths.append(len(ids))  # a new line computes the prefix again
            else:
                widths[-1] += len(ids) - shared
        return [range(*pair) for pair in pairwise([*starts, len(self.ids)])], widths

    def cheapest_lines(self, costs: Costs) -> tuple[list[range], list[int]]:
        """Wider lines repeat fewer prefixes but pay more for attention."""
        limits = np.geomspace(32, WIDEST_LINE, 17).round().astype(int).tolist()
        limits = [limit for limit in limits if costs.bytes(1, limit) <= costs.room] or [0]
        return min(map(self.lines, limits), key=lambda cut: costs.total(cut[1]))

    def batch(self, lines: Sequence[range], width: int, pad_id: int) -> TreeBatch:
        ids = np.full((len(lines), width), pad_id)
        positions = np.zeros_like(ids)
        ends = np.tile(np.arange(1, width + 1), (len(lines), 1))  # padding sees only itself
        cells = []
        for line, members in enumerate(lines):
            path, used = np.empty(0, int), 0
            for member in members:
                shared = min(self.shared[member], len(path))
                rest = self.ids[member][shared:]
                new = used + np.arange(len(rest))
                used += len(rest)
                path = np.concatenate([path[:shared], new])
                ids[line, new] = rest
                positions[line, new] = np.arange(shared, len(path))
                ends[line, path] = used
                cells.append(line * width + path)
        rows = np.array([self.rows[member] for members in lines for member in members])
        return TreeBatch(rows, np.concatenate(cells), ids, True, positions, ends)


def tree_batches(
    tokens: Tokens, rows: np.ndarray, pad_id: int, costs: Costs, always: bool = False
) -> list[Batch] | None:
    """Rows as packed trees, or None where they share too little to beat length buckets."""
    forest = Forest(tokens, rows)
    lines, widths = forest.cheapest_lines(costs)
    if not always and costs.total(widths) >= costs.total(tokens.lengths[rows].tolist()):
        return None
    return [
        forest.batch([lines[line] for line in chosen], width, pad_id)
        for chosen, width in costs.group(widths)
    ]
