"""What can be seen of a prompt without its activations."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from aqstore.store.files import ROWS, TOKEN_STATS
from aqstore.store.reader import Store
from aqstore.store.tokens import TokenStore

CHUNK = 2048  # rows


def texts(store: Store) -> Iterator[list[str]]:
    """The rows' texts, some at a time: a million outweigh a budget. A token's text is itself."""
    if isinstance(store, TokenStore):
        tokens = store.rows[store.own["token"]]
        for start in range(0, len(tokens), CHUNK):
            yield tokens.iloc[start : start + CHUNK].astype(str).tolist()
        return
    first = 0
    for number, segment in enumerate(store.manifest.segments):
        start, stop = np.searchsorted(store.positions, [first, first + segment.rows]).tolist()
        if start < stop:
            cells = store.tables.read(ROWS, number)[store.manifest.text_column]
            for places in np.split(store.positions[start:stop], range(CHUNK, stop - start, CHUNK)):
                yield ["" if t is None else str(t) for t in cells.take(places - first).to_pylist()]
        first += segment.rows


def token_traits(store: Store) -> pd.DataFrame | None:
    """Each prompt's `token_count` and `last_token`, if the store knows them."""
    if isinstance(store, TokenStore) or not store.tables.has(TOKEN_STATS):
        return None
    return store.token_stats.reindex(columns=["token_count", "last_token"], fill_value="")
