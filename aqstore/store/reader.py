"""A finished store, or some of its rows. Every read is checked against the manifest."""

import copy
from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype

from aqstore.errors import AqstoreError, listing
from aqstore.store.files import ROWS, TOKEN_STATS, TOKENS
from aqstore.store.manifest import Array, Manifest
from aqstore.store.opening import finished_manifest
from aqstore.store.places import Place, locate
from aqstore.store.selection import (
    Names,
    choose_layers,
    column,
    head_features,
    layer_ranges,
    matches,
    names,
)
from aqstore.store.shards import Shard, Tile
from aqstore.store.tables import Tables

if TYPE_CHECKING:
    import dask.array as da

TILE_BYTES = 32 * 2**20


class Store(PathLike[str]):
    """Activations by layer and row, with the rows' columns. `aqstore.open` makes one."""

    def __init__(self, place: Place, manifest: Manifest) -> None:
        self.place, self.manifest = place, manifest
        self.path, self.name = place.path, place.name
        self.positions = np.arange(manifest.rows or 0)
        self.tables = Tables.at(place, manifest.segments)
        self._arrays = manifest.arrays
        self._cache: dict[str, Any] = {}  # shared with every selection from this store

    def __fspath__(self) -> str:
        return str(self.path)

    def __len__(self) -> int:
        return len(self.positions)

    def __repr__(self) -> str:
        arrays = ", ".join(
            f"{array.name} (layers {layer_ranges(array.layers)}, width {array.width})"
            for array in self._arrays
        )
        return f"<Store {self.name}: {len(self):,} rows; {arrays}>"

    def _repr_html_(self) -> str:
        from aqstore.exchange.notebook import summary_html  # which stands on this module

        return summary_html(self)

    @property
    def rows(self) -> pd.DataFrame:
        """Every column, in input order. The index is each row's position in the whole store."""
        return self._table(ROWS)

    @property
    def token_stats(self) -> pd.DataFrame:
        """Each row's `token_count`, `last_token_id`, `last_token` and the tokens `truncated`."""
        if not self.tables.has(TOKEN_STATS):
            raise AqstoreError(f"{self.path} was made from arrays, so it knows no tokens.")
        return self._table(TOKEN_STATS)

    def _table(self, name: str) -> pd.DataFrame:
        if name not in self._cache:
            self._cache[name] = self._read(name)
        return self._cache[name].iloc[self.positions]

    def _read(self, table: str) -> pd.DataFrame:
        return self.tables.joined(table).to_pandas()

    @property
    def tokens(self) -> "Store":
        """These rows' tokens, as the rows of a store that has only the pool `tokens`."""
        from aqstore.store.tokens import TokenStore  # a subclass, so it imports this module

        if not self.manifest.ragged:
            raise AqstoreError(f"{self.name} has no pool 'tokens'. Extract with that --pool.")
        if TOKENS not in self._cache:
            self._cache[TOKENS] = TokenStore(self.whole)
        return self._cache[TOKENS].at(self._token_positions())

    def _token_positions(self) -> np.ndarray:
        counts = self.whole.token_stats["token_count"].to_numpy(np.int64)
        ends, counts = np.cumsum(counts)[self.positions], counts[self.positions]
        return np.arange(counts.sum()) + np.repeat(ends - np.cumsum(counts), counts)

    @property
    def pooled(self) -> "Store":
        """The same rows, with only the arrays that have one vector for each."""
        selection = self.at(self.positions)
        selection._arrays = tuple(array for array in self._arrays if not array.ragged)
        return selection

    def select(self, columns: Mapping[str, object] | None = None, /, **more: object) -> "Store":
        """The rows where each named column holds the value given, or one of the values."""
        rows, mask = self.rows, np.ones(len(self), bool)
        for name, wanted in {**(columns or {}), **more}.items():
            mask &= matches(column(rows, name), wanted)
        return self.filter(mask)

    def filter(self, mask: np.ndarray | pd.Series) -> "Store":
        """The rows where `mask`, one truth value per row, is true."""
        if isinstance(mask, pd.Series) and is_bool_dtype(mask):  # by its index, as pandas does
            mask = mask.fillna(False).astype(bool).reindex(self.positions)
        if (mask := np.asarray(mask)).dtype != bool or mask.shape != self.positions.shape:
            raise AqstoreError(f"`filter` takes {len(self):,} truth values, one for each row.")
        return self.at(self.positions[mask])

    @property
    def whole(self) -> "Store":
        """The store that this is a selection from."""
        return self.at(np.arange(self.manifest.rows or 0))

    def at(self, positions: np.ndarray) -> "Store":
        """The rows at these ascending positions in the whole store."""
        positions, rows = np.asarray(positions, np.int64), self.manifest.rows or 0
        inside = not len(positions) or (positions[0] >= 0 and positions[-1] < rows)
        if not inside or (positions[1:] <= positions[:-1]).any():
            raise AqstoreError(
                f"`at` takes positions from 0 to {rows - 1:,}, ascending and distinct."
            )
        selection = copy.copy(self)
        selection.positions = positions
        return selection

    def arrays(self, site: Names | None = None, pool: Names | None = None) -> list[Array]:
        """The stored arrays of these sites and pools; all of them by default."""
        found = list(self._arrays)
        for axis, wanted in (("site", names(site)), ("pool", names(pool))):
            stored = names([getattr(array, axis) for array in found])
            if absent := [name for name in wanted if name not in stored]:
                raise AqstoreError(
                    f"{self.name} has no {axis} '{absent[0]}'. It has {listing(stored)}."
                )
            found = [array for array in found if getattr(array, axis) in (wanted or stored)]
        return found

    def activations(
        self, layer: int, pool: str | None = None, site: str | None = None, head: int | None = None
    ) -> "da.Array":
        """One layer as a lazy float32 array (row, feature), or one head's features of it.

        The pool `tokens` gives (token, feature): the rows' tokens end to end.
        """
        from aqstore.store.lazy import Layer

        array, *others = self.arrays(site, pool)
        if others:
            choices = listing(f"site={a.site!r} pool={a.pool!r}" for a in (array, *others))
            raise AqstoreError(f"Say which activations: the store has {choices}.")
        layer, *more = choose_layers(layer, array.layers)
        if more:
            raise AqstoreError("`activations` gives one layer at a time. Name one.")
        values = Layer.of(self.tiles(array, layer, max(1, TILE_BYTES // (4 * array.width))))
        return values if head is None else values[:, head_features(array, head)]

    def tiles(self, array: Array, layer: int, tile_rows: int) -> list[Tile]:
        """A layer's rows in order, cut into tiles that know how to read themselves."""
        lines, tiles = self._lines(array), []
        firsts = np.cumsum([0, *self.manifest.segment_lines(array)])
        for start in range(0, max(1, len(lines)), tile_rows):
            positions = lines[start : start + tile_rows]
            segments = np.searchsorted(firsts, positions, side="right") - 1
            pieces = tuple(
                (self._shard(array, layer, number), positions[segments == number] - firsts[number])
                for number in np.unique(segments).tolist()
            )
            tiles.append(Tile(array.width, pieces))
        return tiles

    def _lines(self, array: Array) -> np.ndarray:
        """Where these rows lie in an array."""
        return self._token_positions() if array.ragged else self.positions

    def _shard(self, array: Array, layer: int, segment: int) -> Shard:
        name, record = array.shard(layer, segment), self.manifest.segments[segment]
        return Shard.of(self.place, self.manifest, array, name, record)


def open_store(store: str | PathLike[str]) -> Store:
    """Open the finished store in a folder, in a zip file or at a URL."""
    if isinstance(store, Store):
        return store
    place = locate(store)
    return Store(place, finished_manifest(place))
