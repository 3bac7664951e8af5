"""A checkpoint's tensors, read one at a time and under the names that the model gives them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from transformers import PreTrainedModel
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    WeightConverter,
    dot_natural_key,
    rename_source_key,
)
from transformers.modeling_utils import load_state_dict


@dataclass(frozen=True)
class _Source:
    file: Path
    key: str
    pattern: str | None  # of the converter that it goes through


class Weights:
    """The library's own tables say how keys were renamed, and how experts are fused on loading."""

    def __init__(self, model: PreTrainedModel, files: Sequence[Path]) -> None:
        self.model = model
        mapping: list[Any] = get_model_conversion_mapping(model)
        converters = [entry for entry in mapping if isinstance(entry, WeightConverter)]
        renamings = [entry for entry in mapping if entry not in converters]
        self._converters = {key: entry for entry in converters for key in entry.source_patterns}
        self._sources: dict[str, list[_Source]] = defaultdict(list)
        wanted = model.state_dict()
        keys = {key: file for file in files for key in load_state_dict(file, "meta")}
        for key in sorted(keys, key=dot_natural_key):
            for tables in ((renamings, converters), ([], [])):
                name, pattern = rename_source_key(key, *tables, model.base_model_prefix, wanted)
                if name in wanted:
                    self._sources[name].append(_Source(keys[key], key, pattern))
                    break
        for name, twin in model.all_tied_weights_keys.items():
            for absent, present in ((name, twin), (twin, name)):
                if absent not in self._sources and present in self._sources:
                    self._sources[absent] = self._sources[present]

    def read(self, names: Sequence[str]) -> Iterator[tuple[str, torch.Tensor]]:
        """Tensors as they were saved. Each maps its file anew, and unmaps it when it is dropped."""
        for name in filter(self._sources.__contains__, names):
            first, *_ = sources = self._sources[name]
            if first.pattern is None:
                yield name, _mapped(first)
                continue
            converter: Any = deepcopy(self._converters[first.pattern])
            for source in sources:
                converter.add_tensor(name, source.key, source.pattern, partial(_mapped, source))
            converted = converter.convert(name, model=self.model, config=self.model.config)
            for target, tensor in converted.items():
                yield target, tensor[0] if isinstance(tensor, list) else tensor


def _mapped(source: _Source) -> torch.Tensor:
    if source.file.suffix != ".safetensors":
        return load_state_dict(source.file)[source.key]
    with safe_open(source.file, "pt") as file:
        return file.get_tensor(source.key)
