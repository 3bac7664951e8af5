"""A model by name, folder or object: its identity and tokenizer now, its weights when needed."""

import copy
import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import torch
import transformers
import xxhash
from accelerate.utils import extract_model_from_parallel
from torch import nn
from transformers import AutoConfig, AutoModel, AutoTokenizer, PreTrainedConfig, PreTrainedModel
from transformers.utils import cached_file

from aqstore.errors import AqstoreError, listing
from aqstore.models import anatomy
from aqstore.models.placement import choose_device, choose_dtype

WEIGHT_FILES = ("*.safetensors", "pytorch_model*.bin")
# Between them, these meet the usual normalisers, splitters and settings for a first space.
SAMPLE_TEXTS = ["Naïve  TOKENS, 1234.5\n模型's", " a space first "]


@dataclass(frozen=True)
class Checkpoint:
    name: str
    weights: str  # a Hub commit, or a digest of the weights and configuration
    config: PreTrainedConfig
    tokenizer: Any
    source: str | PreTrainedModel
    commit: str | None = None

    @property
    def tokenizer_digest(self) -> str:
        """Of what the tokenizer does and not of its files, which each release saves anew."""
        vocabulary = self.tokenizer.get_vocab()
        tokens = "\0".join(sorted(vocabulary, key=vocabulary.__getitem__))
        samples = [self.tokenizer.encode(text) for text in SAMPLE_TEXTS]
        return xxhash.xxh3_128_hexdigest(f"{tokens}{samples}".encode())

    def placement(
        self, device: str | torch.device | None, dtype: str | torch.dtype | None
    ) -> tuple[torch.device, torch.dtype]:
        """Where and how to compute. A loaded model stays as it is unless told otherwise."""
        if isinstance(self.source, nn.Module):
            device, dtype = device or self.source.device, dtype or self.source.dtype
        chosen = choose_device(device)
        return chosen, choose_dtype(dtype, self.config, chosen)

    def load(self, depth: int, device: torch.device, dtype: torch.dtype) -> PreTrainedModel:
        """The part of the model that reads prompts, with at least `depth` blocks."""
        if isinstance(self.source, nn.Module):
            model = anatomy.text_model(self.source)
            if (model.device, model.dtype) == (device, dtype):
                return model
            return _converted(model, device, dtype)
        config = copy.deepcopy(self.config)
        if (text := anatomy.text_config(config)).model_type in anatomy.SEPARABLE_FAMILIES:
            text.num_hidden_layers = max(depth, 1)
        encoder_only = (
            config.model_type.endswith("t5")
            and type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
        )
        loader: Any = transformers.AutoModelForTextEncoding if encoder_only else AutoModel
        with _loading(self.name):
            model, report = loader.from_pretrained(
                self.source,
                revision=self.commit,
                config=config,
                dtype=dtype,
                device_map={"": device},
                output_loading_info=True,
                ignore_mismatched_sizes=True,
                trust_remote_code=False,
            )
        # transformers has made these up at random. A pooler comes after every layer.
        absent = [*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]
        if needed := sorted(key for key in absent if "pooler" not in key):
            raise AqstoreError(
                f"The checkpoint of {self.name} lacks {listing(needed, 3)}, in the shapes that its "
                "config.json asks for."
            )
        return anatomy.text_model(model)


def _converted(model: PreTrainedModel, device: torch.device, dtype: torch.dtype) -> PreTrainedModel:
    """A copy, since the model is the caller's. Buffers such as RoPE's keep their precision."""
    model = copy.deepcopy(model).to(device)
    for parameter in model.parameters():
        parameter.data = parameter.data.to(dtype)
    return model


def resolve(
    model: str | PathLike[str] | PreTrainedModel, tokenizer: Any = None, revision: str | None = None
) -> Checkpoint:
    """Identify a Hub id, a local folder or a loaded model."""
    if isinstance(tokenizer, str | PathLike):
        with _loading(str(tokenizer)):
            tokenizer = AutoTokenizer.from_pretrained(tokenizer, trust_remote_code=False)
    if isinstance(model, str | PathLike):
        checkpoint = _named(model, tokenizer, revision)
    else:
        checkpoint = _loaded(model, tokenizer, revision)
    anatomy.require_readable(checkpoint.config)
    return checkpoint


def _loaded(model: PreTrainedModel, tokenizer: Any, revision: str | None) -> Checkpoint:
    model = extract_model_from_parallel(model, keep_torch_compile=False)
    if tokenizer is None or revision is not None or not hasattr(model, "config"):
        raise AqstoreError("Pass a transformers model with its `tokenizer`, and no `revision`.")
    name = public_name(model.config.name_or_path or "") or type(model).__name__
    return Checkpoint(name, _model_digest(model), model.config, tokenizer, model)


def _named(model: str | PathLike[str], tokenizer: Any, revision: str | None) -> Checkpoint:
    folder = Path(model).expanduser()
    source, commit = str(folder if folder.is_dir() else model), None
    with _loading(str(model)):
        if not folder.is_dir():
            # Pinning the commit keeps tokenizer and weights together if the branch moves.
            commit = Path(str(cached_file(source, "config.json", revision=revision))).parent.name
        elif revision is not None:
            raise AqstoreError(f"{model} is a local folder, which has no --revision.")
        config = AutoConfig.from_pretrained(source, revision=commit, trust_remote_code=False)
        if tokenizer is None:
            tokenizer = AutoTokenizer.from_pretrained(
                source, revision=commit, trust_remote_code=False
            )
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # what transformers makes of no files
        raise AqstoreError(f"{model} has no tokenizer. Save one beside the weights.")
    weights = f"commit:{commit}" if commit else _folder_digest(folder)
    return Checkpoint(public_name(source), weights, config, tokenizer, source, commit)


def public_name(name_or_path: str) -> str:
    """A Hub id as it is; a folder by its last name, since stores are shared."""
    path = Path(name_or_path)
    local = name_or_path and (path.is_absolute() or path.exists())
    return path.resolve().name if local else name_or_path


def _folder_digest(folder: Path) -> str:
    digest = xxhash.xxh3_128()
    for pattern in ("config.json", *WEIGHT_FILES):
        for path in sorted(folder.glob(pattern)):
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
    return f"files:{digest.hexdigest()}"


def _model_digest(model: PreTrainedModel) -> str:
    for module in model.modules():
        for hook in (*module._forward_hooks.values(), *module._forward_pre_hooks.values()):
            # Nothing identifies what a user's hook does, so such a run matches no other.
            if not str(getattr(hook, "__module__", "")).startswith("transformers."):
                return f"hooked:{secrets.token_hex(16)}"
    settings = model.config.to_diff_dict()
    for key in ("_name_or_path", "transformers_version", "use_cache", "output_hidden_states"):
        settings.pop(key, None)
    digest = xxhash.xxh3_128(repr(sorted(settings.items())).encode())
    for tensor in model.state_dict().values():
        digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return f"tensors:{digest.hexdigest()}"


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """Turn a failure to load into one message, and mute the report on unused heads and blocks."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    except AqstoreError:
        raise
    except Exception as error:  # the Hub, and each format of file, has errors of its own
        cause = (str(error).strip() or repr(error)).splitlines()[0]
        raise AqstoreError(
            f"Cannot load the model '{name}'. Check its name and --revision; a gated model needs "
            f"`hf auth login`. transformers says: {cause}"
        ) from error
    finally:
        transformers.logging.set_verbosity(verbosity)
