"""The model that a store names. The name is a stranger's, so nothing is taken on its word."""

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from huggingface_hub import is_offline_mode, snapshot_download

from aqstore.console import log
from aqstore.errors import AqstoreError
from aqstore.models import identity
from aqstore.models.checkpoint import RANDOM_NAME, RANDOM_WEIGHTS, Checkpoint, resolve
from aqstore.models.failures import loading
from aqstore.store.files import digest_of
from aqstore.store.recipe import Recipe

COMMIT = re.compile(r"commit:([0-9a-f]{40})")
HUB_ID = re.compile(r"(?:\w[\w.-]*/)?\w[\w.-]*", re.A)
INDEX = "model.safetensors.index.json"
# Data only. An adapter's configuration is left out too, as it names another model to load.
WEIGHT_FILES = (INDEX, "model*.safetensors")
SMALL_FILES = (
    *("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"),
    *("*.model", "vocab.json", "vocab.txt", "merges.txt", "tekken.json", "added_tokens.json"),
    *("special_tokens_map.json", "chat_template.jinja", "chat_template.json"),
)
# Settings by which transformers fetches kernels, which are code, or reads other weight files.
LOADS_MORE = re.compile(
    r"_?(attn|experts)_implementation(_internal)?|quantization_config|transformers_weights"
)
BUILT_IN = (None, "eager", "sdpa", "batched_mm", "grouped_mm")


def recorded_tokenizer(name: str | None, recipe: Recipe) -> Any:
    """The store's tokenizer. No weights are fetched."""
    with recorded_model(name, recipe, weights=False) as checkpoint:
        return checkpoint.tokenizer


@contextmanager
def recorded_model(name: str | None, recipe: Recipe, weights: bool = True) -> Iterator[Checkpoint]:
    """A Hub commit, seen through a folder that has its safetensors and settings and no more.

    Given the name itself, transformers would prefer any local folder that happens to have it.
    """
    commit = COMMIT.fullmatch(recipe.weights.removeprefix(RANDOM_WEIGHTS))
    if recipe.weights.startswith(RANDOM_WEIGHTS):
        name, weights = name and name.removesuffix(RANDOM_NAME), False
    if not (commit and name and HUB_ID.fullmatch(name)):
        raise AqstoreError(
            f"The store was made with a local or loaded model, which it calls {name!r:.80}. "
            "Give that model with --model."
        )
    log.info("The store names the model %s, at commit %s.", name, commit[1])
    wanted = [*SMALL_FILES, *WEIGHT_FILES * weights]
    with loading(name):
        only: dict[str, Any] = {"allow_patterns": wanted, "ignore_patterns": ["*/*"]}
        only["local_files_only"] = is_offline_mode()  # huggingface_hub 1.x would still ask
        snapshot = Path(snapshot_download(name, revision=commit[1], **only))
        # The cache may have more of it, from other work.
        files = {p.name: p for p in snapshot.iterdir() if any(fnmatch(p.name, f) for f in wanted)}
        if danger := _unsafe_setting(files) or (weights and _unsafe_weights(files)):
            raise AqstoreError(
                f"The model {name} {danger}, so it is not loaded on a store's word. If you trust "
                f"it, give --model {name}."
            )
    with tempfile.TemporaryDirectory() as scratch:
        (view := Path(scratch, name)).mkdir(parents=True)
        for path in files.values():
            (view / path.name).symlink_to(path.resolve())
        checkpoint = replace(resolve(view), name=name, commit=commit[1])
        yield _with_its_tokenizer(_untrained_if_so(checkpoint, recipe), recipe)


def _unsafe_setting(files: dict[str, Path]) -> str | None:
    settings: list[tuple[str, Any]] = []
    for name in files.keys() & {"config.json", "tokenizer_config.json"}:
        json.loads(files[name].read_bytes(), object_pairs_hook=lambda own: _noted(own, settings))
    if key := next((k for k, v in settings if LOADS_MORE.fullmatch(k) and v not in BUILT_IN), None):
        return f"has the setting {key}, which can bring in other code or files"
    return None


def _unsafe_weights(files: dict[str, Path]) -> str | None:
    weights = {"model.safetensors"}
    if INDEX in files and not weights <= files.keys():
        weights = set(json.loads(files[INDEX].read_bytes())["weight_map"].values())
    if not all(name in files and name.endswith(".safetensors") for name in weights):
        return "does not keep its weights as safetensors, and may keep them as a pickle"
    return None


def _noted(pairs: list[tuple[str, Any]], settings: list[tuple[str, Any]]) -> dict[str, Any]:
    settings += pairs
    return dict(pairs)


def given_model(model: Any, tokenizer: Any, recipe: Recipe, trust_remote_code: bool) -> Checkpoint:
    """The model that the user chose. A Hub id is taken at the recorded commit."""
    commit = COMMIT.fullmatch(recipe.weights.removeprefix(RANDOM_WEIGHTS))
    on_hub = isinstance(model, str) and not Path(model).expanduser().is_dir()
    revision = commit[1] if commit and on_hub else None
    checkpoint = _untrained_if_so(resolve(model, tokenizer, revision, trust_remote_code), recipe)
    kinds = [weights.rpartition(":")[0] for weights in (recipe.weights, checkpoint.weights)]
    if kinds[0] != kinds[1] or kinds[0] == "hooked":
        log.warning(
            "The store's record of its weights cannot be compared with %s in this form, so only "
            "the values show whether it is the same model.",
            checkpoint.name,
        )
    elif checkpoint.weights != recipe.weights:
        raise AqstoreError(
            f"{checkpoint.name} is not the store's model: its weights are {checkpoint.weights}, "
            f"and the store records {recipe.weights:.80}. Give the model that made the store."
        )
    return _with_its_tokenizer(checkpoint, recipe)


def _untrained_if_so(checkpoint: Checkpoint, recipe: Recipe) -> Checkpoint:
    return checkpoint.untrained() if recipe.weights.startswith(RANDOM_WEIGHTS) else checkpoint


def _with_its_tokenizer(checkpoint: Checkpoint, recipe: Recipe) -> Checkpoint:
    tokenizer = checkpoint.tokenizer
    other = {
        "tokenizer": identity.tokenizer_digest(tokenizer) != recipe.tokenizer,
        "chat template": recipe.chat not in (None, digest_of(tokenizer.chat_template)),
    }
    if parts := " and ".join(part for part, differs in other.items() if differs):
        raise AqstoreError(
            f"The store was made with another {parts} than {checkpoint.name} has. Give --model a "
            "folder that has the right one, or in Python give the `model` and its `tokenizer`."
        )
    return checkpoint
