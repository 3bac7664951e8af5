import json

import datasets
import pandas as pd
import pytest

from aqstore.errors import AqstoreError
from aqstore.prompts import load_prompts, stream_prompts
from aqstore.store.tables import as_table

CALLS = [{"function": {"name": "add", "arguments": {"a": 1}}}]
CHATS = [
    [{"role": "system", "content": "Be brief."}, {"role": "user", "content": ' "Café"\n'}],
    [
        {"role": "user", "content": "null"},
        {"role": "assistant", "content": "", "tool_calls": CALLS},
    ],
]
FRAME = pd.DataFrame({"prompt": ["a", "b"], "messages": CHATS, "tags": [[0, None, 1], []]})


def saved(name, write):
    write(name)
    return name


SOURCES = {
    "list": lambda: CHATS,
    "frame": lambda: FRAME,
    "arrays": lambda: pd.read_parquet(saved("p.parquet", FRAME.to_parquet)),
    "dataset": lambda: datasets.Dataset.from_pandas(FRAME),
    "parquet": lambda: saved("p.parquet", FRAME.to_parquet),
    "jsonl": lambda: saved("p.jsonl", lambda to: FRAME.to_json(to, orient="records", lines=True)),
    "json": lambda: saved("p.json", lambda to: FRAME.messages.to_json(to, orient="values")),
    "csv": lambda: saved("p.csv", FRAME.messages.map(json.dumps).to_csv),
    "pandas-csv": lambda: saved("p.csv", FRAME.to_csv),
    "renamed": lambda: FRAME.rename(columns={"messages": "Conversation"}),
    "unusual-name": lambda: pd.DataFrame({"id": ["a", "b"], "dialogue": CHATS}),
    "as-prompt": lambda: pd.DataFrame({"prompt": CHATS}),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_every_source_gives_the_same_conversations(kind):
    dataset = SOURCES[kind]()
    prompts = load_prompts(dataset)
    assert (prompts.is_chat, prompts.conversations) == (True, CHATS)
    assert list(map(json.loads, as_table(prompts.rows)[prompts.text_column].to_pylist())) == CHATS
    assert [cut.conversations for cut in stream_prompts(dataset).cut(1)] == [CHATS[:1], CHATS[1:]]


@pytest.mark.parametrize("kind", ["frame", "dataset", "parquet", "jsonl"])
def test_lists_of_labels_pass_through(kind):
    assert as_table(load_prompts(SOURCES[kind]()).rows)["tags"].to_pylist() == [[0, None, 1], []]


def test_sharegpt_parts_and_roles_as_typed():
    parts = [{"type": "text", "text": "H"}, {"type": "text", "text": "i"}]
    chats = [
        [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yes"}],
        [{"role": "User ", "content": parts}, {"role": "assistant", "content": "Yes"}],
    ]
    plain = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes"}]
    assert load_prompts(pd.DataFrame({"conversations": chats})).conversations == [plain, plain]


@pytest.mark.skipif(not hasattr(datasets, "Json"), reason="an older datasets")
def test_contents_that_datasets_keeps_as_json():
    features = datasets.Features(
        messages=datasets.List({"role": datasets.Value("string"), "content": datasets.Json()})
    )
    contents = ["Hi", [{"type": "text", "text": "Hi"}]]
    chats = [[{"role": "user", "content": content}] for content in contents]
    dataset = datasets.Dataset.from_dict({"messages": chats}, features)
    assert load_prompts(dataset).conversations == [chats[0], chats[0]]


@pytest.mark.parametrize("whole", [{"messages": CHATS[0]}, CHATS[0]])
def test_a_file_of_one_conversation(tmp_path, whole):
    (tmp_path / "p.json").write_text(json.dumps(whole, indent=1))
    assert load_prompts("p.json").conversations == CHATS[:1]


def test_messages_win_unless_another_column_is_named(said):
    assert load_prompts(FRAME).text_column == "messages"
    assert "--text-column prompt" in said()
    plain = load_prompts(FRAME, text_column="prompt")
    assert (plain.is_chat, plain.has_spans) == (False, False)
    assert plain.conversations == [[{"role": "user", "content": text}] for text in "ab"]
    assert (
        load_prompts(FRAME.assign(chosen=CHATS[::-1]), text_column="chosen").conversations
        == CHATS[::-1]
    )


def test_two_columns_of_conversations_need_a_choice():
    with pytest.raises(AqstoreError, match=r"'chosen', 'rejected'.*--text-column"):
        load_prompts(pd.DataFrame({"id": ["a", "b"], "chosen": CHATS, "rejected": CHATS}))


def test_a_table_of_roles_and_contents_is_no_conversation(tmp_path):
    (tmp_path / "p.json").write_text(json.dumps(CHATS[0]))
    assert load_prompts("p.json", text_column="content").rows.to_dict("records") == CHATS[0]


def test_a_usual_name_or_a_quoted_conversation_does_not_make_a_chat():
    frame = pd.DataFrame({"conversation": [7, 7, 8], "text": [json.dumps(CHATS[0]), "a", "b"]})
    prompts = load_prompts(frame)
    assert (prompts.is_chat, prompts.texts) == (False, frame["text"].tolist())


@pytest.mark.parametrize(
    ("messages", "problem"),
    [
        (None, "no list of messages"),
        ([], "the conversation is empty"),
        ([{"role": "user", "content": " "}], "the conversation is empty"),
        (["Hi"], "message 1 is not an object"),
        ([*CHATS[0], {"content": "Hi"}], "message 3 has no role"),
        ([{"role": "user", "content": None}], "message 1 has no text"),
        ([{"role": "user", "content": [{"type": "image"}]}], "a part that is not text"),
        ('[{"role": "user"', "not JSON"),
    ],
)
def test_malformed_conversations_are_refused_by_line(tmp_path, messages, problem):
    records = [{"messages": CHATS[0]}, {"messages": messages}]
    (tmp_path / "p.jsonl").write_text("\n\n".join(map(json.dumps, records)))
    with pytest.raises(AqstoreError, match=f"p.jsonl, line 3: in 'messages', .*{problem}"):
        load_prompts("p.jsonl")
