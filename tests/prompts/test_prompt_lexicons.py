import pandas as pd
import pytest
from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

from aqstore.errors import AqstoreError
from aqstore.prompts import load_prompts


def crossed(**columns):
    return load_prompts(pd.DataFrame(columns), templates=["{word}!"]).rows


def test_the_bundled_set_has_forty_words_a_tier():
    prompts = load_prompts()
    assert prompts.name == "quality-en"
    made = ["text", "word", "word_id", "template_id", "score", "tier"]
    assert list(prompts.rows) == [*made, "concept_id", "language"]
    assert len(set(prompts.texts)) == len(prompts.rows) == 2000
    assert prompts.rows.groupby("tier")["word"].nunique().to_dict() == dict.fromkeys(range(5), 40)


@pytest.mark.parametrize("language", ["fr", "es"])
def test_a_translation_has_the_score_of_its_english_word(language):
    rows = load_prompts(f"quality-{language}").rows
    assert rows["text"].nunique() == len(rows) == 1200
    assert set(rows["language"]) == {language}
    for column in ("word", "concept_id"):
        assert rows.groupby("tier")[column].nunique().to_dict() == dict.fromkeys(range(5), 24)
    english = load_prompts().rows.groupby("concept_id")["score"].first()
    assert rows["score"].tolist() == rows["concept_id"].map(english).tolist()


def test_no_word_is_in_two_languages():
    """It would be one word to a merge, and a test of transfer on what was trained on."""
    sets = [load_prompts(f"quality-{name}", templates=["{word}"]) for name in ("en", "fr", "es")]
    words = [word for prompts in sets for word in prompts.texts]
    assert len(set(words)) == len(words) == 440


def test_the_bundled_scores_agree_with_peoples_ratings():
    """The ratings are VADER's (Hutto and Gilbert, 2014)."""
    words = load_prompts(templates=["{word}"]).rows
    ratings = words["word"].map(SentimentIntensityAnalyzer().lexicon)
    assert ratings.count() >= 100
    assert words["score"].corr(ratings, method="spearman") >= 0.85


def test_words_are_crossed_in_order_and_every_slot_is_marked(tmp_path):
    (tmp_path / "words.csv").write_text("Word,score,text\nnull,0.2,x\n so-so ,0.5,y\n")
    (tmp_path / "templates.txt").write_text("null {0} {word}\n\n{word}, {{word}} \n")
    prompts = load_prompts(tmp_path / "words.csv", templates=tmp_path / "templates.txt")
    assert prompts.rows.to_dict("list") == {
        "text": ["null {0} null", "null, {null} ", "null {0} so-so", "so-so, {so-so} "],
        "word": ["null", "null", "so-so", "so-so"],
        "word_id": [0, 0, 1, 1],
        "template_id": [0, 1, 0, 1],
        "score": [0.2, 0.2, 0.5, 0.5],
        "tier": [1, 1, 2, 2],
        "lexicon_text": ["x", "x", "y", "y"],
    }
    assert prompts.spans() == [((9, 13),), ((0, 4), (7, 11)), ((9, 14),), ((0, 5), (8, 13))]


def test_a_score_on_an_edge_is_in_the_higher_tier():
    rows = crossed(word=list("abcdefgh"), score=[0, 0.149, 0.15, 0.45, 0.78, 0.9, 1, None])
    assert rows["tier"].tolist() == [0, 0, 1, 2, 3, 4, 4, pd.NA]


def test_a_lexicons_own_tiers_are_kept():
    assert crossed(word=["a"], score=[0.1], tier=["Good"])["tier"].tolist() == ["Good"]


def test_scores_on_another_scale_give_no_tiers():
    assert list(crossed(word=["a", "b"], score=[1, 5]))[-1] == "score"


def test_a_list_of_words_is_a_lexicon():
    assert load_prompts(["a", "b", "a"], templates=["{word}!"]).texts == ["a!", "b!"]


@pytest.mark.parametrize(
    ("lexicon", "templates", "message"),
    [
        ("word,score\na,0.1\nb,0.2\na,0.3\n", "{word}", "lines 2, 4: 'a' listed again"),
        ("word,score\na,high\n", "{word}", "line 2: the score is not"),
        ("word,score\na,0.1\n,0.2\n", "{word}", "line 3: 'word' is empty"),
        ("good,0.7\nbad,0.2\n", "{word}", "no column of text named 'word'"),
        ("word\na\n", "{word}\n\nIt is {}.\n", "line 3: no slot"),
        ("word\na\n", "\n", "is empty"),
    ],
)
def test_bad_lexicons_get_a_clear_error(tmp_path, lexicon, templates, message):
    (tmp_path / "words.csv").write_text(lexicon)
    (tmp_path / "templates.txt").write_text(templates)
    with pytest.raises(AqstoreError, match=message):
        load_prompts(tmp_path / "words.csv", templates=tmp_path / "templates.txt")
