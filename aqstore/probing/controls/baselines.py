"""Predictions from the prompts alone, on the probe's own folds."""

import unicodedata
import warnings
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from aqstore.probing.controls import surface
from aqstore.probing.designs import Design
from aqstore.probing.row_sets import RowSet
from aqstore.probing.targets import Target
from aqstore.store.reader import Store

TEXT_BASELINES = ("tfidf", "bow", "length")
MOST_ROWS = 20_000  # that text baselines are trained on
MOST_WEIGHTS = 500_000  # words × classes
MOST_FITS, BUNDLES = 50, 10  # more folds than the first are held out in so many bundles
CJK = r"\u3040-\u30ff\u3400-\u9fff"
# Accents and vowel signs are no \w. From Thai on, scripts have no spaces, and are better cut there.
SIGNS = "".join(c for c in map(chr, range(0xE00)) if unicodedata.category(c).startswith("M"))
# A Chinese or Japanese character, a word of any other script, or a mark.
TOKEN = rf"[{CJK}]|[^\W{CJK}]+(?:[{SIGNS}]+[^\W{CJK}]*)*|[^\w\s]"
TFIDF_C = 10  # its rows have length 1, and C = 1 would hold the weights too tightly
UNSEEN = -30.0  # the log-probability of a class that a sample lacks

Predict = Callable[[Any], np.ndarray]


def by_kind(design: Design, rows: RowSet, trained: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """For `rows` of these `kinds`, the mean or class shares of the training rows of that kind.

    `trained` are the training rows' kinds. With one kind in all, this is chance.
    """
    target, count = design.target, int(max(trained.max(), kinds.max())) + 1
    predicted = _empty(target, len(kinds))
    for places in rows.folds:
        kept = design.folds.of_row != rows.fold_of_row[places[0]]
        of_kind = _by_kind(target, target.values[kept], trained[kept], count)
        predicted[places] = of_kind[kinds[places]]
    return predicted


def _by_kind(target: Target, truth: np.ndarray, kinds: np.ndarray, count: int) -> np.ndarray:
    """Each kind has one more row, which is the average of all, so that a rare kind says little."""
    sizes = np.bincount(kinds, minlength=count) + 1
    if not (classes := len(target.classes)):
        return (np.bincount(kinds, truth, count) + truth.mean()) / sizes
    codes = kinds.astype(int) * classes + truth
    counts = np.bincount(codes, minlength=count * classes).reshape(count, -1)
    shares = (counts + counts.sum(axis=0) / len(truth)) / sizes[:, None]
    return np.log(np.maximum(shares, np.exp(UNSEEN)))


def _empty(target: Target, rows: int) -> np.ndarray:
    return np.empty((rows, len(target.classes)) if target.classes else rows)


class TextBaselines:
    """scikit-learn's models of TF-IDF, of word counts and of length, for each fold in use."""

    def __init__(self, design: Design) -> None:
        from sklearn.feature_extraction.text import CountVectorizer  # slow to import

        self.target, train, scored = design.target, design.train, design.scored
        places = np.sort(np.random.default_rng(0).permutation(len(train.truth))[:MOST_ROWS])
        sample = train.store.at(train.store.positions[places])
        self.counts_tokens = all(
            surface.token_traits(rows.store) is not None for rows in (train, *scored)
        )
        most = MOST_WEIGHTS // max(1, len(self.target.classes))
        self.words = CountVectorizer(token_pattern=TOKEN, max_features=most, dtype=np.float64)
        texts = chain.from_iterable(surface.texts(sample))
        counts = self.words.fit_transform(chain(["."], texts))[1:]  # so that there is a word
        lengths = np.concatenate([lengths for _, lengths in self._chunks(sample)])
        self.bundles = BUNDLES if design.folds.count > MOST_FITS else design.folds.count
        self.fits = {}
        for fold in np.unique(np.concatenate([self._folds(rows) for rows in scored])).tolist():
            kept = self._folds(train)[places] != fold
            self.fits[fold] = self._fit(counts[kept], lengths[kept], train.truth[places][kept])

    def predict(self, rows: RowSet) -> dict[str, np.ndarray]:
        found, start = {name: _empty(self.target, len(rows.truth)) for name in TEXT_BASELINES}, 0
        fold_of_row = self._folds(rows)
        for texts, lengths in self._chunks(rows.store):
            counts, folds = self.words.transform(texts), fold_of_row[start:][: len(texts)]
            for fold in np.unique(folds).tolist():
                mine = np.flatnonzero(folds == fold)
                for name, predict in self.fits[fold].items():
                    found[name][start + mine] = predict(
                        (lengths if name == "length" else counts)[mine]
                    )
            start += len(texts)
        return found

    def _folds(self, rows: RowSet) -> np.ndarray:
        return np.where(rows.fold_of_row < 0, -1, rows.fold_of_row % self.bundles)

    def _chunks(self, store: Store) -> Iterator[tuple[list[str], np.ndarray]]:
        """Texts, with their numbers of characters, words and tokens."""
        traits, start = surface.token_traits(store) if self.counts_tokens else None, 0
        for texts in surface.texts(store):
            lengths: list[Iterable[int]] = [
                [len(t) for t in texts],
                [len(t.split()) for t in texts],
            ]
            if traits is not None:
                lengths.append(traits["token_count"].iloc[start : (start := start + len(texts))])
            yield texts, np.array(lengths, float).T

    def _fit(
        self, counts: csr_matrix, lengths: np.ndarray, truth: np.ndarray
    ) -> dict[str, Predict]:
        from sklearn.feature_extraction.text import TfidfTransformer
        from sklearn.preprocessing import StandardScaler

        # Words that only held-out rows have must not weigh in those rows' norms.
        weigh, scale = TfidfTransformer().fit(counts), StandardScaler().fit(lengths)
        weigh.idf_ = weigh.idf_ * (counts.getnnz(axis=0) > 0)
        return {
            "tfidf": self._model(weigh.transform, counts, truth, TFIDF_C),
            "bow": self._model(lambda rows: rows, counts, truth),
            "length": self._model(scale.transform, lengths, truth),
        }

    def _model(self, prepare: Predict, rows: Any, truth: np.ndarray, c: float = 1) -> Predict:
        from sklearn.linear_model import LogisticRegression, Ridge

        if not np.ptp(truth):
            return lambda _: _by_kind(self.target, truth, np.zeros(len(truth), int), 1)
        if not self.target.classes:
            ridge = Ridge().fit(prepare(rows), truth)
            return lambda rows: ridge.predict(prepare(rows))
        # That it stopped early, or that there are many classes, is no matter in a baseline.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            # Scaled rows stand in for C, which scikit-learn 1.10 renames.
            model = LogisticRegression(max_iter=300).fit(prepare(rows) * c**0.5, truth)

        def chances(rows: Any) -> np.ndarray:
            found = np.full((rows.shape[0], len(self.target.classes)), np.exp(UNSEEN))
            found[:, model.classes_] = model.predict_proba(prepare(rows) * c**0.5)
            return np.log(np.maximum(found, np.finfo(float).tiny))

        return chances
