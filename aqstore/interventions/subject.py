"""The loaded model that an intervention works on."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from aqstore.console import log
from aqstore.errors import AqstoreError
from aqstore.extraction.plan import find_room
from aqstore.extraction.ranks import Ranks
from aqstore.memory import read_memory
from aqstore.models import anatomy, devices, kernels, loading
from aqstore.models.checkpoint import Checkpoint
from aqstore.models.engine import Engine
from aqstore.models.generation import Generator
from aqstore.models.hooks import edited, evaluating
from aqstore.models.placement import Room
from aqstore.models.runner import Runner
from aqstore.models.self_check import fastest_runner
from aqstore.models.sites import Point, Tap, Taps


def room_for(checkpoint: Checkpoint, device: Any, dtype: Any, memory: int | str | None) -> Room:
    """A loaded model stays as it is, unless it is told."""
    own = (None, None) if isinstance(checkpoint.source, str) else loading.home(checkpoint.source)
    chosen = devices.choose_device(device or own[0])
    precision = devices.choose_dtype(dtype or own[1], checkpoint.config, chosen)
    cap = None if memory is None else read_memory(memory)
    return find_room(chosen, precision, cap, device, Ranks())


@contextmanager
def loaded(
    checkpoint: Checkpoint, room: Room, longest: int, depth: int | None = None
) -> Iterator["Subject"]:
    """The first `depth` blocks, or else the whole model with the head that predicts tokens."""
    config = checkpoint.config
    longest = min(longest, anatomy.context_length(config) or longest)
    blocks = anatomy.block_count(config) if depth is None else depth
    placement = loading.choose_placement(checkpoint, blocks, longest, room)
    spare = room.on(placement.device) - placement.weights
    with devices.using(placement.devices, room.cap):
        whole = loading.load_with_head(checkpoint, placement) if depth is None else None
        log.info("%s is %s.", checkpoint.name, placement)
        if whole is None:
            engine = loading.load(checkpoint, blocks, placement)
        else:
            engine = Engine(anatomy.text_model(whole), placement)
        with evaluating(whole or engine.model):
            yield Subject(checkpoint, engine, whole, spare)


@dataclass(frozen=True)
class Subject:
    checkpoint: Checkpoint
    engine: Engine
    whole: Any  # with its head, if that was asked for
    spare: int  # the bytes that its weights leave

    @property
    def final(self) -> Point:
        """What the head reads."""
        return "final", anatomy.block_count(self.checkpoint.config)

    @contextmanager
    def running(self, taps: Taps, pools: Sequence[str]) -> Iterator[Runner]:
        """Rounding that extraction would refuse is far inside an effect's interval."""
        with ExitStack() as faster:
            if self.whole is not None:
                head = self.whole.get_output_embeddings()
                faster.enter_context(kernels.fast_kernels(head, reorder=False))
            alone = Runner(self.engine, "alone", taps, pools)
            yield faster.enter_context(fastest_runner(alone, "fast"))

    def generator(self, max_tokens: int) -> Generator:
        return Generator(self.whole, self.checkpoint.tokenizer, max_tokens, self.spare / 2)

    def logits(self, final: torch.Tensor) -> torch.Tensor:
        """(row, feature) to (row, vocabulary).

        The rows stand in for the text model's output, so that the model's own forward applies
        whatever its family does after that: a transform, a scale or a cap.
        """
        engine, whole = self.engine, self.whole
        inner = whole.get_decoder() if anatomy.continues(whole.config) else engine.model
        with (
            engine.skipping(len(engine.blocks)),
            edited(inner, {self.final: Tap("")}, lambda _, own: final[None].to(own)),
            torch.autocast(engine.device.type, enabled=False),
        ):
            ids = torch.zeros(1, 1, dtype=torch.long, device=engine.device)
            logits = whole(input_ids=ids, use_cache=False).logits[0]
        if len(logits) != len(final):
            raise anatomy.unreadable(whole.config, "does not hand its last layer to its head")
        if not logits.isfinite().all():
            raise AqstoreError("The model's output is not finite. Compute in float32.")
        return logits.float()
