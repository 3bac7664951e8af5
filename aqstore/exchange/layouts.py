"""Which arrays of a file are activations, which axis is which, and what the layers' numbers are."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from aqstore.console import log
from aqstore.errors import AqstoreError, listing
from aqstore.exchange.tensors import Tensor
from aqstore.store import limits
from aqstore.store.selection import Layers, Names, choose_layers, comma_parts, layer_ranges, names

MOST_WIDTH = 2**20  # far beyond any model, and a bound on memory
LONE_LAYER = re.compile(r"(?<![0-9])layers?[._ -]?([0-9]{1,3})(?![0-9])", re.I)  # not 32layers_768
NEGATIVE = re.compile(r"(?:^|[^A-Za-z0-9])-$")  # the text before a number: layer_-1, not layer-1
FLAT: tuple[str, ...] = ("row", "feature")
BY_LAYER, BY_ROW = ("layer", "row", "feature"), ("row", "layer", "feature")


@dataclass(frozen=True)
class Layout:
    """One array with every layer, or an array for each, in the order of `layers`."""

    tensors: tuple[Tensor, ...]
    axes: tuple[str, ...]
    layers: tuple[int, ...]

    @property
    def width(self) -> int:
        return self.tensors[0].shape[self.axes.index("feature")]

    def read(self, rows: slice, layers: Sequence[int]) -> Iterator[np.ndarray]:
        """Each layer's (row, feature)."""
        for number in map(self.layers.index, layers):
            which, depth = (number, 0) if len(self.tensors) > 1 else (0, number)
            index = {"layer": depth, "row": rows, "feature": slice(None)}
            values = self.tensors[which].read(tuple(index[axis] for axis in self.axes))
            yield values if self.axes.index("row") < self.axes.index("feature") else values.T


def find_activations(tensors: Sequence[Tensor], name: str | None, source: str) -> list[Tensor]:
    """The arrays of floats with two axes or more. Several must be the layers of one thing."""
    named = [tensor for tensor in tensors if tensor.name == name]
    named = named or [tensor for tensor in tensors if fnmatchcase(tensor.name, name or "*")]
    found = [tensor for tensor in named if tensor.is_float and len(tensor.shape) > 1]
    if not found:
        held = listing(f"{t} of {'bfloat16' if t.bfloat16 else t.dtype}" for t in tensors)
        raise AqstoreError(
            f"{source} has no array of floats with rows and features"
            f"{f' that matches {name}' if name else ''}. It has {held or 'no arrays'}. "
            "Activations must be float16, bfloat16, float32 or float64; objects are never loaded."
        )
    if len(found) > 1 and (len({t.shape for t in found}) > 1 or not _numbers_in_names(found)):
        raise AqstoreError(
            f"{source} has {listing(found)}, which are not of one shape with names that differ "
            "only by a layer's number. Choose with --arrays, which takes a name or a pattern such "
            "as 'resid_*'. Join any that are parts of the rows first."
        )
    return found


def _numbers_in_names(tensors: Sequence[Tensor]) -> list[int] | None:
    """The one number that differs between the names. A lone name must call it a layer."""
    if len(tensors) == 1:
        found = LONE_LAYER.findall(tensors[0].name)
        return [int(found[0])] if len(found) == 1 else None
    parts = [re.split(r"([0-9]{1,9})", tensor.name) for tensor in tensors]
    if len({tuple(part[::2]) for part in parts}) > 1:
        return None
    signs = [-1 if NEGATIVE.search(before) else 1 for before in parts[0][:-1:2]]
    places = zip(*(np.multiply(signs, [*map(int, p[1::2])]).tolist() for p in parts), strict=True)
    varying = [list(numbers) for numbers in places if len(set(numbers)) > 1]
    return varying[0] if len(varying) == 1 and len(set(varying[0])) == len(tensors) else None


def refuse_tokens(found: Sequence[Tensor], others: Sequence[Tensor]) -> None:
    """(row, token, feature) looks like (row, layer, feature), but its company may give it away."""
    first = found[0]
    if len(first.shape) != 3 or 1 in first.shape[:2]:
        return
    signs = [f"{t} lies beside it" for t in others if t.shape == first.shape[:2] and not t.is_float]
    if _numbers_in_names(found):
        signs.append("it is named as one layer")
    if signs:
        raise AqstoreError(
            f"{first} seems to have an axis of tokens, as {signs[0]}. Pool over any tokens "
            "first. If that axis is layers, say so with --axes."
        )


def choose_axes(tensor: Tensor, given: Names | None, rows: int, labels: str) -> tuple[str, ...]:
    """As given, or else the one usual order in which the array has as many rows as its labels."""
    if len(tensor.shape) > 3:
        raise AqstoreError(
            f"{tensor} has more axes than layer, row and feature. Pool over any tokens, and "
            "reshape any heads into features."
        )
    orders = [axes for axes in (FLAT, BY_LAYER, BY_ROW) if len(axes) == len(tensor.shape)]
    if given is not None:
        if sorted(names(given)) != sorted(orders[0]):
            raise AqstoreError(f"For {tensor}, --axes takes {','.join(orders[0])} in any order.")
        orders = [names(given)]
    fitting = [axes for axes in orders if tensor.shape[axes.index("row")] == rows]
    if len(fitting) > 1 and rows > 1:
        raise AqstoreError(
            f"Either of the first two axes of {tensor} could be the {rows:,} rows. "
            "Give --axes layer,row,feature or --axes row,layer,feature."
        )
    if not fitting:
        hint = "Give one row of labels for each row of activations, in the same order."
        if rows in tensor.shape:
            hint = "If another axis has the rows, name the axes in order with --axes."
        elif rows + 1 in tensor.shape:
            hint += " A table's first line is its header, and empty lines are skipped."
        elif rows - 1 in tensor.shape:
            hint += " A .txt file has no header."
        raise AqstoreError(f"{labels} has {rows:,} rows, which does not fit {tensor}. {hint}")
    return fitting[0]


def require_sane(tensor: Tensor, axes: Sequence[str], count: int = 1) -> int:
    """The number of layers in `count` such arrays."""
    sizes = {"layer": 1} | dict(zip(axes, tensor.shape, strict=True))
    if 0 in tensor.shape:
        raise AqstoreError(f"{tensor} is empty. Give an array with values.")
    if sizes["layer"] * count > limits.LAYERS or sizes["feature"] > MOST_WIDTH:
        raise AqstoreError(
            f"{tensor} would make {sizes['layer'] * count:,} layers of {sizes['feature']:,} "
            f"features, and the limits are {limits.LAYERS:,} and {MOST_WIDTH:,}. Check --axes."
        )
    return sizes["layer"] * count


def arrange(tensors: Sequence[Tensor], axes: tuple[str, ...], layers: Layers | None) -> Layout:
    """Number the layers, and say how the file was understood."""
    first, depth = tensors[0], require_sane(tensors[0], axes, len(tensors))
    if 1 < len(tensors) < depth:
        raise AqstoreError(
            f"Each of {listing(tensors)} has three axes. Pool over any tokens, or choose one "
            "with --arrays."
        )
    named = _numbers_in_names(tensors) if depth == len(tensors) else None
    if named and min(named) < 0 and layers is None:
        raise AqstoreError(
            f"{listing(tensor.name for tensor in tensors)} count layers from the end. Give their "
            "numbers from the start, in ascending order, with --layers."
        )
    if named:
        tensors = [tensors[at] for at in np.argsort(named).tolist()]
    numbers = tuple(sorted(named or range(depth))) if layers is None else _given(layers, depth)
    what = f"{tensors[0].name} to {tensors[-1]}" if len(tensors) > 1 else first
    log.info(f"Reading {what} as ({', '.join(axes)}), layers {layer_ranges(numbers)}.")
    if layers is None:
        log.info("  Layer 0 enters the first block. If yours count otherwise, give --layers.")
        if depth > len(tensors) and axes == BY_ROW:
            log.warning("  If that middle axis is tokens and not layers, pool over it first.")
    return Layout(tuple(tensors), axes, numbers)


def _given(layers: Layers, depth: int) -> tuple[int, ...]:
    parts = [choose_layers(part, range(limits.LAYERS)) for part in comma_parts(layers)]
    numbers = tuple(number for part in parts for number in part)
    if len(numbers) != depth or list(numbers) != sorted(set(numbers)):
        raise AqstoreError(
            f"--layers numbers the layers that are there, so it takes {depth} ascending numbers, "
            f"and not {listing(numbers)}."
        )
    return numbers
