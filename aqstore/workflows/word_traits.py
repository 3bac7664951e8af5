"""What goes with a word's error or score: H6, O, A, H and I. Some need the tokenizer or model."""

from collections.abc import Callable
from functools import cache, cached_property, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

from aqstore.analysis import surface
from aqstore.analysis.findings import Findings
from aqstore.analysis.samples import Run, Sample
from aqstore.analysis.statistics import Undefined, cliffs_delta, correlation
from aqstore.errors import AqstoreError
from aqstore.prompts import stream_prompts
from aqstore.store.manifest import TOKEN_POOL

BATCH_ROWS = 4096


class Traits:
    """Holds what several sweeps share: the tokenizer and the corpus's contexts."""

    def __init__(
        self, run: Run, corpus: Any, stability: bool, model: Any, tokenizer: Any, **placing: Any
    ) -> None:
        self.run, self.stability, self.model, self.given = run, stability, model, tokenizer
        self.placing = placing
        self.corpus = None if corpus is None else stream_prompts(corpus)
        self.constraints: dict[str, pd.Series] = {}  # by target

    def add_to(self, found: Findings) -> None:
        self._rarity(found)
        self._contexts(found)
        self._stability(found)

    def _rarity(self, found: Findings) -> None:
        """H6 and O."""
        sweep, sample = found.sweep, found.sweep.sample
        traits: dict[str, Callable[[], pd.Series]] = {
            "subtokens": cache(lambda: self._subtokens(sample)),
            "slot_tokens": cache(lambda: _slot_tokens(sample)),
            "frequency": cache(lambda: _frequency(sample)),
        }
        errors: dict[str, Callable[[], pd.Series]] = {
            "": cache(lambda: sweep.word_errors(sweep.outputs)),
            "_in_sample": cache(lambda: _in_sample_errors(found)),
        }
        for name, fit, control in product(traits, errors, ("", "_within_tier")):
            with found.item("H6", f"rho_{name}{fit}{control}") as record:
                found.table("words", (trait := traits[name]().rename(name)).to_frame())
                record(**correlation(trait, errors[fit](), sample.tiers if control else None))
        if "frequency" in found.tables.get("words", ()) and "language" not in self.run.columns:
            found.remarks.append("The store has no `language`, so word frequencies are English.")
        with found.item("O", "r2") as record:
            lengths = _spelled(sample).str.len().rename("length")
            features = lengths.to_frame().join(found.tables["words"].filter([*traits]))
            r2 = surface.forest_r2(features, errors[""]())
            record(r2, n=len(features), features=", ".join(features.columns))

    @cached_property
    def _tokenizer(self) -> Any:
        """Or why there is none."""
        manifest = self.run.store.manifest
        if not manifest.recipe or (self.given and self.model is None):
            return self.given or Undefined("the store was made from arrays, and has no tokenizer")
        from aqstore.models.recorded import given_model, recorded_tokenizer  # brings torch

        if self.model is not None:
            trust = self.placing.get("trust_remote_code", False)
            return given_model(self.model, self.given, manifest.recipe, trust).tokenizer
        try:
            return recorded_tokenizer(manifest.provenance.model, manifest.recipe)
        except AqstoreError as error:
            return Undefined(f"no tokenizer: {error}".rstrip("."))

    def _subtokens(self, sample: Sample) -> pd.Series:
        words = _spelled(sample)
        if isinstance(self._tokenizer, Undefined):
            raise self._tokenizer
        ids = self._tokenizer(words.tolist(), add_special_tokens=False)["input_ids"]
        return pd.Series(map(len, ids), words.index)

    def _contexts(self, found: Findings) -> None:
        sample = found.sweep.sample
        with found.item("A", "rho", layer=None, head=None) as record:
            if self.corpus is None:
                raise Undefined("it needs --corpus")
            words = _spelled(sample)
            if sample.target not in self.constraints:
                texts = (text for part in self.corpus.cut(BATCH_ROWS) for text in part.texts)
                self.constraints[sample.target] = surface.constraint(surface.contexts(words, texts))
            constraint = words.map(self.constraints[sample.target]).rename("constraint")
            found.table("words", constraint.to_frame())
            record(**correlation(constraint, sample.words["truth"]))

    def _stability(self, found: Findings) -> None:
        sweep, sample = found.sweep, found.sweep.sample
        measure = partial(self._stabilities, found)
        with found.item("H", "rho") as record:
            record(**correlation(measure(), sweep.word_errors(sweep.outputs)))
        with found.item("I", "rho") as record:
            record(**correlation(stability := measure(), sample.tiers))
            low, *_, high = (own.to_numpy() for _, own in stability.groupby(sample.tiers))
            record(cliffs_delta(high, low), "delta", p=mannwhitneyu(low, high).pvalue)

    def _stabilities(self, found: Findings) -> pd.Series:
        if not self.stability:
            raise Undefined("it runs the model, so it needs --stability")
        sweep, words = found.sweep, found.sweep.sample.words
        if sweep.pool == TOKEN_POOL:
            raise Undefined("it needs one vector for each prompt")
        if "stability" not in found.tables["words"]:
            from aqstore.interventions.stability import stability  # brings torch

            rows = self.run.store.at(np.sort(words["row"]))
            cell = sweep.layer, sweep.pool, sweep.site
            cosines = stability(rows, *cell, model=self.model, tokenizer=self.given, **self.placing)
            found.table("words", words["row"].map(cosines).to_frame("stability"))
            found.remarks.append(
                "H and I take each word's stability from its first prompt, and a whole layer."
                if sweep.head is not None
                else "H and I take each word's stability from its first prompt only."
            )
        return found.tables["words"]["stability"]


def _spelled(sample: Sample) -> pd.Series:
    sample.column("word")
    if not sample.has_words or sample.words["word"].hasnans:
        raise Undefined("some rows have no `word`")
    return sample.words["word"].astype(str)


def _frequency(sample: Sample) -> pd.Series:
    return surface.frequencies(_spelled(sample), sample.words["language"])


def _slot_tokens(sample: Sample) -> pd.Series:
    sample.column("template_id")
    if not sample.has_words:
        raise Undefined("the store has no `word` column")
    try:
        stats = sample.run.store.token_stats.loc[sample.every.index]
    except AqstoreError as error:
        raise Undefined("the store was made from arrays, and knows no tokens") from error
    counts = stats.filter(["token_count", "truncated"]).sum(axis=1)
    templates = [sample.every["language"], sample.every["template_id"]]
    return sample.by_word(surface.slot_tokens(counts, templates).iloc[sample.places])


def _in_sample_errors(found: Findings) -> pd.Series:
    """Those of the final probe, which was trained on these rows."""
    sweep = found.sweep
    rows, results, parts = sweep.sample.rows.index, sweep.run.results, []
    for start in range(0, len(rows), BATCH_ROWS):
        vectors = sweep.vectors(rows[start : start + BATCH_ROWS], sweep.layer, sweep.head)
        parts.append(results.predict(vectors, sweep.layer, **sweep.where(sweep.head))["prediction"])
    errors = sweep.word_errors(np.concatenate(parts))
    found.table("words", errors.to_frame("error_in_sample"))
    return errors
