"""Watch a model's activations without changing the model."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

from aqstore.errors import AqstoreError
from aqstore.models.anatomy import Tap

Point = tuple[str, int]  # site and layer


class _SeenEnough(Exception):
    """Ends a forward pass early."""


@contextmanager
def watching(
    taps: Mapping[Point, Tap], see: Callable[[Point, torch.Tensor], None]
) -> Iterator[None]:
    """Show `see` each point of one forward pass, and end the pass after the last of them."""
    unseen = set(taps)

    def show(point: Point, value: torch.Tensor) -> None:
        see(point, value)
        unseen.discard(point)
        if not unseen:
            raise _SeenEnough

    def before(point: Point, _: nn.Module, args: tuple, kwargs: dict[str, Any]) -> None:
        show(point, args[0] if args else kwargs["hidden_states"])

    def after(point: Point, _: nn.Module, args: tuple, output: Any) -> None:
        show(point, output[0] if isinstance(output, tuple | list) else output)

    with ExitStack() as hooks:
        for point, tap in taps.items():
            hooks.enter_context(
                tap.module.register_forward_pre_hook(partial(before, point), with_kwargs=True)
                if tap.side == "input"
                else tap.module.register_forward_hook(partial(after, point))
            )
        try:
            yield
        except _SeenEnough:
            return
    site, layer = min(unseen)
    raise AqstoreError(f"This model's forward pass never reaches layer {layer} of {site}.")


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Turn dropout off, and leave each module in the mode it was found in."""
    training = [module for module in model.modules() if module.training]
    model.eval()
    try:
        yield
    finally:
        for module in training:
            module.training = True
