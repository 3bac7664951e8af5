"""A model by name, folder or object: its tokenizer and shape now, its weights when needed."""

import copy
import json
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from accelerate.utils import extract_model_from_parallel
from torch import nn
from transformers import AutoConfig, AutoTokenizer, PreTrainedConfig, PreTrainedModel
from transformers.utils import cached_file

from aqstore.errors import AqstoreError
from aqstore.models import anatomy, identity
from aqstore.models.failures import loading

WEIGHT_NAMES = ("model.safetensors", "pytorch_model.bin")
# What a model with random weights has after its name, and before the record of its weights.
RANDOM_NAME, RANDOM_WEIGHTS = " (random weights)", "random:"


@dataclass(frozen=True)
class Checkpoint:
    name: str
    config: PreTrainedConfig
    tokenizer: Any
    source: str | PreTrainedModel
    commit: str | None = None
    trust_remote_code: bool = False
    random: str | None = None  # if the weights are to be drawn, what identifies the configuration

    @cached_property
    def weights(self) -> str:
        """A Hub commit, or a digest of the weights and configuration."""
        if self.random:
            return RANDOM_WEIGHTS + self.random
        if isinstance(self.source, nn.Module):
            return identity.model_digest(self.source)
        return self._saved_identity(with_weights=True)

    def untrained(self) -> "Checkpoint":
        """The same architecture and tokenizer, with weights as they are before any training."""
        config = copy.deepcopy(self.config)
        vars(config).pop("quantization_config", None)
        if isinstance(self.source, str):
            source, origin = self.source, self._saved_identity(with_weights=False)
        else:
            source, origin = self.name, f"tensors:{identity.settings_digest(config).hexdigest()}"
        name = self.name + RANDOM_NAME
        return replace(self, name=name, config=config, source=source, random=origin)

    def _saved_identity(self, with_weights: bool) -> str:
        if self.commit:
            return f"commit:{self.commit}"
        with_code = self.trust_remote_code and hasattr(self.config, "auto_map")
        return identity.folder_digest(Path(str(self.source)), with_code, with_weights)

    def weight_files(self) -> list[Path]:
        """The files that transformers would load, downloaded if need be."""

        def find(name: str, required: bool = False) -> Any:
            options = {"revision": self.commit, "_raise_exceptions_for_missing_entries": required}
            return cached_file(str(self.source), name, **options)

        for name in WEIGHT_NAMES:
            if single := find(name):
                return [Path(single)]
            if index := find(f"{name}.index.json"):
                shards = json.loads(Path(index).read_bytes())["weight_map"].values()
                return [Path(find(shard, required=True)) for shard in sorted(set(shards))]
        raise OSError(f"it has no {WEIGHT_NAMES[0]}.")

    def cut_to(self, depth: int) -> PreTrainedConfig:
        """The configuration with at least `depth` blocks, and no more where that is safe."""
        config = copy.deepcopy(self.config)
        if (text := anatomy.text_config(config)).model_type in anatomy.SEPARABLE_FAMILIES:
            text.num_hidden_layers = max(depth, 1)
        return config


def resolve(
    model: str | PathLike[str] | nn.Module | Checkpoint,
    tokenizer: Any = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
) -> Checkpoint:
    """Identify a Hub id, a local folder or a loaded model."""
    if isinstance(model, Checkpoint):
        return model
    if isinstance(tokenizer, str | PathLike):
        with loading(str(tokenizer)):
            tokenizer = AutoTokenizer.from_pretrained(
                tokenizer, trust_remote_code=trust_remote_code
            )
    if isinstance(model, str | PathLike):
        checkpoint = _named(model, tokenizer, revision, trust_remote_code)
    else:
        checkpoint = _loaded(model, tokenizer, revision)
    anatomy.require_readable(checkpoint.config)
    return checkpoint


def _loaded(given: nn.Module, tokenizer: Any, revision: str | None) -> Checkpoint:
    model = extract_model_from_parallel(given, keep_torch_compile=False)
    if hasattr(model, "active_peft_config"):
        model = _adapted(model)
    if tokenizer is None or revision is not None or not isinstance(model, PreTrainedModel):
        raise AqstoreError("Pass a transformers model with its `tokenizer`, and no `revision`.")
    name = public_name(model.config.name_or_path or "") or type(model).__name__
    return Checkpoint(name, model.config, tokenizer, model)


def _adapted(wrapper: Any) -> PreTrainedModel:
    """The model inside a PEFT wrapper, whose layers hold the adapters."""
    config = wrapper.active_peft_config
    # These act in the wrapper's own forward, so the inner model would run as if unadapted.
    per_call = getattr(config, "alora_invocation_tokens", None) or config.peft_type == "XLORA"
    if config.is_prompt_learning or per_call:
        raise AqstoreError(
            f"aqstore cannot read a {config.peft_type.value} adapter, which changes the model's "
            "input. It reads adapters that change weights, such as LoRA and IA3."
        )
    return wrapper.get_base_model()


def _named(
    model: str | PathLike[str], tokenizer: Any, revision: str | None, trust: bool
) -> Checkpoint:
    folder = Path(model).expanduser()
    source, commit = str(folder if folder.is_dir() else model), None
    with loading(str(model)):
        if not folder.is_dir():
            # Pinning the commit keeps tokenizer and weights together if the branch moves.
            commit = Path(str(cached_file(source, "config.json", revision=revision))).parent.name
        elif revision is not None:
            raise AqstoreError(f"{model} is a local folder, which has no --revision.")
        options: dict[str, Any] = {"revision": commit, "trust_remote_code": trust}
        config = AutoConfig.from_pretrained(source, **options)
        if tokenizer is None:
            tokenizer = AutoTokenizer.from_pretrained(source, **options)
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # what transformers makes of no files
        raise AqstoreError(f"{model} has no tokenizer. Save one beside the weights.")
    return Checkpoint(public_name(source), config, tokenizer, source, commit, trust)


def public_name(name_or_path: str) -> str:
    """A Hub id as it is; a folder by its last name, since stores are shared."""
    path = Path(name_or_path)
    local = name_or_path and (path.is_absolute() or path.exists())
    return path.resolve().name if local else name_or_path
