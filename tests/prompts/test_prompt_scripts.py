"""The `word` pool in scripts without spaces, and in those written from right to left."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny_models as tiny
from transformers import AutoTokenizer

import aqstore
from aqstore.prompts import load_prompts

# Each template is the text before and after its slot. Some hold one of the words themselves.
MANDARIN = (
    ["糟糕", "平庸", "优秀", "无与伦比"],
    [("评审认为这项工作", "。"), ("", "是他们的评价。"), ("优秀的评委说：结果", "。")],
)
ARABIC = (
    ["رديء", "مقبول", "ممتاز", "لا مثيل له", "جيِّد"],
    [("هذا العمل ", "."), ("", " هو رأي اللجنة."), ("قال حكم ممتاز إن البحث ", "، وانتهى.")],
)


@pytest.mark.download
@pytest.mark.parametrize(("words", "templates"), [MANDARIN, ARABIC], ids=["zh", "ar"])
def test_the_word_pool_is_the_mean_of_the_words_own_tokens(words, templates):
    tokenizer = AutoTokenizer.from_pretrained("FacebookAI/xlm-roberta-base")
    model = tiny.model("xlm-roberta", vocab_size=len(tokenizer), hidden_size=8)
    Path("words.csv").write_text("\n".join(["word", *words]), encoding="utf-8-sig")
    Path("templates.txt").write_text("\n".join(map("{word}".join, templates)), encoding="utf-8")
    store = aqstore.extract(
        model, "words.csv", templates="templates.txt", tokenizer=tokenizer, pool="word", out="s"
    )

    expected = []
    for word in words:
        for before, after in templates:
            # By spelling out the pieces, and without the tokenizer's offsets.
            ids = tokenizer.encode(before + word + after)
            pieces = tokenizer.convert_ids_to_tokens(ids[1:-1])
            owners = [at for at, piece in enumerate(pieces, 1) for _ in piece]
            lead = " " + before  # a space is marked with ▁, and goes with the word that follows
            own = sorted({*owners[len(lead.removesuffix(" ")) : len(lead + word)]})
            assert tokenizer.decode([ids[at] for at in own]) == word
            expected.append(tiny.hidden_states(model, ids)[:, own].mean(axis=1))
    assert tiny.distance(tiny.stored(store, "word"), np.array(expected)) < 1e-4


@pytest.mark.parametrize(
    ("text", "word", "span"),
    [
        ("这项工作很优秀啊", "优秀", (5, 7)),
        ("この本は良いです", "良い", (4, 6)),
        ("ممتازة أو ممتاز", "ممتاز", (10, 15)),
    ],
)
def test_a_word_column_is_found_with_or_without_spaces(text, word, span):
    assert load_prompts(pd.DataFrame({"text": [text], "word": [word]})).spans() == [(span,)]
