from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from aqstore import AqstoreError, matched_pairs
from aqstore.cli import main
from aqstore.prompts import load_prompts, stream_prompts

FRAMES = "kind,foil,frame\ncity,metal,Where is {subject}?\nmetal,city,What is {subject}'s symbol?\n"
FACTS = "kind,subject,answers\ncity,Oslo,Norway\ncity,Windhoek,NA\nmetal,tin,Sn\nmetal,sodium,Na\n"


@pytest.fixture(scope="module")
def rows():
    return load_prompts("hallucination").rows


def lengths(measure):
    counted = FunctionTransformer(lambda texts: texts.map(measure).to_frame())
    return make_pipeline(counted, StandardScaler())


def auroc(rows, features, tier="matched"):
    rows = rows[rows["tier"] == tier]
    model, folds = make_pipeline(features, LogisticRegression()), GroupKFold(5)
    return cross_val_score(
        model, rows["text"], rows["label"], groups=rows["pair_id"], cv=folds, scoring="roc_auc"
    ).mean()


def generated(facts=FACTS, frames=FRAMES, **options):
    Path("facts.csv").write_text(facts)
    Path("frames.csv").write_text(frames)
    return matched_pairs("facts.csv", "frames.csv", **options)


def test_the_bundled_questions_are_balanced_and_grouped(rows):
    assert list(rows) == ["text", "label", "tier", "pair_id", "answers"]
    counts = pd.crosstab(rows["tier"], rows["label"])
    assert counts.to_dict() == {
        label: {"easy": 60, "matched": 200, "hard": 60} for label in ("answerable", "impossible")
    }
    assert rows["text"].is_unique
    assert rows["text"].str.endswith("?").all()
    assert rows["answers"].isna().equals(rows["label"] == "impossible")
    group = rows.groupby("pair_id")["label"]
    expected = rows["tier"].map({"easy": 1, "matched": 2, "hard": 1}).tolist()
    assert group.transform("size").tolist() == group.transform("nunique").tolist() == expected


def test_the_bundled_questions_stream_and_take_no_templates(rows):
    pd.testing.assert_frame_equal(next(stream_prompts("hallucination").cut(1000)).rows, rows)
    with pytest.raises(AqstoreError, match="not a lexicon"):
        load_prompts("hallucination", templates=["{word}"])


@pytest.mark.parametrize(
    "features",
    [
        TfidfVectorizer(),
        TfidfVectorizer(ngram_range=(1, 2)),
        TfidfVectorizer(analyzer="char", ngram_range=(2, 5)),
        CountVectorizer(),
        lengths(len),
        lengths(lambda text: len(text.split())),
    ],
)
def test_wording_and_length_do_not_tell_twins_apart(rows, features):
    assert 0.45 <= auroc(rows, features) <= 0.55


@pytest.mark.download
def test_token_counts_do_not_tell_twins_apart(rows):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2")
    assert 0.45 <= auroc(rows, lengths(lambda text: len(tokenizer.encode(text)))) <= 0.55


def test_the_same_baseline_does_find_the_wording_of_unmatched_questions(rows):
    assert auroc(rows, TfidfVectorizer(), "easy") > 0.6


def test_each_subject_is_used_once_and_the_kinds_take_turns():
    draws = {tuple(generated(seed=seed)["text"]) for seed in range(8)}
    assert draws == {
        (
            "Where is Oslo?",
            "Where is tin?",
            "What is sodium's symbol?",
            "What is Windhoek's symbol?",
        ),
        (
            "What is tin's symbol?",
            "What is Oslo's symbol?",
            "Where is Windhoek?",
            "Where is sodium?",
        ),
    }
    answers = {
        text: answer for seed in range(8) for text, _, _, answer, _ in generated(seed=seed).values
    }
    assert (answers["Where is Windhoek?"], answers["What is sodium's symbol?"]) == ("NA", "Na")


def test_untidy_tables_and_spare_facts_change_nothing(said):
    untidy = FACTS.replace("kind,subject", "Kind,SUBJECT ").replace("city,Oslo", "City ,Oslo ")
    untidy = untidy.replace("metal", "pure\u00a0metal") + "city,oslo,Norway\ncity,Lima,Peru\n"
    found = generated(untidy, FRAMES.replace("metal", "pure metal"))
    pd.testing.assert_frame_equal(found.drop(columns="kind"), generated().drop(columns="kind"))
    assert "only the first row of oslo" in said()
    assert "Left out 1 facts" in said()


@pytest.mark.parametrize(
    ("facts", "frames", "message"),
    [
        (FACTS + "metal,oslo,Os\n", FRAMES, "lines 2, 6: the subject is of a kind and of its foil"),
        (FACTS + "river,Nile,Egypt\n", FRAMES, "line 6: no frame is of this kind"),
        (FACTS + "city,Lima,\n", FRAMES, "line 6: 'answers' is empty"),
        (FACTS.replace("answers", "reply"), FRAMES, "needs one column named 'answers'"),
        (FACTS.replace("metal,tin,Sn\n", ""), FRAMES, "No pair can be made"),
        (FACTS, FRAMES + "city,metal,Where?\n", "line 4: no slot"),
        (FACTS, FRAMES + "river,river,{subject}?\n", "line 4: a kind is its own foil"),
        (FACTS, FRAMES + "city,river,{subject}?\n", "line 4: the kind has another foil"),
        (FACTS, FRAMES + "river,city,{subject}?\n", "line 4: the foil has no frame"),
    ],
)
def test_bad_tables_get_a_clear_error(facts, frames, message):
    with pytest.raises(AqstoreError, match=message):
        generated(facts, frames)


def test_the_command_writes_the_matched_tier_and_replaces_no_file(rows):
    assert CliRunner().invoke(main, ["pairs", "--out", "pairs.csv"]).exit_code == 0
    again = CliRunner().invoke(main, ["pairs", "--seed", "1", "--out", "pairs.csv"])
    assert again.exit_code == 1
    assert "not yet taken" in again.output
    assert load_prompts("pairs.csv").texts == rows["text"][rows["tier"] == "matched"].tolist()
