"""Segments through the model, with tokenising, copying and writing overlapped with compute."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from aqstore.errors import NotFiniteError
from aqstore.extraction.collector import Suspect, collecting
from aqstore.extraction.reading import SegmentInput
from aqstore.models.batches import Batch, bucket
from aqstore.models.placement import wave_tokens
from aqstore.models.planner import Planner
from aqstore.models.runner import Key, Runner
from aqstore.models.tokens import Tokens
from aqstore.store.manifest import Manifest


@dataclass(frozen=True)
class Wave:
    """Segments that are batched together, and whose batches take each block in turn."""

    segments: list[SegmentInput]
    tokens: Tokens
    batches: list[Batch]

    @classmethod
    def of(cls, planner: Planner, segments: list[SegmentInput]) -> "Wave":
        tokens = Tokens.join([segment.tokens for segment in segments])
        return cls(segments, tokens, planner.plan(tokens))


def waves(planner: Planner, segments: Iterable[SegmentInput], manifest: Manifest) -> Iterator[Wave]:
    """As many segments at a time as repay loading a block and fit the memory: often just one."""
    engine = planner.engine
    most_tokens = min(wave_tokens(engine.device), engine.wave_bytes // engine.costs.state_bytes)
    chosen: list[SegmentInput] = []
    totals = np.zeros(2)
    for segment in segments:
        if not most_tokens:
            yield Wave.of(planner, [segment])
            continue
        rows, tokens = len(segment.tokens.ids), len(segment.tokens.content)
        layer_bytes = sum(4 * a.width * (tokens if a.ragged else rows) for a in manifest.arrays)
        size = np.array([planner.least_tokens(segment.tokens), layer_bytes])
        if chosen and (totals + size > (most_tokens, engine.placement.waiting // 4)).any():
            yield Wave.of(planner, chosen)
            chosen, totals = [], np.zeros(2)
        chosen.append(segment)
        totals += size
    if chosen:
        yield Wave.of(planner, chosen)


def run_segments(
    runner: Runner,
    segments: Iterable[SegmentInput],
    folder: Path,
    manifest: Manifest,
    done: Callable[[float], object],
) -> None:
    """Compute and write segments. `done` is told how many of their rows are behind."""
    behind = 0

    def advance(rows: float) -> None:
        done(behind + rows)

    try:
        with collecting(folder, manifest, runner.engine.placement) as collector:
            for wave in _ahead(waves(runner, segments, manifest)):
                runner.run(wave.tokens, wave.batches, collector.receiver(wave.segments), advance)
                behind += len(wave.tokens.ids)
    except Suspect as suspect:
        first_row = manifest.span(suspect.segment.number).start
        raise _culprit(runner, suspect, first_row) or suspect.error from None


def _culprit(runner: Runner, suspect: Suspect, first_row: int) -> NotFiniteError | None:
    """The first row that is not finite when run alone: in a prefix tree, NaN crosses the mask."""
    tokens, found = suspect.segment.tokens, []

    def check(key: Key, places: np.ndarray, values: torch.Tensor) -> None:
        if not values.isfinite().all():
            row = np.searchsorted(tokens.starts, places[0]) if key[1] == "tokens" else places[0]
            found.append((suspect.segment.first_row + int(row), key[2], f"{key[0]}_{key[1]}"))

    alone = [bucket(tokens, np.array([row - first_row]), 0) for row in suspect.error.rows]
    for group in runner.engine.together(alone):
        runner.run(tokens, group, check)
        if found:
            row, layer, array = min(found)
            return NotFiniteError([row], layer, array)
    return None


def _ahead[T](items: Iterator[T]) -> Iterator[T]:
    """Make the next item on another thread while this one is in use."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item
