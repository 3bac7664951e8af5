"""Which of a run's rows the 3-D view draws, and what it calls them."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from aqstore.analysis.samples import Sample, some
from aqstore.analysis.sweeps import Sweep
from aqstore.probing.targets import MOST_INTEGER_CLASSES
from aqstore.reporting import palette
from aqstore.store.manifest import TOKEN_POOL

MOST_ROWS = 2_000
LEAST_WORDS, MOST_WORD_ROWS = 50, 10_000  # where each word has very many templates
BANDS = 5  # of a regressed target without tiers
OTHER = "(other)"


def by_word(sweep: Sweep) -> bool:
    """A lexicon's sentences lie by their template, which would hide all that the words do."""
    sample, every = sweep.sample, sweep.sample.every
    if sweep.pool == TOKEN_POOL or not (sample.has_words and "template_id" in every):
        return False
    return 1 < len(every[["unit", "truth"]].drop_duplicates()) == every["unit"].nunique()


def drawn(sample: Sample, words: bool, most: int) -> pd.DataFrame:
    """The rows of up to `most` points, each with its `point`."""
    if not words:
        rows = sample.rows.iloc[some(len(sample.rows), min(most, MOST_ROWS))]
        return rows.assign(point=np.arange(len(rows)))
    every, count = sample.every, sample.every["unit"].max() + 1
    chosen = some(count, min(most, max(LEAST_WORDS, MOST_ROWS * count // len(every))))
    rows = every[every["unit"].isin(chosen)]
    rows = rows.iloc[some(len(rows), MOST_WORD_ROWS)]
    return rows.assign(point=pd.factorize(rows["unit"])[0])


def means(vectors: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(point, feature), from (row, feature) and each row's point."""
    return np.stack([vectors[points == point].mean(axis=0) for point in range(points.max() + 1)])


def kinds(sample: Sample, rows: pd.DataFrame) -> tuple[pd.Series, dict[str, str]]:
    """Each row's class, tier or band of the target, and the colour of each."""
    cells, ranked = rows["truth"].rename(sample.target), True
    if sample.classes:
        order = sample.classes
        ranked = len(order) > 2 and is_numeric_dtype(cells)
        if len(order) > MOST_INTEGER_CLASSES:
            order, ranked = [*cells.value_counts().index[: len(palette.SERIES) - 2]], False
    elif "tier" in rows and 1 < rows["tier"].nunique() <= MOST_INTEGER_CLASSES:
        cells = rows["tier"].convert_dtypes()
        order = sample.tier_names or sorted(cells.dropna().unique())
    else:
        ranks = cells.rank(method="min")
        bands = cells.groupby((ranks - 1) * BANDS // len(ranks))
        low, high = bands.transform("min"), bands.transform("max")
        cells = low.map("{:.4g}".format) + high.map(" to {:.4g}".format).where(high > low, "")
        order = [*cells[ranks.sort_values().index].unique()]
    named = cells.astype(object).map({value: str(value) for value in order})
    paint = palette.ordered if ranked else palette.classes
    colours = dict(zip(map(str, order), paint(len(order)), strict=True))
    return named.fillna(OTHER), colours | ({OTHER: "#bbbbbb"} if named.hasnans else {})


def captions(sample: Sample, rows: pd.DataFrame, words: bool) -> list[tuple[str, str]]:
    """Each row's word or text, and what else is known of it."""

    def caption(row: Any, cells: dict[Any, Any]) -> tuple[str, str]:
        said = {name: own for name, own in cells.items() if not pd.isna(own)}
        text, said[sample.target] = said.pop("text", f"row {row}"), said.pop("truth")
        text = str(said.pop("word", text)) if words else text
        facts = (f"{n}: {v:.4g}" if isinstance(v, float) else f"{n}: {v}" for n, v in said.items())
        return text, ", ".join(facts)

    known = sample.described(rows).drop(columns="pair_id", errors="ignore")
    if "language" in known and known["language"].nunique() < 2:
        del known["language"]
    return [caption(*line) for line in known.to_dict("index").items()]
