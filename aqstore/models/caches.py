"""Keys and values that stay where they are while a batch is generated."""

from typing import Any

import torch
from transformers.cache_utils import Cache, DynamicLayer


def roomy_cache(blocks: int, rows: int, tokens: int) -> Cache:
    """The library's own cache copies itself whole for each new token, which on a CPU takes as
    long as the model does."""
    return Cache(layers=[_Layer(rows, tokens) for _ in range(blocks)])


class _Layer(DynamicLayer):
    """What is written for one row, before the others begin, is a prefix of them all."""

    def __init__(self, rows: int, tokens: int) -> None:
        super().__init__()
        self._rows, self._tokens, self._used = rows, tokens, 0
        self._room: list[torch.Tensor] = []

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        if not self._room:
            self.lazy_initialization(keys, values)
            self._room = [
                own.new_empty(self._rows, own.shape[1], self._tokens, own.shape[3])
                for own in (keys, values)
            ]
        start, self._used = self._used, self._used + keys.shape[2]
        for room, new in zip(self._room, (keys, values), strict=True):
            room[:, :, start : self._used] = new
        self.keys, self.values = (room[: len(keys), :, : self._used] for room in self._room)
        return self.keys, self.values

    def reorder_cache(self, beam_idx: Any) -> None:
        """Only the rows that change places are copied."""
        moved = (beam_idx != torch.arange(len(beam_idx), device=beam_idx.device)).nonzero()[:, 0]
        for room in self._room:
            room[moved.to(room.device)] = room[beam_idx[moved].to(room.device)]
        self._room = [room[: len(beam_idx)] for room in self._room]
