"""A loaded model, and the order in which batches go through its blocks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from functools import partial

from greenlet import getcurrent, greenlet
from torch import nn
from transformers import PreTrainedModel

from aqstore.models import anatomy, kernels
from aqstore.models.batches import Batch, Costs
from aqstore.models.hooks import has_own_hooks
from aqstore.models.placement import Placement

Install = Callable[[int], AbstractContextManager]  # holds a block's weights in place


class Engine:
    """Runs a model whose weights are all in place."""

    def __init__(self, model: PreTrainedModel, placement: Placement) -> None:
        self.model, self.placement = model, placement
        self.device, self.dtype = placement.device, placement.dtype
        self.blocks = anatomy.blocks(model)
        self.costs = replace(Costs.of(model, self.device), room=placement.work)
        self.wave_bytes = placement.wave

    def together(self, batches: Sequence[Batch]) -> Iterator[list[Batch]]:
        """Batches in even groups, each of which fits the memory between two blocks."""
        sizes = [self.costs.held_bytes(*batch.ids.shape) for batch in batches]
        share = sum(sizes) / -(-sum(sizes) // max(self.wave_bytes, 1))
        group: list[Batch] = []
        held = 0
        for batch, size in zip(batches, sizes, strict=True):
            if group and (held >= share or held + size > self.wave_bytes):
                yield group
                group, held = [], 0
            group.append(batch)
            held += size
        yield group

    def shrink(self, failed: Sequence[Batch]) -> None:
        """From now on, allow half the memory that these batches asked for."""
        shapes = [batch.ids.shape for batch in failed]
        work = max(self.costs.bytes(*shape) for shape in shapes)
        held = sum(self.costs.held_bytes(*shape) for shape in shapes)
        self.costs = replace(self.costs, room=min(self.costs.room, work // 2))
        self.wave_bytes = min(self.wave_bytes, held // 2)

    def run(
        self, passes: Sequence[Callable[[], None]], depth: int, done: Callable[[float], None]
    ) -> None:
        """Run forward passes that end by block `depth`. `done` is told what share is behind."""
        if len(passes) == 1:
            passes[0]()
        else:
            self._in_step(passes, depth, done, lambda _: nullcontext())
        done(1)

    def _in_step(
        self,
        passes: Sequence[Callable[[], None]],
        depth: int,
        done: Callable[[float], None],
        install: Install,
    ) -> None:
        """Take all the passes through one block before any enters the next.

        Each is the model's own forward, in a greenlet that pauses as it reaches a block. So masks,
        positions and all else that a family hands from block to block stay as it makes them.
        """
        conductor = getcurrent()
        running = [greenlet(forward) for forward in passes]
        reached: dict[greenlet, int | None] = dict.fromkeys(running)

        def pause(number: int, *_: object) -> None:
            if getcurrent() in reached:
                conductor.switch(number)

        with ExitStack() as hooks:
            for number, block in enumerate(self.blocks):
                hooks.enter_context(block.register_forward_pre_hook(partial(pause, number)))
            try:
                reached.update({forward: forward.switch() for forward in running})
                while waiting := {g: at for g, at in reached.items() if at is not None}:
                    number = min(waiting.values())
                    with install(number):
                        reached.update({g: g.switch() for g in waiting if waiting[g] == number})
                    done(min(1, (number + 1) / max(depth, 1)))
            finally:
                for forward in running:
                    forward.throw()  # unwinds a pass that an error left paused

    def fast_kernels(self, depth: int) -> AbstractContextManager:
        return self._fast_kernels(self.blocks[:depth])

    def _fast_kernels(self, blocks: nn.Module) -> AbstractContextManager:
        return kernels.fast_kernels(blocks, self.placement.reorder)

    def skipping(self, count: int) -> AbstractContextManager:
        """For a caller who replaces the stream after so many blocks, so that they need not run."""
        family = self.model.config.model_type
        # T5's first block hands its position bias to the others.
        safe = family in anatomy.SEPARABLE_FAMILIES - {"t5"} and not has_own_hooks(self.model)
        return kernels.skipped(self.blocks[: count * safe])

    def trial_depth(self) -> int:
        """The most blocks that checks at start-up should run."""
        return len(self.blocks)
