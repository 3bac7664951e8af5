"""The model that made a store, ready to read and compute just as it did then."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedModel

from aqstore.errors import AqstoreError
from aqstore.extraction.reading import Reader
from aqstore.interventions.distances import TOLERANCES, distances
from aqstore.interventions.samples import Sample, samples
from aqstore.interventions.subject import loaded, room_for
from aqstore.models import anatomy, loading, sites
from aqstore.models.checkpoint import Checkpoint
from aqstore.models.engine import Engine
from aqstore.models.placement import Room
from aqstore.models.pools import POOLS
from aqstore.models.recorded import given_model, recorded_model
from aqstore.models.runner import Runner
from aqstore.models.self_check import fastest_runner
from aqstore.store.files import TOKEN_STATS
from aqstore.store.manifest import Array
from aqstore.store.pieces import Origin
from aqstore.store.reader import Store
from aqstore.store.recipe import Recipe
from aqstore.store.selection import choose_layers, one_of

Model = str | PathLike[str] | torch.nn.Module  # a Hub id, a folder, or loaded with its tokenizer
OTHER_MODEL = 0.01  # a relative distance that no rounding in float32 explains


def recipe_of(store: Store) -> Recipe:
    if (recipe := store.manifest.recipe) is None or not store.tables.has(TOKEN_STATS):
        raise AqstoreError(f"{store.name} was made from arrays, so it has no model to run.")
    one_of("The store's dtype", recipe.dtype, [*TOLERANCES])
    return recipe


@contextmanager
def store_model(
    store: Store,
    model: Model | None = None,
    tokenizer: Any = None,
    trust_remote_code: bool = False,
    device: str | torch.device | None = None,
    memory: int | str | None = None,
) -> Iterator["StoreModel"]:
    """The Hub commit that the store records, or the `model` given. No weights are loaded yet."""
    recipe = recipe_of(store)
    if model is None and (trust_remote_code or tokenizer is not None):
        raise AqstoreError("Name the model that you trust, or whose tokenizer it is, with --model.")
    with ExitStack() as closing:
        if model is None:
            name = store.manifest.provenance.model
            checkpoint = closing.enter_context(recorded_model(name, recipe))
        else:
            checkpoint = given_model(model, tokenizer, recipe, trust_remote_code)
        room = room_for(checkpoint, device, recipe.dtype, memory)
        yield StoreModel(store, recipe, checkpoint, room)


@dataclass(frozen=True)
class StoreModel:
    store: Store
    recipe: Recipe
    checkpoint: Checkpoint
    room: Room

    def reader(self, arrays: Sequence[Array]) -> Reader:
        """It reads prompts for the pools of these arrays, in the store's chat template."""
        recipe = self.recipe
        pools = tuple({one_of("The store's pool", array.pool, POOLS): 0 for array in arrays})
        role = recipe.role if "word" in pools else None
        return Reader(self.checkpoint, pools, bool(recipe.chat), role, recipe.truncate)

    def samples(self, positions: np.ndarray, arrays: Sequence[Array]) -> list[Sample]:
        """The rows at these positions in the whole store."""
        origin = Origin(self.store.place, self.store.manifest)
        return list(samples(origin, positions, self.reader(arrays)))

    @contextmanager
    def running(
        self, arrays: Sequence[Array], longest: int, batching: str = "auto"
    ) -> Iterator[Runner]:
        """Load the blocks that these arrays' layers need, for prompts of up to `longest` tokens."""
        outline = anatomy.text_model(loading.outline(self.checkpoint, self.room.dtype))
        taps = _taps(outline, arrays)
        with loaded(self.checkpoint, self.room, longest, sites.depth(taps)) as subject:
            alone = Runner(subject.engine, "alone", taps, self.reader(arrays).pools)
            with fastest_runner(alone, batching) as runner:
                yield runner

    def require_same(self, engine: Engine, arrays: Sequence[Array]) -> None:
        """Hold the model to one stored row, as a record of weights cannot always identify it."""
        runner = Runner(engine, "alone", _taps(engine.model, arrays), self.reader(arrays).pools)
        (found,) = distances(runner, self.samples(self.store.positions[:1], arrays), arrays)
        limit = max(OTHER_MODEL, 2 * TOLERANCES[self.recipe.dtype])
        if max(found.values(), default=np.inf) > limit:
            raise AqstoreError(
                f"{self.checkpoint.name} does not give the activations in {self.store.name}. Give "
                "--model the model that made the store, or extract the store again."
            )


def _taps(model: PreTrainedModel, arrays: Sequence[Array]) -> sites.Taps:
    taps: dict[sites.Point, sites.Tap] = {}
    for array in arrays:
        layers = choose_layers(array.layers, range(len(anatomy.blocks(model)) + 1))
        taps |= sites.choose_taps(model, [array.site], layers)
    return taps
