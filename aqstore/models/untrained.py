"""The weights that a model has before training, drawn a block at a time."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import torch
from accelerate import dispatch_model
from torch import nn
from torch.utils import swap_tensors
from transformers import PreTrainedModel

from aqstore.models import anatomy
from aqstore.models.placement import Placement


class RandomWeights:
    """The family's own initialisation, in float32 on the host. It reads like `Weights`.

    Block k has the seed k, and all that lies outside the blocks the seed 0. So no value depends
    on the device, or on which blocks are loaded and when.
    """

    def __init__(self, whole: PreTrainedModel) -> None:
        """`whole` is an outline at full depth, by which some families scale their weights."""
        self._whole, self._tensors = whole, whole.state_dict(keep_vars=True)
        self._seeds = dict.fromkeys(whole.parameters(), 0)
        for number, block in enumerate(anatomy.blocks(anatomy.text_model(whole)), start=1):
            self._seeds |= dict.fromkeys(block.parameters(), number)

    def read(self, names: Sequence[str]) -> Iterator[tuple[str, torch.Tensor]]:
        def seed_of(name: str) -> int:
            return self._seeds.get(self._tensors[name], -1)

        for seed, own in groupby(sorted(names, key=seed_of), seed_of):
            drawn = self._drawn(seed) if seed >= 0 else {}  # a buffer is in the outline already
            yield from ((name, drawn.get(self._tensors[name], self._tensors[name])) for name in own)

    def filled(self, outline: PreTrainedModel, placement: Placement) -> PreTrainedModel:
        """An outline of any depth and dtype, with all its weights in their places."""
        blank, spread = outline.state_dict(), dict(placement.device_map)
        device = "cpu" if spread else placement.device
        state = {name: drawn.to(device, blank[name].dtype) for name, drawn in self.read([*blank])}
        outline.load_state_dict(state, assign=True)
        return (dispatch_model(outline, spread) if spread else outline.to(device)).eval()

    def _drawn(self, seed: int) -> dict[nn.Parameter, torch.Tensor]:
        """Only parameters that are in memory take random numbers: the rest are on `meta`."""
        own = [weight for weight, its in self._seeds.items() if its == seed]
        drawn = {w: nn.Parameter(torch.full_like(w, torch.nan, device="cpu")) for w in own}
        for module in self._whole.modules():
            module._is_hf_initialized = False  # type: ignore[assignment]
        for pair in drawn.items():
            swap_tensors(*pair)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self._whole.initialize_weights()
        for pair in drawn.items():
            swap_tensors(*pair)
        if any(values.isnan().any() for values in drawn.values()):
            raise anatomy.unreadable(self._whole.config, "does not say how all its weights start")
        return {weight: values.detach() for weight, values in drawn.items()}
