"""The pool `tokens`, chat prompts and truncation, against transformers."""

import numpy as np
import pandas as pd
import pytest
import tiny_models as tiny
import torch
from transformers import AutoModel, AutoTokenizer

import aqstore
from aqstore import AqstoreError

TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}"
    "{% if m.role not in ('system', 'user', 'assistant') %}{{ raise_exception('no such role') }}"
    "{% endif %}{{ {'system': 'w1', 'user': 'w2', 'assistant': 'w3'}[m.role] }} good "
    "{{ m.content | trim }} </s> {% endfor %}{% if add_generation_prompt %}w3{% endif %}"
)


def chat_tokenizer(template=TEMPLATE):
    tokenizer = tiny.tokenizer()  # it adds a BOS of its own
    tokenizer.chat_template = template
    return tokenizer


def turns(*contents):
    roles = ["user", "assistant"] * len(contents)
    return [{"role": r, "content": c} for r, c in zip(roles, contents, strict=False)]


def extract(model, dataset, **options):
    options = {"tokenizer": chat_tokenizer(), "out": "s.zarr"} | options
    return aqstore.extract(model, dataset, **options)


def states(model, words):
    return tiny.hidden_states(model, [tiny.VOCABULARY.index(word) for word in words.split()])


@pytest.mark.usefixtures("small_segments")
@pytest.mark.parametrize("family", ["llama", "bert"])
def test_every_token_is_kept_and_read_by_row(family):
    model, tokenizer, texts = tiny.model(family), tiny.tokenizer(), tiny.sentences(40)
    store = extract(model, pd.DataFrame({"text": texts, "n": range(40)}), pool="tokens,last")
    alone = [tiny.hidden_states(model, tokenizer.encode(text)) for text in texts]
    expected = np.concatenate(alone, axis=1).swapaxes(0, 1)
    assert tiny.distance(tiny.stored(store, "tokens"), expected) < 1e-4
    row = store.select(n=21)
    assert tiny.distance(row.activations(2, "tokens").compute(), alone[21][2]) < 1e-4
    tokens = row.tokens.rows
    assert tokens["token_id"].tolist() == tokenizer.encode(texts[21])
    words = [texts[21][start:end] for start, end in tokens[["start", "end"]].to_numpy()]
    assert words == ["", *texts[21].split()]


def test_tokens_are_probed_with_a_label_for_each_word():
    random = np.random.default_rng(0)
    words = random.choice(["good", "great", "bad", "poor"], (60, 5))
    kind = np.isin(words, ["good", "great"]).tolist()
    rows = pd.DataFrame({"text": map(" ".join, words), "kind": kind})
    store = extract(tiny.model(), rows, pool="tokens,last", layers=0)
    scores = aqstore.probe(store, target="kind").scores.set_index("metric")
    assert scores.loc["accuracy", ["pool", "rows", "value"]].tolist() == ["tokens", 300, 1]


def test_the_label_that_transformers_ignores_is_no_class():
    labels = np.random.default_rng(0).integers(2, size=(30, 3)).tolist()
    rows = {"text": [f"w{n} good work" for n in range(30)], "label": [[-100, *r] for r in labels]}
    results = aqstore.probe(extract(tiny.model(), pd.DataFrame(rows), pool="tokens,mean", layers=1))
    assert results.run["targets"][0]["classes"] == [0, 1]
    assert set(results.scores["rows"]) == {90}


def test_data_for_tagging_is_read_by_its_words():
    rows = pd.DataFrame({"id": ["a"], "tokens": [["very", "good"]], "tags": [[0, 1]]})
    tokens = extract(tiny.model(), rows, pool="tokens").tokens.select(special=False).rows
    assert tokens[["token", "tags"]].to_numpy().tolist() == [["very", 0], ["good", 1]]


def test_labels_follow_a_plain_prompt_into_its_chat():
    spans = [{"start": 2, "end": 6, "label": "x"}]
    rows = pd.DataFrame({"text": ["  good work"], "spans": [spans], "tags": [["a", "b"]]})
    tokens = extract(tiny.model(), rows, chat=True, pool="tokens").tokens.rows
    assert tokens["token"].tolist() == ["<s>", "w2", "good", "good", "work", "</s>", "w3"]
    assert tokens["spans"].dropna().to_dict() == {3: "x"}
    assert tokens["tags"].dropna().to_dict() == {3: "a", 4: "b"}
    assert tokens["start"].dropna().to_dict() == {3: 2, 4: 7}

    rows = pd.DataFrame({"messages": [turns("good work")], "spans": [spans]})
    with pytest.raises(AqstoreError, match="which message"):
        extract(tiny.model(), rows, pool="tokens", out="other").tokens.select(spans="x")


def test_a_chat_has_one_bos_and_the_models_turn_opened():
    model = tiny.model()
    store = extract(model, ["the work was bad"], chat=True, pool="mean")
    expected = states(model, "<s> w2 good the work was bad </s> w3").mean(axis=1)
    assert tiny.distance(tiny.stored(store, "mean")[0], expected) < 1e-4
    assert store.rows.loc[0].tolist() == ["the work was bad", "<s>w2 good the work was bad </s> w3"]


@pytest.mark.parametrize(
    ("role", "places"), [("user", [3, 12, 13]), ("assistant", [7, 8, 17]), (None, [17])]
)
def test_a_roles_span_is_its_own_words_wherever_else_they_occur(role, places):
    model = tiny.model()
    rows = pd.DataFrame({"messages": [turns(" good ", "good work", "very good", "good")]})
    store = extract(model, rows, pool="word", role=role)
    words = "<s> w2 good good </s> w3 good good work </s> w2 good very good </s> w3 good good </s>"
    expected = states(model, words)[:, places].mean(axis=1)
    assert tiny.distance(tiny.stored(store, "word")[0], expected) < 1e-4


def test_a_templates_slot_is_followed_into_the_chat():
    model = tiny.model()
    store = extract(model, ["good"], templates=["  good , {word} work"], chat=True, pool="word")
    expected = states(model, "<s> w2 good good , good work </s> w3")[:, 5]
    assert tiny.distance(tiny.stored(store, "word")[0], expected) < 1e-4


def test_a_template_that_prints_the_date_gives_the_same_prompt_every_day():
    tokenizer = chat_tokenizer("{{ strftime_now('%Y') }} {{ messages[0].content }}")
    store = extract(tiny.model(), ["good"], chat=True, tokenizer=tokenizer)
    assert store.rows["chat_text"].tolist() == ["2024 good"]


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        (["good"], {"chat": True, "tokenizer": tiny.tokenizer()}, "no chat template"),
        (["good"], {"role": "user"}, "--role"),
        ([turns("a", "good"), turns("a")], {"pool": "word", "role": "assistant"}, "row 2 .* role"),
        ([turns("a"), [{"role": "judge", "content": "a"}]], {}, "row 2 .*no such role"),
        (["good"], {"site": "mlp", "compile": True}, "with --compile"),
        (["good"], {"truncate": "middle"}, "--truncate cannot be"),
    ],
)
def test_mistakes_are_named(dataset, options, message):
    with pytest.raises(AqstoreError, match=message):
        extract(tiny.model(), dataset, **options)


@pytest.mark.parametrize(
    ("side", "kept"), [("left", "<s> w2 w3 w4 w5 </s>"), ("right", "<s> w0 w1 w2 w3 </s>")]
)
def test_truncation_keeps_the_frame_and_is_recorded(side, kept):
    model, texts = tiny.model("bert", max_position_embeddings=6), ["good", "w0 w1 w2 w3 w4 w5"]
    options = {"tokenizer": tiny.tokenizer("<s> $A </s>"), "pool": "mean,tokens"}
    with pytest.raises(AqstoreError, match=r"row 2 .* --truncate"):
        extract(model, texts, **options)
    store = extract(model, texts, truncate=side, **options)
    assert tiny.distance(tiny.stored(store, "mean")[1], states(model, kept).mean(axis=1)) < 1e-4
    assert store.tokens.select(row=1).rows["token"].tolist() == kept.split()
    assert store.token_stats["truncated"].tolist() == [0, 2]
    assert aqstore.info(store)["recipe"]["truncate"] == side


def test_a_chat_cut_on_the_left_keeps_its_bos():
    model = tiny.model(max_position_embeddings=5)
    store = extract(model, ["the work was bad"], chat=True, truncate="left", pool="tokens")
    assert store.tokens.rows["token"].tolist() == ["<s>", "was", "bad", "</s>", "w3"]


@pytest.mark.download
def test_a_real_chat_model():
    name, answer = "HuggingFaceTB/SmolLM2-135M-Instruct", "Paris is the capital."
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModel.from_pretrained(name, dtype=torch.float32)
    messages = turns(f"Is this right? {answer}", answer)
    store = aqstore.extract(name, [messages], pool="word,last", role="assistant", layers="5")
    ids = tokenizer.apply_chat_template(messages)["input_ids"]
    expected, count = tiny.hidden_states(model, ids)[5], len(tokenizer.encode(answer))
    said = expected[-2 - count : -2].mean(axis=0)  # before the end of the turn and a line break
    assert tiny.distance(tiny.stored(store, "word")[0, 0], said) < 1e-4
    assert tiny.distance(tiny.stored(store, "last")[0, 0], expected[-1]) < 1e-4
