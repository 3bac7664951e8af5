"""Streamed blocks, running out of memory, overflow and compiling, on tiny random models."""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import random_llama
import tiny_models as tiny
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModel, AutoModelForCausalLM
from transformers.models.llama import modeling_llama

import aqstore
from aqstore import AqstoreError
from aqstore.models import anatomy, loading
from aqstore.models.weights import Weights

TEXTS = tiny.sentences(70)
cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
pytestmark = pytest.mark.usefixtures("small_segments")


@pytest.fixture
def place(monkeypatch):
    """Overrules the placement, since a tiny model fits anywhere."""
    choose = loading.choose_placement

    def overrule(**changes):
        monkeypatch.setattr(loading, "choose_placement", lambda *a: replace(choose(*a), **changes))

    return overrule


@pytest.fixture
def stream(place):
    return partial(place, kind="streamed", wave=10**8, prefetch=True)


def extract(model, texts=TEXTS, **options):
    return aqstore.extract(model, texts, **{"out": "s.zarr", "device": "cpu"} | options)


def assert_exact(store, model):
    assert tiny.worst_distance(store, model, tiny.tokenizer()) < 1e-4


@pytest.mark.parametrize("family", [*sorted(anatomy.SEPARABLE_FAMILIES), "bloom", "opt"])
def test_every_family_streams(family, stream, said):
    stream(embedding_in_file=True)
    options = {"tokenizer": tiny.tokenizer(), "layers": "0-2" if family == "opt" else None}
    assert_exact(extract(tiny.saved("model", family), TEXTS[-20:], **options), tiny.model(family))
    assert "streamed block by block" in said()
    assert "Self-check" not in said()


@pytest.mark.parametrize(
    "changes", [{}, {"wave": 30_000, "waiting": 0}, {"wave": 0, "prefetch": False, "work": 1}]
)
def test_streamed_values_equal_the_resident_ones_at_every_site(changes, folder, stream):
    options = {"site": "resid,attn,mlp,heads,neurons,final,mlp.act_fn", "pool": "mean,max,tokens"}
    resident = extract(folder, TEXTS[-20:], **options, out="resident.zarr")
    stream(**changes)
    assert tiny.distance_between(extract(folder, TEXTS[-20:], **options), resident) < 1e-5


def test_memory_decides_and_a_wave_reads_each_block_once(tmp_path, monkeypatch, said):
    shape = tiny.SHAPE | tiny.MODERN | {"num_hidden_layers": 8, "intermediate_size": 4096}
    tiny.tokenizer().save_pretrained("words")
    random_llama.write(tmp_path / "model", "words", "2MB", **shape)
    assert len(list(Path("model").glob("*.safetensors"))) > 2
    reads, read = Counter(), Weights.read
    monkeypatch.setattr(Weights, "read", lambda w, names: reads.update(names) or read(w, names))

    store = extract("model", memory="12MB", batching="alone", layers="0-6")
    assert "streamed block by block" in said()
    assert_exact(store, AutoModel.from_pretrained("model", dtype=torch.float32))
    assert [reads[f"layers.{block}.mlp.up_proj.weight"] for block in (1, 5, 6)] == [1, 1, 0]
    extract("model", out="resident.zarr")
    assert "resident on cpu" in said()


def test_old_pickled_weights_stream_too(stream):
    model = AutoModelForCausalLM.from_config(tiny.model("gpt_neox").config).eval()
    Path(tiny.saved("model", "gpt_neox"), "model.safetensors").unlink()
    torch.save(model.state_dict(), "model/pytorch_model.bin")
    stream()
    assert_exact(extract("model"), model.base_model)


@pytest.mark.parametrize("name", ["layers.2.mlp.up_proj.weight", "embed_tokens.weight"])
@pytest.mark.parametrize("kept", [slice(0), slice(5)])
def test_a_streamed_checkpoint_must_be_whole(name, kept, stream):
    file = Path(tiny.saved("model"), "model.safetensors")
    tensors = load_file(file)
    tensors[name] = tensors[name][kept].clone()
    save_file({key: value for key, value in tensors.items() if len(value)}, file)
    stream(embedding_in_file=True)
    with pytest.raises(AqstoreError, match=f"lacks {name}"):
        extract("model")


def test_a_resident_model_may_go_block_by_block_too(folder, place):
    place(wave=10**8, work=200_000)  # as on a GPU
    assert_exact(extract(folder), tiny.model())


@pytest.fixture
def scarce(monkeypatch):
    """The last block runs out of memory beyond so many tokens."""
    forward = modeling_llama.LlamaAttention.forward

    def limit(tokens, error):
        def failing(self, hidden_states, **rest):
            if self.layer_idx == 2 and hidden_states[..., 0].numel() > tokens:
                error()
            return forward(self, hidden_states, **rest)

        monkeypatch.setattr(modeling_llama.LlamaAttention, "forward", failing)

    return limit


def cuda_error():
    raise torch.OutOfMemoryError("CUDA out of memory.")


@pytest.mark.parametrize("error", [cuda_error, lambda: torch.empty(2**58)])
@pytest.mark.parametrize("streamed", [False, True])
def test_out_of_memory_shrinks_the_batch_and_goes_on(streamed, error, folder, stream, scarce, said):
    if streamed:
        stream()
    scarce(20, error)
    store = extract(folder, pool="mean,last")
    scarce(1000, error)
    assert_exact(store, tiny.model())
    assert 1 <= said().count("Out of memory") <= 8


def test_one_prompt_that_cannot_fit_is_an_error_and_the_rest_is_kept(folder, scarce, writes):
    scarce(30, cuda_error)
    with pytest.raises(AqstoreError, match="single prompt of 41 tokens"):
        extract(folder, [*TEXTS, "good " * 40, "good " * 40])
    assert writes.numbers == [0, 1, 2, 3]


@pytest.mark.parametrize("pool", ["last", "tokens"])
def test_overflow_names_its_own_row_and_not_those_packed_with_it(pool):
    model = tiny.model()
    model.embed_tokens.weight.data[tiny.VOCABULARY.index("w0")] = 1e5
    texts = [f"the work was very truly w{n}" for n in range(20, -1, -1)]
    options = {"tokenizer": tiny.tokenizer(), "pool": pool, "layers": "2-3"}
    with pytest.raises(AqstoreError, match=rf"layer 2 of resid_{pool}, in row 21 \("):
        extract(model, texts, **options, dtype="float16")
    store = extract(model, texts, **options, dtype="float32", out="wide.zarr")
    assert tiny.stored(store, pool).max() > 65504


def test_a_maximum_does_not_hide_nan():
    model = tiny.model()
    model.embed_tokens.weight.data[tiny.VOCABULARY.index("bad")] = torch.nan
    with pytest.raises(AqstoreError, match="not finite at layer 0"):
        extract(model, ["good bad work"], tokenizer=tiny.tokenizer(), pool="max", layers=0)


@pytest.mark.parametrize("streamed", [False, True])
def test_compiled_blocks_share_their_graphs(streamed, folder, stream, monkeypatch):
    graphs, calls = [], []

    def backend(graph, _):
        graphs.append(graph)
        return lambda *inputs: calls.append(graph) or graph(*inputs)

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    torch._dynamo.reset()
    if streamed:
        stream()
    texts = [" ".join([f"w{n}"] * (3 + n // 16)) for n in range(64)]
    assert_exact(extract(folder, texts, compile=True), tiny.model())
    assert len(graphs) <= 2 < 6 <= len(calls)


def test_a_compiler_that_changes_values_is_dropped(folder, monkeypatch, said):
    monkeypatch.setattr(torch, "compile", lambda f, **_: lambda *a, **k: 1.01 * f(*a, **k))
    assert_exact(extract(folder, compile=True), tiny.model())
    assert "compiling moved values" in said()


@cuda
@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("streamed", [False, True])
def test_cuda_streams_and_compiles(streamed, compile, folder, stream):
    if streamed:
        stream()
    assert_exact(extract(folder, device="cuda", memory="1GB", compile=compile), tiny.model())


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_model_spread_over_two_gpus(folder, place):
    first, second = ["embed_tokens", "layers.0"], ["layers.1", "layers.2", "norm", "rotary_emb"]
    place(kind="spread", wave=0, device_map=dict.fromkeys(first, 0) | dict.fromkeys(second, 1))
    assert_exact(extract(folder, device="cuda"), tiny.model())


def test_weights_that_do_not_fit_after_all_are_one_error(folder, monkeypatch):
    monkeypatch.setattr("aqstore.models.loading.load", lambda *_: cuda_error())
    with pytest.raises(AqstoreError, match=r"ran out of memory\. Raise --memory"):
        extract(folder, memory="1GB")
