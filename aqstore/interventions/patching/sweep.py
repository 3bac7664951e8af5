"""Run patches, computing only what each can change.

A patched prompt starts from the corrupted run's stream at the patched block. In a causal model it
also shares, in a prefix tree, every token before the first that is patched.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np
import torch

from aqstore.interventions.attribution import gradients
from aqstore.interventions.components import Components, entry, random_directions
from aqstore.interventions.readouts import Readout
from aqstore.models import sites
from aqstore.models.batches import Batch
from aqstore.models.runner import Edit, Key, Runner
from aqstore.models.sites import Point, Taps
from aqstore.models.tokens import Tokens

PATCHES_AT_ONCE = 32


@dataclass(frozen=True)
class Patch:
    """Some features take their clean values in the tokens of a span."""

    masks: Mapping[Point, torch.Tensor]
    span: str
    noise: int | None = None  # seeds a direction in which they move as far, instead

    def __call__(self, point: Point, own: torch.Tensor, clean: torch.Tensor) -> torch.Tensor:
        if self.noise is None:
            return torch.where(self.masks[point].to(own.device), clean, own)
        direction = random_directions(1, own.shape[1], [self.noise, point[1]]).to(own)
        return own + (clean - own).norm(dim=1, keepdim=True) * direction


class Forking(Runner):
    """An id beyond the vocabulary stands for its remainder, on a branch of its own."""

    def plan(self, tokens: Tokens, rows: np.ndarray | None = None) -> list[Batch]:
        size = self.engine.model.config.vocab_size
        return [replace(batch, ids=batch.ids % size) for batch in super().plan(tokens, rows)]

    def forked(self, tokens: Tokens, patched: np.ndarray) -> Tokens:
        """Each row leaves the others at its first `patched` token."""
        ids, size = [list(own) for own in tokens.ids], self.engine.model.config.vocab_size
        for row, own in enumerate(np.split(patched, tokens.starts[1:])):
            ids[row][own.argmax()] += size * (row + 1) * bool(own.any())
        return replace(tokens, ids=ids)


@dataclass(frozen=True)
class Sweep:
    """Of as many pairs as can have all their activations kept. Masks are by corrupted token."""

    runner: Runner
    readout: Readout
    components: Components
    clean: Tokens
    corrupted: Tokens
    answers: np.ndarray  # (pair, 2): the outputs whose difference is the effect
    donors: np.ndarray  # among the clean tokens
    spans: Mapping[str, np.ndarray]

    def ends(self) -> np.ndarray:
        """(pair, 2): the effect in the clean prompt and in the corrupted one."""
        return np.column_stack([self._effects(own) for own in (self._clean, self._corrupted)])

    def exact(self, patches: Sequence[Patch]) -> Iterator[tuple[Sequence[int], np.ndarray]]:
        """Some patches' numbers at a time, with what they add to the effect (pair, patch)."""
        before = self._effects(self._corrupted)
        entries = [entry(patch.masks) for patch in patches]
        order = sorted(range(len(patches)), key=entries.__getitem__)
        for start, group in groupby(order, entries.__getitem__):
            left = list(group)
            while numbers := left[:PATCHES_AT_ONCE]:
                found = self._effects(self._patched([patches[n] for n in numbers], start))
                yield numbers, found.reshape(len(numbers), -1).T - before[:, None]
                del left[:PATCHES_AT_ONCE]

    def estimated(self) -> Iterator[tuple[Sequence[int], np.ndarray]]:
        """The same to first order, for each span and each component alone, all at once."""
        tokens, parts, runner = self.corrupted, self.components, self._runner({})
        found = torch.zeros(len(tokens.ids), len(self.spans), len(parts.taps), parts.count)
        owners = torch.from_numpy(np.repeat(np.arange(len(tokens.ids)), tokens.lengths))
        forked = runner.forked(tokens, np.any([*self.spans.values()], axis=0))

        def effects(rows: np.ndarray, values: torch.Tensor) -> torch.Tensor:
            return self.readout.differences(values, self.answers[rows])

        for batch, point, own, slope in gradients(
            runner, forked, parts.taps, self.readout, effects
        ):
            token, layer = tokens.of_rows(batch.rows), parts.layers.index(point[1])
            moves = self._donated(point, token).to(own) - own[batch.cells]
            gains = parts.sums(moves * slope[batch.cells]).cpu()
            for number, span in enumerate(self.spans.values()):
                found[:, number, layer].index_add_(
                    0, owners[token[span[token]]], gains[span[token]]
                )
        yield range(found[0].numel()), found.flatten(1).numpy()

    def _patched(self, patches: Sequence[Patch], start: int) -> dict[Key, torch.Tensor]:
        """A row for each patch and pair, from the corrupted stream at the layer `start`."""
        runner, length = self._runner({}), len(self.donors)
        patched = np.concatenate([self.spans[patch.span] for patch in patches])
        tokens = runner.forked(Tokens.join([self.corrupted] * len(patches)), patched)
        taps = {point: self.components.taps[point] for patch in patches for point in patch.masks}

        def change(batch: Batch, point: Point, hidden: torch.Tensor) -> torch.Tensor:
            own = tokens.of_rows(batch.rows)
            (number, token), hidden = np.divmod(own, length), hidden.clone()
            if point == ("resid", start) and start:
                batch.fill(hidden, self._corrupted["resid", "tokens", start], token)
            for n, patch in enumerate(patches):
                if point in patch.masks:
                    cells = batch.cells[mine := patched[own] & (number == n)]
                    clean = self._donated(point, token[mine]).to(hidden)
                    hidden[cells] = patch(point, hidden[cells], clean)
            return hidden

        with runner.engine.skipping(start):
            return runner.gather(tokens, edit=Edit(taps | self._stream([start]), change))

    def _donated(self, point: Point, token: np.ndarray) -> torch.Tensor:
        return self._clean[point[0], "tokens", point[1]][self.donors[token]]

    @cached_property
    def _clean(self) -> dict[Key, torch.Tensor]:
        return self._runner(self.components.taps).gather(self.clean)

    @cached_property
    def _corrupted(self) -> dict[Key, torch.Tensor]:
        entries = {entry([point]) for point in self.components.taps}
        return self._runner(self._stream([*entries])).gather(self.corrupted)

    def _stream(self, layers: Sequence[int]) -> dict[Point, sites.Tap]:
        return dict(sites.choose_taps(self.runner.engine.model, ["resid"], layers))

    def _runner(self, kept: Taps) -> Forking:
        """It gives the read-out, and every token at the `kept` taps."""
        pools = {self.readout.key[1], *["tokens"] * bool(kept)}
        taps = {**kept, **self.readout.taps}
        return Forking(self.runner.engine, self.runner.batching, taps, [*pools])

    @torch.no_grad()
    def _effects(self, found: dict[Key, torch.Tensor]) -> np.ndarray:
        values = found[self.readout.key]
        answers = np.tile(self.answers, (len(values) // len(self.answers), 1))
        return self.readout.differences(values, answers).numpy()
