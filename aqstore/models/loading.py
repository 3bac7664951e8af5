"""From a checkpoint to an engine: measure the model without its weights, place it, load it."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import transformers
from accelerate import init_empty_weights
from transformers import PreTrainedModel

from aqstore.errors import AqstoreError, listing
from aqstore.models import anatomy
from aqstore.models.batches import Costs
from aqstore.models.checkpoint import Checkpoint
from aqstore.models.engine import Engine
from aqstore.models.failures import loading
from aqstore.models.hooks import has_own_hooks
from aqstore.models.placement import Placement, Room, Sizes, place, resident
from aqstore.models.untrained import RandomWeights


def outline(checkpoint: Checkpoint, dtype: torch.dtype, depth: int | None = None) -> Any:
    """The whole model, with its parameters on the meta device unless it came loaded."""
    if not isinstance(checkpoint.source, str):
        return checkpoint.source
    config = checkpoint.cut_to(anatomy.block_count(checkpoint.config) if depth is None else depth)
    options: dict[str, Any] = {"trust_remote_code": checkpoint.trust_remote_code}
    with loading(checkpoint.name), init_empty_weights(include_buffers=False):
        model = _loader(checkpoint).from_config(config, dtype=dtype, **options)
    model.tie_weights()
    wide = model._get_dtype_plan(dtype)  # modules that the family keeps in float32
    for name, weight in model.named_parameters():
        if any(part in name for part in wide):
            weight.data = weight.data.float()
    return model


def _loader(checkpoint: Checkpoint) -> Any:
    config = checkpoint.config
    own = getattr(config, "auto_map", {}) if checkpoint.trust_remote_code else {}
    if "AutoModelForCausalLM" in own and "AutoModel" not in own:
        return transformers.AutoModelForCausalLM
    encoder_only = (
        config.model_type.endswith("t5")
        and type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
    )
    return transformers.AutoModelForTextEncoding if encoder_only else transformers.AutoModel


def choose_placement(checkpoint: Checkpoint, depth: int, longest: int, room: Room) -> Placement:
    """Where the first `depth` blocks will run prompts of up to `longest` tokens."""
    whole = outline(checkpoint, room.dtype, depth)
    model = anatomy.text_model(whole)
    saved = checkpoint.config.dtype or torch.float32
    sizes = Sizes.of(model, depth, Costs.of(model, room.device), saved)  # type: ignore[arg-type]
    if not isinstance(checkpoint.source, str):
        placement = resident(sizes, longest, room, sizes.total * _must_convert(model, room))
        # Someone's hooks may carry a value from one block to another, a pass at a time.
        apart = has_own_hooks(model) or hasattr(whole, "hf_device_map")
        return replace(placement, wave=0) if apart else placement
    if getattr(checkpoint.config, "quantization_config", None):  # only its own loader reads it
        return replace(resident(sizes, longest, room, 0), wave=0)
    return place(whole, sizes, longest, room)


def load(checkpoint: Checkpoint, depth: int, placement: Placement) -> Engine:
    """The part of the model that reads prompts, with at least `depth` blocks."""
    if not isinstance(checkpoint.source, str):
        return Engine(_converted(checkpoint.source, placement), placement)
    drawn = RandomWeights(outline(checkpoint, torch.float32)) if checkpoint.random else None
    if placement.kind == "streamed":
        from aqstore.models.streaming import StreamedEngine
        from aqstore.models.weights import Weights

        whole = outline(checkpoint, placement.dtype, depth)
        with loading(checkpoint.name):
            weights = drawn or Weights(whole, checkpoint.weight_files())
        return StreamedEngine(whole, weights, placement, partial(_refuse_lacking, checkpoint.name))
    if drawn:
        whole = drawn.filled(outline(checkpoint, placement.dtype, depth), placement)
        return Engine(anatomy.text_model(whole), placement)
    device_map: object = dict(placement.device_map) or {"": placement.device}
    model = _pretrained(_loader(checkpoint), checkpoint, depth, placement.dtype, device_map)
    return Engine(anatomy.text_model(model), placement)


def load_with_head(checkpoint: Checkpoint, placement: Placement) -> PreTrainedModel:
    """A whole model, which predicts tokens."""
    if not (loader := anatomy.head_class(checkpoint.config)) or checkpoint.random:
        raise AqstoreError(f"{checkpoint.name} has no trained head that predicts tokens.")
    if not isinstance(model := checkpoint.source, str):
        if model.get_output_embeddings() is None or _must_convert(model, placement):
            raise AqstoreError(
                f"Load the model with {loader.__name__}, in {placement.dtype}, and leave `device` "
                "out."
            )
        return model
    if placement.kind == "streamed":
        raise AqstoreError(
            f"{checkpoint.name} does not fit in memory, and a streamed model predicts no tokens. "
            "Raise --memory, or use a larger device."
        )
    device_map = "auto" if placement.device_map else {"": placement.device}
    depth = anatomy.block_count(checkpoint.config)
    return _pretrained(loader, checkpoint, depth, placement.dtype, device_map)


def _pretrained(
    loader: Any, checkpoint: Checkpoint, depth: int, dtype: torch.dtype, device_map: object
) -> PreTrainedModel:
    with loading(checkpoint.name):
        model, report = loader.from_pretrained(
            checkpoint.source,
            revision=checkpoint.commit,
            config=checkpoint.cut_to(depth),
            dtype=dtype,
            device_map=device_map,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            trust_remote_code=checkpoint.trust_remote_code,
        )
    # transformers has made these up at random.
    mismatched = (key for key, *_ in report["mismatched_keys"])
    _refuse_lacking(checkpoint.name, [*report["missing_keys"], *mismatched])
    return model


def _refuse_lacking(name: str, absent: list[str]) -> None:
    if needed := sorted(key for key in absent if "pooler" not in key):  # it follows every layer
        raise AqstoreError(
            f"The checkpoint of {name} lacks {listing(needed, 3)}, in the shapes that its "
            "config.json asks for."
        )


def home(model: PreTrainedModel) -> tuple[torch.device, torch.dtype]:
    """Where a loaded model takes its input, and the dtype of its stream."""
    embedding = anatomy.text_model(model).get_input_embeddings()
    # Accelerate leaves offloaded weights on the meta device, and says where they will run.
    offloaded = getattr(getattr(embedding, "_hf_hook", None), "execution_device", None)
    weight = next(embedding.parameters())
    device = weight.device if offloaded is None else torch.device(offloaded)
    return device, weight.dtype if weight.is_floating_point() else model.dtype


def _must_convert(model: PreTrainedModel, to: Room | Placement) -> bool:
    return home(model) != (to.device, to.dtype)


def _converted(whole: PreTrainedModel, placement: Placement) -> PreTrainedModel:
    """A copy if need be, as the model is the caller's. Buffers such as RoPE's keep their dtype."""
    model = anatomy.text_model(whole)
    if not _must_convert(model, placement):
        return model
    if getattr(whole, "is_quantized", False) or any(w.is_meta for w in model.parameters()):
        device, dtype = home(model)
        raise AqstoreError(
            f"A quantised or offloaded model runs as it was loaded: in {dtype} on {device}. "
            "Leave `dtype` and `device` out."
        )
    model = copy.deepcopy(model).to(placement.device)
    for parameter in model.parameters():
        parameter.data = parameter.data.to(placement.dtype)
    return model
