"""A probe run's training rows beside their columns: all of them, or a sample of a large run."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from aqstore.analysis.statistics import Undefined
from aqstore.errors import AqstoreError
from aqstore.probing.narrowing import narrowed
from aqstore.probing.results import Results
from aqstore.probing.targets import MOST_INTEGER_CLASSES, known_values
from aqstore.prompts.lexicon import tiers
from aqstore.store.files import ROWS
from aqstore.store.manifest import TOKEN_POOL
from aqstore.store.pieces import Origin
from aqstore.store.reader import Store, open_store
from aqstore.store.tokens import TokenStore

MOST_UNITS, MOST_ROWS = 4_000, 50_000
COLUMNS = ("word", "word_id", "template_id", "tier", "language", "pair_id", "split")
DEFAULT_LANGUAGE = "en"


@dataclass(frozen=True)
class Run:
    """A probe run, and its store if that is still the one that was probed."""

    results: Results
    opened: Store | None
    trouble: str | None = None
    equal_pairs: dict[Any, Any] = field(default_factory=dict)  # which targets share

    @classmethod
    def of(cls, results: Results) -> "Run":
        try:
            store = open_store(results.store_path)
        except (AqstoreError, OSError) as error:
            return cls(results, None, f"the run's store cannot be opened ({error})")
        if store.manifest.digest != results.run["settings"]["store_digest"]:
            return cls(results, None, "the store has changed since this run, so probe it again")
        by_token = results.records[0]["pool"] == TOKEN_POOL
        return cls(results, store.tokens if by_token else store)

    @property
    def store(self) -> Store:
        if self.opened is None:
            raise Undefined(self.trouble)
        return self.opened

    @cached_property
    def narrow(self) -> Store:
        return narrowed(self.store, [*COLUMNS, *self.results.run["settings"]["targets"]])

    @cached_property
    def columns(self) -> pd.DataFrame:
        """Those of `COLUMNS` that the store has, under those names whatever their case."""
        rows, found = pd.DataFrame() if self.opened is None else self.narrow.rows, {}
        for name in COLUMNS:
            with suppress(AqstoreError):  # it is absent, or holds lists
                found[name] = known_values(rows, name)
        return pd.DataFrame(found, rows.index)

    def texts(self, positions: np.ndarray) -> pd.Series | None:
        """Of some ascending rows, read without holding any others."""
        if (store := self.opened) is None or not (name := store.manifest.text_column):
            return None
        if isinstance(store, TokenStore):
            return store.at(positions).rows[store.own["token"]].astype("string")
        pieces = Origin(store.place, store.manifest).pieces_at(positions)
        cells = [cell for piece in pieces for cell in piece.table(ROWS)[name].to_pylist()]
        return pd.Series(cells, positions, dtype=object).astype("string")


def some(count: int, most: int) -> np.ndarray:
    """Ascending positions: all, or the same random ones each time."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


class Sample:
    """One target's rows. A `unit` is a word where the store has words, and otherwise a group."""

    def __init__(self, run: Run, target: str) -> None:
        self.run, self.target = run, target
        self.used: dict[str, Any] = run.results.used(target)
        self.classes: list[Any] = self.used["classes"]
        folds = run.results.folds(target)
        every = folds[folds["test"].isna()].set_index("row")[["group", "fold", "truth"]]
        every = every.astype({"group": int}).join(run.columns)
        graded = target == "score" and not self.classes and run.opened is not None
        if graded and "tier" not in every and (made := tiers(every["truth"])) is not None:
            every["tier"] = made
        word = [name for name in ("word_id", "word") if name in every and not every[name].hasnans]
        self.has_words = bool(word)
        if word or "language" in every:
            languages = every.reindex(columns=["language"])["language"]
            every["language"] = languages.astype("string").fillna(DEFAULT_LANGUAGE)
        every["unit"] = every.groupby(["language", word[0]] if word else "group").ngroup()
        self.every = every

        # Twins must be drawn together, and the run's groups keep them so.
        drawn = every["group" if "pair_id" in every else "unit"].to_numpy()
        chosen = np.flatnonzero(np.isin(drawn, some(drawn.max() + 1, MOST_UNITS)))
        self.places = chosen[some(len(chosen), MOST_ROWS)]  # among `every`
        self.rows = every.iloc[self.places]
        self.sampled = len(self.rows) < len(every)
        self.truth = self.encoded(self.rows["truth"])

    def encoded(self, truth: pd.Series) -> np.ndarray:
        """Numbers, or positions among the classes."""
        if self.classes:
            return pd.Index(self.classes).get_indexer(pd.Index(truth))
        return truth.to_numpy(float)

    def column(self, name: str) -> pd.Series:
        if name not in self.rows:
            raise Undefined(self.run.trouble or f"the store has no `{name}` column")
        return self.rows[name]

    @property
    def units(self) -> pd.Series:
        if self.run.trouble:  # the run's groups need not be the words
            raise Undefined(self.run.trouble)
        return self.rows["unit"]

    def by_word(self, values: Any) -> Any:
        """Each unit's mean of a (row,) or (row, layer) array."""
        return values.groupby(self.units).mean()

    @cached_property
    def words(self) -> pd.DataFrame:
        """For each unit, its first `row`, mean `truth`, and `word` and `language` if known."""
        rows = self.rows.reset_index()
        firsts = rows.drop_duplicates("unit").set_index("unit").sort_index()
        return firsts.filter(["row", "word", "language"]).assign(
            truth=self.by_word(self.rows["truth"].astype(float))
        )

    @cached_property
    def tier_names(self) -> list[str]:
        """Where tiers are names, those, by their rising mean of a regressed target."""
        if is_numeric_dtype(cells := self.column("tier")):
            return []
        return list(self.rows["truth"].groupby(cells, observed=True).mean().sort_values().index)

    @cached_property
    def tiers(self) -> pd.Series:
        """Each unit's tier, as a number."""
        cells = self.column("tier")
        if not 1 < cells.nunique() <= MOST_INTEGER_CLASSES:
            raise Undefined(f"`tier` must hold 2 to {MOST_INTEGER_CLASSES} different values")
        if ((by_unit := self.numbered(cells).groupby(self.units)).nunique() > 1).any():
            raise Undefined("`tier` differs between the rows of one word or group")
        return by_unit.first()

    def numbered(self, tiers: pd.Series) -> pd.Series:
        numbers = {name: number for number, name in enumerate(self.tier_names)}
        return tiers.map(numbers).astype("Int64") if numbers else tiers

    def described(self, rows: pd.DataFrame) -> pd.DataFrame:
        """What a reader needs to know some ascending rows by."""
        known = rows.filter(["word", "tier", "language", "pair_id", "truth"])
        texts = self.run.texts(rows.index.to_numpy())
        return known if texts is None else known.assign(text=texts)
