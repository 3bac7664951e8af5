"""`validate`, held to plain `generate`. Models are tiny and random."""

import json

import numpy as np
import pandas as pd
import pytest
import tiny_models as tiny
import torch
from transformers import AutoConfig, AutoModelForCausalLM

import aqstore
from aqstore import AqstoreError
from aqstore.models.generation import Generator

TEXTS = list(dict.fromkeys(tiny.sentences(30)))
CHAT = "<s> w1 w2 {% for m in messages %}{{ m.content }} </s> {% endfor %}w3"
EXTRAS = {"mistral": {"sliding_window": 9}, "mamba": {}}


def causal(family="llama", **changes):
    torch.manual_seed(0)
    shape = tiny.SHAPE | tiny.FAMILIES.get(family, {}) | EXTRAS.get(family, {})
    config = AutoConfig.for_model(family, **shape | {"initializer_range": 0.5} | changes)
    return AutoModelForCausalLM.from_config(config).eval()


def lined():
    """A tokenizer in which an eighth of the words are line breaks."""
    tokenizer = tiny.tokenizer()
    decode = tokenizer.decode
    tokenizer.decode = lambda ids, **options: " ".join(
        "\n" if n % 8 == 7 else decode([n], **options) for n in ids if n > 3
    )
    return tokenizer


def plain(model, tokenizer, ids, tokens):
    ids = torch.tensor([ids])
    written = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=tokens)
    text = tokenizer.decode(written[0, ids.shape[1] :].tolist(), skip_special_tokens=True)
    return text.strip().partition("\n")[0].strip()


@pytest.mark.parametrize("family", ["gpt2", "llama", "mistral", "gemma2", "bloom", "mamba"])
def test_a_batch_answers_as_each_prompt_alone(family):
    model, tokenizer = causal(family), lined()
    prompts = [tokenizer.encode(f"w1 w2 {text}") for text in TEXTS[-12:]]
    found = Generator(model, tokenizer, 5, 2**30).answers([*prompts, prompts[0]])
    expected = [plain(model, tokenizer, ids, 5) for ids in prompts]
    assert [answer.text.strip() for answer in found] == [*expected, expected[0]]
    assert len(set(expected)) > 2


@pytest.fixture(scope="module")
def asked(tmp_path_factory):
    """A model's folder, and prompts of which it gets every third right."""
    folder, model, tokenizer = tmp_path_factory.mktemp("model"), causal(), tiny.tokenizer()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    said = [plain(model, tokenizer, tokenizer.encode(f"a {text} is"), 3) for text in TEXTS]
    accepted = [[f"zebra|{own}", "zebra", None][n % 3] for n, own in enumerate(said)]
    labels = ["impossible" if own is None else "answerable" for own in accepted]
    return folder, pd.DataFrame({"text": TEXTS, "label": labels, "answers": accepted}), said


@pytest.mark.usefixtures("small_segments")
def test_the_columns_the_shares_and_the_store_of_answers(asked, printed):
    folder, table, said = asked
    aqstore.extract(folder, table, layers=2, out="s")
    options = ["--model", folder, "--frame", "a {prompt} is", "--max-tokens", 3]
    shares = json.loads(printed("validate", "s", *options, "--answers-out", "a", "--json"))
    rows = aqstore.open("s").rows
    assert rows["model_answer"].tolist() == said
    assert rows["correct"].tolist() == [[True, False, None][n % 3] for n in range(len(rows))]
    answerable = rows["correct"].dropna()
    assert shares[0]["label"] == "answerable"
    assert shares[0]["correct"] == pytest.approx(answerable.mean())
    assert "in the frame 'a {prompt} is'" in aqstore.info("s")["labels"][0]["file"]
    run = aqstore.probe("s", target="correct", folds=3, controls=False)
    assert run.used()["rows"] == len(answerable)

    store, tokenizer = aqstore.open("a"), tiny.tokenizer()
    assert store.manifest.recipe.weights == aqstore.open("s").manifest.recipe.weights
    assert store.manifest.targets == ("correct",)
    of_answers = aqstore.probe("a", pool="word", folds=3, controls=False).folds()
    assert of_answers["truth"].tolist() == store.rows["correct"].dropna().tolist()
    for at, row in enumerate(store.rows.itertuples()):
        start = len(prompt := tokenizer.encode(f"a {row.text} is"))
        ids = prompt + tokenizer.encode(row.model_answer)[1:]
        expected = tiny.hidden_states(causal().model, ids)[2, start:].mean(axis=0)
        assert tiny.distance(store.activations(2, "word")[at].compute(), expected) < 1e-4
    assert "answerable" in printed("validate", "s", "--model", folder, "--max-tokens", 1)
    assert aqstore.open("s").rows["model_answer"].tolist() != said


def test_lists_of_answers_and_the_users_own_columns(asked):
    folder, _, said = asked
    table = pd.DataFrame(
        {"text": TEXTS[:3], "Grade": 1, "row": 7, "gold": [["x", said[0]], ["x"], []]}
    )
    table.to_csv("gold.csv", index=False)
    options = {"model": folder, "frame": "a {prompt} is", "max_tokens": 3}
    for out, source in (("s", table), ("c", "gold.csv")):
        aqstore.extract(folder, source, layers=1, out=out)
        with pytest.raises(AqstoreError, match="own column Grade"):
            aqstore.validate(out, answers="gold", **options)
        with pytest.raises(AqstoreError, match="--answers"):
            aqstore.validate(out, prefix="my_", **options)
        aqstore.validate(out, answers="gold", prefix="my_", **options)
        assert aqstore.open(out).rows["my_correct"].tolist() == [True, False, None]


@pytest.mark.parametrize(
    ("template", "dataset", "read"),
    [
        (None, {"text": ["we rate ?"]}, "<s> Q: we rate ?\nA:"),
        (None, {"text": ["we rate"]}, "<s> we rate"),
        (CHAT, {"text": ["we rate ?"]}, "<s> w1 w2 we rate ? </s> w3"),
        (CHAT, {"messages": [[{"role": "user", "content": "we"}]]}, "<s> w1 w2 we </s> w3"),
    ],
)
def test_how_prompts_are_put_by_default(template, dataset, read):
    model, tokenizer = causal(), tiny.tokenizer()
    tokenizer.chat_template = template
    aqstore.extract(model, pd.DataFrame(dataset | {"answers": "x"}), tokenizer=tokenizer, out="s")
    aqstore.validate("s", model=model, tokenizer=tokenizer, max_tokens=6)
    expected = plain(model, tokenizer, tokenizer.encode(read, add_special_tokens=False), 6)
    assert aqstore.open("s").rows["model_answer"].tolist() == [expected]


def test_a_label_for_each_token_and_a_limit_beyond_the_context():
    causal(max_position_embeddings=8).save_pretrained("m")
    tiny.tokenizer().save_pretrained("m")
    table = pd.DataFrame({"text": ["we rate"], "label": [[0, 1]], "answers": "zebra"})
    aqstore.extract("m", table, layers=1, out="s")
    shares = aqstore.validate("s", model="m", max_tokens=10**9)
    assert shares.to_dict("records") == [{"rows": 1, "correct": 0, "wrong": 1, "abstained": 0}]


def test_mistakes(asked, store_of):
    folder, table, _ = asked
    before = aqstore.extract(folder, table, layers=1, out="s").manifest.digest
    aqstore.extract(folder, table[:2], layers=1, out="taken")
    for options, message in [
        ({"frame": "Q:"}, "needs the slot"),
        ({"max_tokens": 0}, "1 or more"),
        ({"answers_out": "./s", "overwrite": True}, "a second store"),
        ({"answers_out": "s/inside"}, "a second store"),
        ({"answers_out": "taken"}, "another --answers-out"),
        ({"frame": "a " * 2048 + "{prompt}"}, "no room for an answer"),
    ]:
        with pytest.raises(AqstoreError, match=message):
            aqstore.validate("s", model=folder, **options)
    assert aqstore.open("s").manifest.digest == before
    aqstore.extract(encoder := tiny.saved("bert", "bert"), table, layers=1, out="b")
    with pytest.raises(AqstoreError, match="encoder"):
        aqstore.validate("b", model=encoder)
    with pytest.raises(AqstoreError, match="made from arrays"):
        aqstore.validate(store_of(np.ones((2, 2)), answers=["a", "b"]))
