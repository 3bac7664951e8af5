"""Run a model that does not fit: each block's weights are read once for a wave of batches."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial

import torch
from torch import nn
from transformers import PreTrainedModel

from aqstore.models import anatomy
from aqstore.models.engine import Engine
from aqstore.models.placement import Placement
from aqstore.models.transfers import beside, to_device
from aqstore.models.untrained import RandomWeights
from aqstore.models.weights import Weights

TRIAL_BYTES = 2 * 2**30  # each check at start-up reads this much again

Tensors = dict[str, torch.Tensor]


class StreamedEngine(Engine):
    """`whole` has its parameters on the meta device, and its blocks' stay there between turns."""

    def __init__(
        self,
        whole: PreTrainedModel,
        weights: Weights | RandomWeights,
        placement: Placement,
        lacking: Callable[[list[str]], None],
    ) -> None:
        super().__init__(anatomy.text_model(whole.requires_grad_(False).eval()), placement)
        self._weights, self._lacking, self._fast = weights, lacking, False
        self._paths = {module: path for path, module in whole.named_modules(remove_duplicate=False)}
        self._blank = whole.state_dict()

        embedding = self.model.get_input_embeddings()
        table = embedding.weight if placement.embedding_in_file else None
        later, state = {table, *self.blocks.parameters()}, self.model.state_dict(keep_vars=True)
        now = [name for name, value in state.items() if value not in later and "pooler" not in name]
        _assign(self.model, self._load(self.model, now))
        for name, buffer in self.model.named_buffers():
            _assign(self.model, {name: buffer.to(self.device)})
        for module in self.model.modules():  # T5 has two that share the table
            if isinstance(module, nn.Embedding) and module.weight is table:
                self._look_up_in_file(module)

    def run(
        self, passes: Sequence[Callable[[], None]], depth: int, done: Callable[[float], None]
    ) -> None:
        with ThreadPoolExecutor(1) as reader:
            coming: dict[int, Future[Tensors]] = {}
            self._in_step(passes, depth, done, partial(self._installed, reader, coming, depth))
        done(1)

    @contextmanager
    def _installed(
        self, reader: ThreadPoolExecutor, coming: dict[int, Future], depth: int, number: int
    ) -> Iterator[None]:
        def fetch(number: int) -> Future[Tensors]:
            block = self.blocks[number]
            return reader.submit(self._load, block, list(dict(block.named_parameters())))

        block = self.blocks[number]
        blank = dict(block.named_parameters())
        _assign(block, (coming.pop(number, None) or fetch(number)).result())
        if self.placement.prefetch and number + 1 < depth:
            coming[number + 1] = fetch(number + 1)
        try:
            with self._fast_kernels(block) if self._fast else nullcontext():
                yield
        finally:
            if self.device.type == "cuda":  # the next block but one will reuse this memory
                torch.cuda.current_stream(self.device).synchronize()
            _assign(block, blank)

    def _saved(self, module: nn.Module, names: list[str]) -> Iterator[tuple[str, torch.Tensor]]:
        """Some of a module's tensors, on the host and in the checkpoint's dtype."""
        prefix = f"{self._paths[module]}.".lstrip(".")
        wanted = [prefix + name for name in names]
        absent = set(wanted)
        for name, tensor in self._weights.read(wanted):
            if tensor.shape == self._blank[name].shape:
                absent.discard(name)
                yield name.removeprefix(prefix), tensor
        self._lacking(list(absent))

    def _load(self, module: nn.Module, names: list[str]) -> Tensors:
        blank = module.state_dict()
        with beside(self.device, "weights") as stream:
            # A copy even where nothing changes, so that the disk is read now and on this thread.
            loaded = {
                name: to_device(saved, self.device).to(blank[name].dtype, copy=stream is None)
                for name, saved in self._saved(module, names)
            }
            if stream is not None:
                stream.synchronize()
        return loaded

    def _look_up_in_file(self, embedding: nn.Embedding) -> None:
        """Leave the table in its file, and give the module just the rows that a batch needs."""
        ((_, table),) = self._saved(embedding, ["weight"])

        def narrow(_: nn.Module, args: tuple) -> tuple:
            used, ids = args[0].unique(return_inverse=True)
            rows = to_device(table[used.cpu()], self.device).to(self.dtype)
            _assign(embedding, {"weight": rows})
            return ids, *args[1:]

        embedding.padding_idx = None
        embedding.register_forward_pre_hook(narrow)
        narrow(embedding, (torch.zeros(1, dtype=torch.long),))

    @contextmanager
    def fast_kernels(self, depth: int) -> Iterator[None]:
        self._fast = True
        try:
            yield
        finally:
            self._fast = False

    def trial_depth(self) -> int:
        block = sum(weight.nbytes for weight in self.blocks[0].parameters())
        return min(len(self.blocks), max(2, TRIAL_BYTES // block))


def _assign(root: nn.Module, tensors: Mapping[str, torch.Tensor]) -> None:
    for name, tensor in tensors.items():
        path, _, leaf = name.rpartition(".")
        module = root.get_submodule(path)
        if leaf in module._parameters and not isinstance(tensor, nn.Parameter):
            tensor = nn.Parameter(tensor, requires_grad=False)
        setattr(module, leaf, tensor)
