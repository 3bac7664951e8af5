"""`--transform upper`, held to prompts that were written in capitals."""

import json

import pandas as pd
import pytest
import tiny_models as tiny
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

import aqstore
from aqstore import AqstoreError

CHAT = "{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}"


@pytest.fixture
def extract(tmp_path_factory):
    """With a token for each character, so that any slip of a span shows."""
    letters = ["<unk>", "</s>", *" .:ß", *map(chr, range(65, 123))]
    backend = Tokenizer(models.WordLevel({c: n for n, c in enumerate(letters)}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.FixedLength(1)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, unk_token="<unk>", eos_token="</s>", chat_template=CHAT
    )
    model = tiny.model()

    def run(dataset, **options):
        options = {"out": tmp_path_factory.mktemp("s") / "s.zarr", "pool": "word,last"} | options
        store = aqstore.extract(model, dataset, tokenizer=tokenizer, layers=1, **options)
        assert aqstore.recompute(store, 4, model, tokenizer=tokenizer)["distance"] < 1e-4
        return store

    return run


@pytest.mark.parametrize("chat", [False, True])
def test_slots(extract, chat):
    found = extract(
        ["groß", "so"], templates=["Maß {word} so {word}."], transform="upper", chat=chat
    )
    written = extract(["GROSS", "SO"], templates=["MASS {word} SO {word}."], chat=chat)
    pd.testing.assert_frame_equal(found.rows, written.rows)
    assert tiny.distance_between(found, written) == 0


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(
    "marks", [{"word": "groß"}, {"span": "groß"}, {"span_start": 9, "span_end": 13}]
)
def test_marks_move_and_special_tokens_stay(extract, marks, streaming):
    table = pd.DataFrame({"text": ["Groß Maß groß.</s>"], **marks})
    found = extract(table, transform="upper", streaming=streaming)
    capitals = {"text": ["GROSS MASS GROSS.</s>"], "span_start": 11, "span_end": 16}
    assert found.rows[[*capitals]].equals(pd.DataFrame(capitals))
    assert tiny.distance_between(found, extract(pd.DataFrame(capitals))) == 0


def test_a_conversation_keeps_its_roles(extract):
    talk = [{"role": "user", "content": "Maß\n"}, {"role": "assistant", "content": "groß"}]
    store = extract(pd.DataFrame({"messages": [talk]}), transform="upper", role="assistant")
    assert store.rows["chat_text"][0] == "user: MASS\n</s>assistant: GROSS</s>"
    assert json.loads(store.rows["messages"][0])[1] == {"role": "assistant", "content": "GROSS"}


def test_the_copy_has_its_own_name_and_its_words_stay_held_out(extract):
    lexicon = pd.DataFrame({"word": [f"{c}ß" for c in "abcdefghij"], "score": range(10)})
    lexicon.to_csv("words.csv", index=False)
    options = {"templates": ["so {word}", "{word}."], "out": None, "pool": "last"}
    clean, upper = (extract("words.csv", transform=t, **options) for t in (None, "upper"))
    assert upper.name == clean.name.replace(".zarr", "-upper.zarr")
    folds = aqstore.probe(clean, test=upper, controls=False).folds()
    assert folds["fold"][20:].tolist() == folds["fold"][:20].tolist()
    with pytest.raises(AqstoreError, match="--transform"):
        extract("words.csv", transform="lower", **options)
