"""A store's tokens as its rows, so that they are selected and probed as prompts are."""

from typing import Any

import numpy as np
import pandas as pd
import xxhash
from pandas.api.types import infer_dtype

from aqstore.errors import AqstoreError
from aqstore.store.alignment import Tokenised, holds_lists, token_labels
from aqstore.store.files import ROWS, TOKENS
from aqstore.store.manifest import CHAT_TEXT, Array, Manifest
from aqstore.store.reader import Store
from aqstore.store.selection import FAULTS

OWN_COLUMNS = ("row", "position", "token_id", "token", "start", "end", "special", "text_hash")


class _TokenManifest(Manifest, frozen=True):
    """A manifest with the tokens' rows, columns and arrays, that still identifies the store."""

    store_digest: str

    @property
    def digest(self) -> str:
        return self.store_digest


class TokenStore(Store):
    """Rows are tokens, indexed by their place among all the store's. `Store.tokens` makes one."""

    def __init__(self, prompts: Store) -> None:
        self.prompts, stored = prompts, prompts.manifest
        self.own = {name: _free(name, stored.columns) for name in OWN_COLUMNS}
        chat = stored.recipe is not None and stored.recipe.chat is not None
        self._conversations = chat and stored.text_column == CHAT_TEXT
        texts = (stored.text_column, CHAT_TEXT if chat else None)
        self._inherited = [name for name in stored.columns if name not in texts]
        fields: dict[str, Any] = dict(stored) | {
            "rows": stored.tokens,
            "arrays": tuple(array for array in stored.arrays if array.ragged),
            "columns": (*self.own.values(), *self._inherited),
            # Probing keeps equal texts in one fold. A hash does that without repeating the text.
            "text_column": self.own["text_hash"],
            "store_digest": stored.digest,
        }
        super().__init__(prompts.place, _TokenManifest.model_construct(**fields))

    def __repr__(self) -> str:
        return super().__repr__().replace(" rows;", " tokens;", 1)

    @property
    def tokens(self) -> Store:
        return self

    def _lines(self, array: Array) -> np.ndarray:
        return self.positions

    def _read(self, table: str) -> pd.DataFrame:
        counts = self.prompts.token_stats["token_count"].to_numpy()
        row = np.repeat(np.arange(len(counts)), counts)
        if table != ROWS:
            return self.prompts.token_stats.iloc[row].reset_index(drop=True)
        prompts, tokens = self.prompts.rows, self.tables.joined(TOKENS).to_pandas()
        texts = prompts[self.prompts.manifest.text_column].map(str).tolist()
        hashes = np.array([xxhash.xxh3_64_intdigest(text.encode()) for text in texts], np.uint64)
        rows = tokens.assign(
            row=row,
            position=np.arange(len(row)) - (np.cumsum(counts) - counts)[row],
            token=tokens["token"].astype("category"),
            text_hash=hashes[row],
        )
        rows = rows[list(self.own)].rename(columns=self.own)
        listed = [name for name in self._inherited if holds_lists(prompts[name].tolist())]
        cells = self.tables.joined(ROWS).select(listed)  # as Arrow has them: pandas would round
        tokenised = self._tokenised(texts, tokens) if listed else []
        for name in self._inherited:
            try:
                rows[name] = (
                    token_labels(name, cells[name].to_pylist(), tokenised)
                    if name in listed
                    else _repeated(prompts[name], row)
                )
            except AqstoreError as misfit:  # a list of something else must not stop other work
                rows.attrs.setdefault(FAULTS, {})[name] = str(misfit)
        return rows

    def _tokenised(self, texts: list[str], tokens: pd.DataFrame) -> list[Tokenised]:
        stats, recipe = self.prompts.token_stats, self.manifest.recipe
        edges = np.cumsum(stats["token_count"].to_numpy())[:-1]
        starts, ends = (
            np.split(tokens[name].astype(float).to_numpy(), edges) for name in ("start", "end")
        )
        specials = np.split(tokens["special"].to_numpy(bool), edges)
        cuts = stats["truncated"].tolist() if "truncated" in stats else [0] * len(texts)
        left = recipe is not None and recipe.truncate == "left"
        rows = zip(texts, starts, ends, specials, cuts, strict=True)
        return [Tokenised(*row, cut_left=left, conversation=self._conversations) for row in rows]


def _free(name: str, taken: tuple[str, ...]) -> str:
    """The prompts' columns keep their names, as the user knows them by those."""
    return _free(name + "_", taken) if name in taken else name


def _repeated(cells: pd.Series, row: np.ndarray) -> pd.Series:
    if infer_dtype(cells) == "string":
        cells = cells.astype("category")  # one copy of each text, however many tokens it has
    return cells.iloc[row].reset_index(drop=True)
