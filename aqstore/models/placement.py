"""Where a model's weights go, and how the memory that is left is shared out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import torch
from accelerate import infer_auto_device_map
from torch import nn
from transformers import PreTrainedModel

from aqstore.console import byte_size
from aqstore.errors import AqstoreError
from aqstore.models import anatomy, kernels
from aqstore.models.batches import Costs
from aqstore.models.devices import CPU, GPU_SHARE, dtype_name
from aqstore.models.trees import WIDEST_LINE

REORDER_BYTES = 2 * 2**30  # oneDNN's own copy of the weights is worth at most this
WAITING_BYTES = 2 * 2**30  # activations that wait to be written; any more wait on disk
# Tokens that go through a block together: enough that loading it takes a small part of the time.
WAVE_TOKENS = {"cpu": 2**13, "cuda": 2**18}


@dataclass(frozen=True)
class Sizes:
    """What a model takes, in bytes of the compute dtype."""

    blocks: tuple[int, ...]
    embedding: int
    rest: int
    tensor: int  # the largest in a block
    costs: Costs
    conversion: float  # bytes in the checkpoint for each of these; 0 if they are used as saved

    @classmethod
    def of(cls, model: PreTrainedModel, depth: int, costs: Costs, saved: torch.dtype) -> "Sizes":
        def size(module: nn.Module) -> int:
            return sum(weight.nbytes for weight in module.parameters())

        stack, embedding = anatomy.blocks(model), size(model.get_input_embeddings())
        return cls(
            blocks=tuple(map(size, stack[: max(depth, 1)])),
            embedding=embedding,
            rest=size(model) - size(stack) - embedding,
            tensor=max(weight.nbytes for weight in stack.parameters()),
            costs=costs,
            conversion=(saved != model.dtype) * saved.itemsize / model.dtype.itemsize,
        )

    @property
    def total(self) -> int:
        return sum(self.blocks) + self.embedding + self.rest


@dataclass(frozen=True)
class Placement:
    """A plan for one process. Sizes are in bytes, and on each compute device but for `waiting`."""

    kind: Literal["resident", "spread", "streamed"]
    device: torch.device
    dtype: torch.dtype
    weights: int  # held at one time
    work: int  # for one batch inside a block
    wave: int  # for the states of batches that go through the blocks together
    waiting: int  # for activations on their way to the store
    reorder: bool = False  # whether there is room for oneDNN's copy of the weights
    prefetch: bool = False
    embedding_in_file: bool = False
    device_map: Mapping[str, int] = field(default_factory=dict)

    @property
    def devices(self) -> list[torch.device]:
        gpus = (torch.device("cuda", index) for index in self.device_map.values())
        return list(dict.fromkeys([self.device, *gpus]))

    @property
    def peak(self) -> int:
        return self.weights + self.work + self.wave + self.waiting * (self.device.type != "cuda")

    def __str__(self) -> str:
        where = {
            "resident": f"resident on {self.device}",
            "spread": f"spread over {len(self.devices)} GPUs",
            "streamed": f"streamed block by block from the checkpoint to {self.device}",
        }
        return f"{where[self.kind]}, in {dtype_name(self.dtype)}"


@dataclass(frozen=True)
class Room:
    """The memory that a run may use, on the device where it computes."""

    device: torch.device
    dtype: torch.dtype
    free: Callable[[torch.device], int]
    cap: int | None = None
    others: Sequence[torch.device] = ()  # GPUs that the model may spread over

    def on(self, device: torch.device) -> int:
        share = GPU_SHARE if device.type == "cuda" else 1  # its allocator's cap counts fragments
        return min(self.free(device), int(share * (self.cap or 2**62)))

    def on_emptiest(self) -> "Room":
        device, *others = sorted([self.device, *self.others], key=self.on, reverse=True)
        return replace(self, device=device, others=others)


def place(model: PreTrainedModel, sizes: Sizes, longest: int, room: Room) -> Placement:
    """The fastest placement that leaves room to run a prompt of `longest` tokens."""
    costs = sizes.costs
    full = costs.full_batch(longest)
    if room.device == CPU:
        # Loading maps the files beside their converted copy, which counts against a cap.
        needed = max(full, int(sizes.conversion * sizes.total) if room.cap else 0)
    else:
        needed = max(costs.bytes(1, longest), full // 8)  # smaller batches cost more than streaming
    if sizes.total + needed > room.on(room.device):
        room = room.on_emptiest()  # only now, since looking at a GPU takes some of its memory
    if sizes.total + needed <= room.on(room.device):
        return resident(sizes, longest, room, sizes.total)
    if gpus := _spread(model, room, full):
        weights, waiting = room.on(room.device) - full, _waiting(room, 0)
        return Placement(
            "spread", room.device, room.dtype, weights, full, 0, waiting, device_map=gpus
        )
    return _streamed(sizes, longest, room)


def resident(sizes: Sizes, longest: int, room: Room, weights: int) -> Placement:
    """`weights` are those still to be loaded."""
    work, waiting, spare = _share(sizes.costs, longest, room, weights)
    copy = sum(sizes.blocks)
    reorder = _reorders(room, copy, spare)
    # Going block by block lets a GPU's early layers be written while its later ones compute.
    wave = min(spare, _wave(sizes.costs, longest, room)) if room.device.type == "cuda" else 0
    weights += copy * reorder
    return Placement("resident", room.device, room.dtype, weights, work, wave, waiting, reorder)


def _streamed(sizes: Sizes, longest: int, room: Room) -> Placement:
    budget, block = room.on(room.device), max(sizes.blocks)
    in_file = sizes.embedding > budget // 4
    weights = sizes.rest + sizes.embedding * (not in_file) + block + sizes.tensor
    least = weights + sizes.costs.bytes(1, longest)
    if room.cap and least > room.cap:
        raise AqstoreError(
            f"Even one block at a time, this model needs {byte_size(least)} for these prompts, "
            f"and --memory allows {byte_size(room.cap)}. Raise --memory."
        )
    prefetch = least + 1.5 * block <= budget
    weights += block * prefetch
    work, waiting, spare = _share(sizes.costs, longest, room, weights)
    reorder = _reorders(room, block, spare / 1.5)
    return Placement(
        "streamed",
        room.device,
        room.dtype,
        weights + block * reorder,
        work,
        min(spare - block * reorder, 2 * _wave(sizes.costs, longest, room)),
        waiting,
        reorder,
        prefetch,
        in_file,
    )


def _reorders(room: Room, copy: int, spare: float) -> bool:
    return room.device == CPU and kernels.prefers_onednn() and copy <= min(spare, REORDER_BYTES)


def _share(costs: Costs, longest: int, room: Room, weights: int) -> tuple[int, int, int]:
    """What the weights leave: for a batch, for waiting activations, and to spare."""
    spare = room.on(room.device) - weights
    # A prefix tree's line pays for its prefix once, and so is best many prompts wide.
    wanted = max(2 * costs.full_batch(longest), costs.bytes(1, min(8 * longest, WIDEST_LINE)))
    work = max(costs.bytes(1, longest), min(wanted, spare // 2))
    waiting = _waiting(room, spare - work)
    return work, waiting, max(0, spare - work - waiting * (room.device.type != "cuda"))


def _waiting(room: Room, spare: int) -> int:
    host = room.free(CPU) if room.device.type == "cuda" else spare
    return max(0, min(WAITING_BYTES, host // 3))


def _wave(costs: Costs, longest: int, room: Room) -> int:
    return costs.held_bytes(1, longest) // longest * wave_tokens(room.device)


def wave_tokens(device: torch.device) -> int:
    return WAVE_TOKENS.get(device.type, WAVE_TOKENS["cpu"])


def _spread(model: PreTrainedModel, room: Room, work: int) -> dict[str, int] | None:
    """Whole blocks on each GPU in turn, or None if they do not all fit."""
    if not room.others:
        return None
    device_map = infer_auto_device_map(
        model,
        {gpu.index: max(0, room.on(gpu) - work) for gpu in (room.device, *room.others)},
        no_split_module_classes=[type(block).__name__ for block in anatomy.blocks(model)],
    )
    used = set(device_map.values())
    return device_map if len(used) > 1 and not used & {"cpu", "disk"} else None
