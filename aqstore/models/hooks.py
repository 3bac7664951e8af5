"""Watch or replace a model's activations without changing the model."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn
from transformers.utils import ModelOutput

from aqstore.errors import AqstoreError
from aqstore.models.sites import Point, Taps

See = Callable[[Point, torch.Tensor], torch.Tensor | None]  # may give a value to go on with
Watch = Callable[[Callable[[], object], See], None]

# Several passes may be under way at once, each in its own greenlet and so in its own context.
_show: ContextVar[See] = ContextVar("show")


class _SeenEnough(Exception):
    """Ends a forward pass early."""


@contextmanager
def tapped(model: nn.Module, taps: Taps) -> Iterator[Watch]:
    """Gives a function that runs a forward pass, shows it each point and ends it after the last."""

    def before(point: Point, _: nn.Module, args: tuple, kwargs: dict[str, Any]) -> Any:
        new = _show.get(_ignore)(point, args[0] if args else kwargs["hidden_states"])
        if new is None:
            return None
        return ((new, *args[1:]), kwargs) if args else (args, kwargs | {"hidden_states": new})

    def after(point: Point, _: nn.Module, args: tuple, output: Any) -> Any:
        several = isinstance(output, tuple | list | ModelOutput)
        new = _show.get(_ignore)(point, output[0] if several else output)
        if new is not None and isinstance(output, ModelOutput):
            return replace(output, **{next(iter(output)): new})  # type: ignore[type-var]
        return (new, *output[1:]) if several and new is not None else new

    with ExitStack() as hooks:
        for point, tap in taps.items():
            module = model.get_submodule(tap.path)
            hooks.enter_context(
                module.register_forward_pre_hook(partial(before, point), with_kwargs=True)
                if tap.side == "input"
                else module.register_forward_hook(partial(after, point))
            )
        yield partial(_watch, taps)


@contextmanager
def edited(model: nn.Module, taps: Taps, change: See) -> Iterator[None]:
    """Change every pass through the model, whoever runs it, and let it go on to its end."""
    token = _show.set(change)
    try:
        with tapped(model, taps):
            yield
    finally:
        _show.reset(token)


def _ignore(point: Point, value: Any) -> None:
    """For a pass of someone else's through the same model."""


def _watch(taps: Taps, forward: Callable[[], object], see: See) -> None:
    unseen = set(taps)

    def show(point: Point, value: Any) -> torch.Tensor | None:
        if point not in unseen:
            raise unusable(point, "runs more than once in a pass")
        if not isinstance(value, torch.Tensor):
            raise unusable(point, "gives no tensor")
        new = see(point, value)
        unseen.remove(point)
        if not unseen:
            raise _SeenEnough
        return new

    token = _show.set(show)
    try:
        forward()
    except _SeenEnough:
        return
    finally:
        _show.reset(token)
    raise unusable(min(unseen), "never runs")


def unusable(point: Point, fault: str) -> AqstoreError:
    site, layer = point
    return AqstoreError(f"Cannot read {site} at layer {layer}: it {fault}. Choose another --site.")


def has_own_hooks(model: nn.Module) -> bool:
    """Whether the model's owner has put hooks on it, which might do anything."""
    return any(
        not str(getattr(hook, "__module__", "")).startswith("transformers.")
        for module in model.modules()
        for hook in (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
    )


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
