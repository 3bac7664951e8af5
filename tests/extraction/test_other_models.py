"""Adapters, quantised weights, remote code, and models that cannot be had."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import peft
import pytest
import tiny_models as tiny
from transformers import AutoModel, AutoModelForCausalLM, BitsAndBytesConfig

import aqstore
from aqstore import AqstoreError
from aqstore.models.identity import model_digest

TEXTS = tiny.sentences(20)


def extract(model, **options):
    options = {"tokenizer": tiny.tokenizer(), "out": "s.zarr"} | options
    return aqstore.extract(model, TEXTS, **options)


def adapted(config):
    return peft.get_peft_model(AutoModelForCausalLM.from_config(tiny.model().config), config).eval()


def test_a_lora_model_gives_the_adapted_values():
    model = adapted(peft.LoraConfig(target_modules="all-linear", init_lora_weights=False))
    store = extract(model)
    with model.disable_adapter():
        with pytest.raises(AqstoreError, match="model weights"):
            extract(model)
        assert tiny.distance_between(store, extract(model, out="base.zarr")) > 0.1
    assert tiny.worst_distance(store, model.merge_and_unload().model, tiny.tokenizer()) < 1e-4


def test_an_adapter_that_adds_tokens_is_refused_and_not_ignored():
    with pytest.raises(AqstoreError, match="PROMPT_TUNING adapter"):
        extract(adapted(peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)))


@pytest.mark.parametrize("bits", ["load_in_4bit", "load_in_8bit"])
def test_a_quantised_model_runs_as_it_was_loaded(bits):
    folder = tiny.saved("model", hidden_size=64, intermediate_size=128, head_dim=16)
    config = BitsAndBytesConfig(**{bits: True})
    model, again = (
        AutoModel.from_pretrained(folder, quantization_config=config, device_map="cpu")
        for _ in range(2)
    )
    store = extract(model)
    assert tiny.worst_distance(store, model, tiny.tokenizer()) < 1e-4
    assert tiny.distance_between(store, extract(folder, out="plain.zarr")) > 1e-3
    assert extract(again).manifest == store.manifest
    with pytest.raises(AqstoreError, match="runs as it was loaded"):
        extract(model, dtype="bfloat16", out="other.zarr")


def test_a_model_that_accelerate_has_offloaded(folder):
    places = dict.fromkeys(["embed_tokens", "layers.1"], "disk")
    places |= dict.fromkeys(["layers.0", "layers.2", "norm", "rotary_emb"], "cpu")
    model = AutoModel.from_pretrained(folder, device_map=places, offload_folder="offload")
    assert tiny.worst_distance(extract(model), tiny.model(), tiny.tokenizer()) < 1e-4
    assert model_digest(model) == model_digest(AutoModel.from_pretrained(folder))


@pytest.mark.parametrize(
    "change",
    [
        lambda weight: weight[5, 7].add_(1e-6),
        lambda weight: weight.neg_(),
        lambda weight: weight.copy_(weight.roll(1, 0)),
        lambda weight: weight.copy_(weight.roll(2, 1)),
        lambda weight: weight[-1, -1].zero_(),
    ],
)
def test_any_edit_of_a_loaded_model_changes_its_digest(change):
    model = tiny.model(intermediate_size=512)
    before = model_digest(model)
    change(model.layers[1].mlp.up_proj.weight.data)
    assert model_digest(model) != before


CODE = """
from pathlib import Path
from transformers import LlamaConfig, LlamaForCausalLM

Path("ran").touch()

class OwnConfig(LlamaConfig):
    model_type = "own"

class OwnModel(LlamaForCausalLM):
    config_class = OwnConfig
"""


def test_remote_code_runs_only_when_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "m"))
    folder = Path(tiny.saved("own", tie_word_embeddings=True))
    (folder / "own_code.py").write_text(CODE)
    classes = {"AutoConfig": "own_code.OwnConfig", "AutoModelForCausalLM": "own_code.OwnModel"}
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": "own", "auto_map": classes}
    (folder / "config.json").write_text(json.dumps(config))

    with pytest.raises(AqstoreError, match="--trust-remote-code"):
        aqstore.extract(folder, TEXTS)
    assert not Path("ran").exists()
    store = aqstore.extract(folder, TEXTS, trust_remote_code=True)
    assert Path("ran").exists()
    assert tiny.worst_distance(store, tiny.model(), tiny.tokenizer()) < 1e-4
    (folder / "own_code.py").write_text(CODE + "# changed\n")
    with pytest.raises(AqstoreError, match="model weights"):
        aqstore.extract(folder, TEXTS, trust_remote_code=True)


class StandInHub(BaseHTTPRequestHandler):
    """Refuses as the Hub does: with 401, and a header that says why."""

    def do_HEAD(self):
        self.send_response(401)
        self.send_header("X-Error-Code", "GatedRepo" if "gated" in self.path else "RepoNotFound")
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_HEAD


def test_a_gated_or_misspelt_model_gets_one_message(tmp_path):
    script = """
import aqstore
for name in ("lab/gated", "lab/mispelt", "models/no/folder"):
    try:
        aqstore.extract(name, ["good"])
    except aqstore.AqstoreError as error:
        print(error)
"""
    with ThreadingHTTPServer(("127.0.0.1", 0), StandInHub) as hub:
        threading.Thread(target=hub.serve_forever).start()
        own = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path)}
        plain = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        command = [sys.executable, "-c", script]
        run = subprocess.run(command, env=plain | own, capture_output=True, text=True)
        hub.shutdown()
    gated, misspelt, folder = run.stdout.splitlines()
    assert "gated. Ask for access at https://huggingface.co/lab/gated" in gated
    assert "hf auth login" in gated
    assert "no such model. Check the spelling" in misspelt
    assert "no such folder" in folder
