"""What can be known of a word without the activations: its form, frequency and contexts."""

import random
import re
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pandas as pd

from aqstore.analysis.statistics import Undefined

TREES, LEAF_WORDS, FEWEST_WORDS = 100, 5, 20
WINDOW, MOST_CONTEXTS = 10, 100
TOKEN = re.compile(r"\w+")


def frequencies(words: pd.Series, languages: pd.Series) -> pd.Series:
    """On the Zipf scale: 3 is once in a million words, and 0 is unknown to wordfreq."""
    from wordfreq import zipf_frequency

    try:
        found = [zipf_frequency(*pair) for pair in zip(words, languages, strict=True)]
    except ImportError as error:
        raise Undefined(f"wordfreq needs {error.name}: install wordfreq[cjk]") from None
    except (LookupError, ValueError) as error:
        raise Undefined(f"`language` must hold codes that wordfreq knows ({error})") from None
    return pd.Series(found, words.index)


def slot_tokens(token_counts: pd.Series, templates: list[pd.Series]) -> pd.Series:
    """Each row's tokens beyond those of its template's shortest row, plus one."""
    return token_counts - token_counts.groupby(templates).transform("min") + 1


def forest_r2(features: pd.DataFrame, errors: pd.Series) -> float:
    """Out of bag: each word is predicted by the trees that did not see it."""
    from sklearn.ensemble import RandomForestRegressor  # scikit-learn is slow to import

    if len(errors) < FEWEST_WORDS:
        raise Undefined(f"it needs {FEWEST_WORDS} words or more")
    forest = RandomForestRegressor(
        TREES, min_samples_leaf=LEAF_WORDS, oob_score=True, random_state=0
    )
    return float(forest.fit(features.to_numpy(float), errors).oob_score_)


def contexts(words: Iterable[str], texts: Iterable[str]) -> dict[str, list[list[str]]]:
    """For each word or phrase, the tokens on either side of it in a sample of its occurrences."""
    starting: dict[str, list[tuple[str, list[str]]]] = {}
    for word in dict.fromkeys(words):
        if own := TOKEN.findall(word.casefold()):
            starting.setdefault(own[0], []).append((word, own))
    found: dict[str, list[list[str]]] = {}
    seen: Counter[str] = Counter()
    chance = random.Random(0)
    for text in texts:
        tokens = TOKEN.findall(text.casefold())
        for at, token in enumerate(tokens):
            for word, own in starting.get(token, ()):
                if tokens[at : (end := at + len(own))] != own:
                    continue
                seen[word] += 1
                kept = found.setdefault(word, [])
                around = tokens[max(0, at - WINDOW) : at] + tokens[end : end + WINDOW]
                # A reservoir: every occurrence is as likely to be kept, however long the corpus.
                place = len(kept) if len(kept) < MOST_CONTEXTS else chance.randrange(seen[word])
                if place < MOST_CONTEXTS:
                    kept[place : place + 1] = [around]
    return found


def constraint(by_word: dict[str, list[list[str]]]) -> pd.Series:
    """Each word's mean TF-IDF cosine over all pairs of its contexts, if it has two."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    kept = {word: [*filter(None, own)] for word, own in by_word.items()}
    if not (kept := {word: own for word, own in kept.items() if len(own) > 1}):
        raise Undefined("no word occurs twice in the corpus")
    vectors = TfidfVectorizer(analyzer=list).fit_transform(c for own in kept.values() for c in own)
    counts = np.array([len(own) for own in kept.values()])
    # The vectors have length 1, so their sum's squared length is n + the sum over all pairs.
    sums = (
        vectors[end - n : end].sum(axis=0) for n, end in zip(counts, counts.cumsum(), strict=True)
    )
    squares = np.array([np.square(total).sum() for total in sums])
    return pd.Series((squares - counts) / (counts * (counts - 1)), list(kept))
