"""Stored vectors against each prompt run alone through transformers. Weights are random."""

import numpy as np
import pandas as pd
import pytest
import tiny_models as tiny
import torch
from transformers import AutoModelForCausalLM, Gemma3Config, Gemma3Model

import aqstore
from aqstore.models import anatomy
from aqstore.models.runner import Runner
from aqstore.models.trees import TreeBatch

POOLS = ["mean", "last", "first", "max"]


@pytest.fixture
def batches(monkeypatch):
    """The batches of the prompts themselves, without the self-check's."""
    seen, plan = [], Runner.plan

    def recording(runner, tokens):
        planned = plan(runner, tokens)
        seen.extend(planned if len(tokens.ids) > 5 else [])
        return planned

    monkeypatch.setattr(Runner, "plan", recording)
    return seen


def packed(batches):
    return any(isinstance(batch, TreeBatch) for batch in batches)


def extract(model, texts=None, **options):
    options = {"tokenizer": tiny.tokenizer(), "pool": POOLS, "out": "s.zarr"} | options
    return aqstore.extract(model, tiny.sentences(40) if texts is None else texts, **options)


def assert_exact(store, model):
    assert tiny.worst_distance(store, model, tiny.tokenizer()) < 1e-4


@pytest.mark.parametrize("attention", [None, "eager"])
@pytest.mark.parametrize("family", sorted(anatomy.PACKING_FAMILIES))
def test_prefix_trees_are_exact(family, attention, batches):
    model = tiny.model(family, attention=attention)
    assert_exact(extract(model), model)
    assert packed(batches)


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "xlm-roberta", "t5", "bloom"])
def test_other_families_run_in_buckets(family, batches):
    model = tiny.model(family)
    assert_exact(extract(model), model)
    assert not packed(batches)
    assert len(batches) < 10


@pytest.mark.parametrize("family", sorted(anatomy.SEPARABLE_FAMILIES))
def test_a_folder_loads_only_the_blocks_needed(family, tmp_path, monkeypatch):
    depths, run = set(), Runner.run

    def recording(runner, *arguments, **options):
        depths.add(len(runner.engine.blocks))
        return run(runner, *arguments, **options)

    monkeypatch.setattr(Runner, "run", recording)
    store = extract(tiny.saved(tmp_path / "model", family), layers="0,2")
    assert_exact(store, tiny.model(family))
    assert depths == {2}


def test_the_pass_stops_at_the_deepest_layer_and_skips_the_head():
    model = AutoModelForCausalLM.from_config(tiny.model().config).eval()
    ran = []
    for module in (model.model.layers[1], model.lm_head):
        module.register_forward_pre_hook(lambda module, _: ran.append(module))
    store = extract(model, layers=[0, 1])
    assert not ran
    assert_exact(store, model.model)


def test_layer_zero_alone(tmp_path):
    assert_exact(extract(tiny.saved(tmp_path / "model"), layers=0), tiny.model())


def test_a_multimodal_model_is_read_through_its_text_part():
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 3}
    vision |= {"num_attention_heads": 2, "image_size": 16, "patch_size": 4}
    text = tiny.model("gemma3_text").config
    model = Gemma3Model(Gemma3Config(text_config=text, vision_config=vision, mm_tokens_per_image=4))
    assert_exact(extract(model), model.eval().language_model)


@pytest.mark.parametrize("family", ["mistral", "gemma2"])
def test_prompts_beyond_a_sliding_window_keep_it(family, batches):
    model = tiny.model(family, sliding_window=12)
    long = [f"the work was very truly good and the work is very truly w{n} ." for n in range(9)]
    assert_exact(extract(model, tiny.sentences(40) + long), model)
    assert packed(batches)


def test_long_rope_is_not_switched_on_by_a_neighbour():
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    model = tiny.model(
        "phi3",
        rope_parameters=rope,
        original_max_position_embeddings=14,
        max_position_embeddings=64,
    )
    texts = [" ".join(["good"] * 6 + tiny.WORDS[:length]) for length in range(1, 14)]
    assert_exact(extract(model, texts), model)


def test_a_long_shared_prefix_is_computed_about_once(batches):
    model, prefix = tiny.model(hidden_size=256), " ".join(tiny.WORDS * 20)
    texts = [f"{prefix} w{n} w{n + 1} ." for n in range(60)]
    assert_exact(extract(model, texts), model)
    assert sum(batch.ids.size for batch in batches) < 1000  # of 23,000 tokens


def test_self_check_catches_a_model_that_cannot_be_packed(monkeypatch, said, batches):
    model = tiny.model("gpt2")
    positions = model.wpe.forward  # now by place in the line, whatever the position ids say
    monkeypatch.setattr(model.wpe, "forward", lambda ids: positions(torch.arange(ids.shape[1])))
    assert_exact(extract(model), model)
    assert "Using length buckets" in said()
    assert not packed(batches)


def test_self_check_catches_a_model_that_cannot_be_padded(said):
    model = tiny.model("fnet")  # it mixes tokens by a Fourier transform, with no mask
    assert_exact(extract(model), model)
    assert "one prompt at a time" in said()


def test_alone_gives_the_very_bits_of_transformers():
    model = tiny.model("gpt2")
    store = extract(model, pool="last", batching="alone")
    assert tiny.worst_distance(store, model, tiny.tokenizer()) == 0


def test_a_loaded_model_is_left_as_it_was():
    model = tiny.model("gpt2", resid_pdrop=0.5).train()
    store = extract(model)
    extract(model, dtype="bfloat16", out="half.zarr")
    for module in model.modules():
        assert module.training
        assert not module._forward_hooks
        assert not module._forward_pre_hooks
        assert "forward" not in vars(module)
    assert model.dtype == torch.float32
    assert_exact(store, model.eval())


def test_wrappers_and_autocast_change_nothing():
    model = tiny.model()
    with torch.autocast("cpu"):
        store = extract(torch.nn.DataParallel(model))
    assert_exact(store, model.cpu())  # the wrapper moves it to a GPU, if there is one


def test_bfloat16_results_are_stored_exactly():
    model = tiny.model()
    store = extract(model, dtype="bfloat16")
    values = torch.from_numpy(tiny.stored(store, "mean"))
    assert torch.equal(values, values.bfloat16().float())
    assert 1e-4 < tiny.worst_distance(store, model, tiny.tokenizer()) < 0.1


def test_a_bfloat16_checkpoint_runs_in_float32_on_a_cpu(tmp_path):
    model = tiny.model()
    for weight in model.parameters():
        weight.data = weight.data.bfloat16().float()
    tiny.model().bfloat16().save_pretrained(tmp_path / "model")
    store = extract(tmp_path / "model", device="cpu")
    assert store.manifest.recipe.dtype == "float32"
    assert_exact(store, model)


def test_content_leaves_out_special_tokens_and_keeps_unknown_ones():
    model, tokenizer = tiny.model("bert"), tiny.tokenizer("<s> $A </s>")
    store = extract(model, ["good zebra </s> work", "bad"], tokenizer=tokenizer, pool="content")
    expected = [
        tiny.hidden_states(model, tokenizer.encode(text))[:, kept].mean(axis=1)
        for text, kept in zip(store.rows["text"], [[1, 2, 4], [1]], strict=True)
    ]
    assert tiny.distance(tiny.stored(store, "content"), np.array(expected)) < 1e-4


@pytest.mark.parametrize("family", ["llama", "bert"])
def test_word_is_the_slot_and_not_another_occurrence(family):
    model, tokenizer = tiny.model(family), tiny.tokenizer()
    slots = {"{word} work": 1, "the work is {word}": 4, "good goodness , {word} , good": 4}
    lexicon = pd.DataFrame({"word": ["good", "very good"], "score": [0.6, 0.8]})
    store = extract(model, lexicon, templates=list(slots), pool="word")
    expected = [
        tiny.hidden_states(model, tokenizer.encode(template.format(word=word)))[
            :, start : start + len(word.split())
        ].mean(axis=1)
        for word in lexicon["word"]
        for template, start in slots.items()
    ]
    assert tiny.distance(tiny.stored(store, "word"), np.array(expected)) < 1e-4


def test_a_prompt_with_its_own_bos_gets_no_second():
    store = extract(tiny.model(), ["<s> good work", "good work"])
    with_bos, without = tiny.stored(store, "mean")
    assert tiny.distance(with_bos, without) < 1e-6
    assert store.token_stats["token_count"].tolist() == [3, 3]


def test_token_counts_and_last_tokens_are_kept():
    stats = extract(tiny.model(), ["good work .", "bad </s>"]).token_stats
    assert stats["token_count"].tolist() == [4, 3]
    assert stats["last_token"].tolist() == [".", "</s>"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("family", ["llama", "gpt2", "bert"])
def test_cuda_gives_the_values_of_the_cpu(family, tmp_path):
    store = extract(tiny.saved(tmp_path / "model", family), device="cuda", dtype="float32")
    assert store.manifest.provenance.device == "cuda"
    assert_exact(store, tiny.model(family))
