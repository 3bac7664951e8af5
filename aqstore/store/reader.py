"""A finished store, or some of its rows. Every read is checked against the manifest."""

import copy
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype

from aqstore.errors import AqstoreError, listing
from aqstore.store.files import digest
from aqstore.store.manifest import MANIFEST, Array, Manifest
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
from aqstore.store.tables import ROWS, TOKEN_STATS, Tables

if TYPE_CHECKING:
    import dask.array as da

STORES = Path("stores")
TILE_BYTES = 32 * 2**20


class Store(PathLike[str]):
    """Activations by layer and row, with the rows' columns. `aqstore.open` makes one."""

    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path = path.absolute()
        self.manifest = manifest
        self.positions = np.arange(manifest.rows or 0)
        self.tables = Tables.at(self.path, manifest.segments)
        self._tables: dict[str, pd.DataFrame] = {}  # shared with every selection from this store

    def __fspath__(self) -> str:
        return str(self.path)

    def __len__(self) -> int:
        return len(self.positions)

    def __repr__(self) -> str:
        arrays = ", ".join(
            f"{array.name} (layers {layer_ranges(array.layers)}, width {array.width})"
            for array in self.manifest.arrays
        )
        return f"<Store {self.path.name}: {len(self):,} rows; {arrays}>"

    @property
    def rows(self) -> pd.DataFrame:
        """Every column, in input order. The index is each row's position in the whole store."""
        return self._table(ROWS)

    @property
    def token_stats(self) -> pd.DataFrame:
        """Each row's `token_count`, `last_token_id` and `last_token`."""
        if not self.tables.has(TOKEN_STATS):
            raise AqstoreError(f"{self.path} was made from arrays, so it knows no tokens.")
        return self._table(TOKEN_STATS)

    def _table(self, name: str) -> pd.DataFrame:
        if name not in self._tables:
            self._tables[name] = self.tables.joined(name).to_pandas()
        return self._tables[name].iloc[self.positions]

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
        return self._at(self.positions[mask])

    @property
    def whole(self) -> "Store":
        """The store that this is a selection from."""
        return self._at(np.arange(self.manifest.rows or 0))

    def _at(self, positions: np.ndarray) -> "Store":
        selection = copy.copy(self)
        selection.positions = positions
        return selection

    def arrays(self, site: Names | None = None, pool: Names | None = None) -> list[Array]:
        """The stored arrays of these sites and pools; all of them by default."""
        found = list(self.manifest.arrays)
        for axis, wanted in (("site", names(site)), ("pool", names(pool))):
            stored = names([getattr(array, axis) for array in found])
            if absent := [name for name in wanted if name not in stored]:
                raise AqstoreError(
                    f"{self.path.name} has no {axis} '{absent[0]}'. It has {listing(stored)}."
                )
            found = [array for array in found if getattr(array, axis) in (wanted or stored)]
        return found

    def activations(
        self, layer: int, pool: str | None = None, site: str | None = None, head: int | None = None
    ) -> "da.Array":
        """One layer as a lazy float32 array (row, feature), or one head's features of it."""
        import dask.array as da  # slow to import, and `aqstore info` needs none of it

        array, *others = self.arrays(site, pool)
        if others:
            choices = listing(f"site={a.site!r} pool={a.pool!r}" for a in (array, *others))
            raise AqstoreError(f"Say which activations: the store has {choices}.")
        layer, *more = choose_layers(layer, array.layers)
        if more:
            raise AqstoreError("`activations` gives one layer at a time. Name one.")
        tiles = self.tiles(array, layer, max(1, TILE_BYTES // (4 * array.width)))
        # Dask caches by name, so the name holds the content and not only the place.
        content = repr([(s.path, s.seal.digest) for tile in tiles for s, _ in tile.pieces])
        name = "activations-" + digest(content.encode() + self.positions.tobytes())
        graph: dict[Any, Any] = {(name, n, 0): (Tile.read, tile) for n, tile in enumerate(tiles)}
        chunks = (tuple(map(len, tiles)), (array.width,))
        values = da.Array(graph, name, chunks, meta=np.empty((0, 0), np.float32))
        return values if head is None else values[:, head_features(array, head)]

    def tiles(self, array: Array, layer: int, tile_rows: int) -> list[Tile]:
        """A layer's rows in order, cut into tiles that know how to read themselves."""
        tiles = []
        for start in range(0, max(1, len(self)), tile_rows):
            positions = self.positions[start : start + tile_rows]
            segments, rows = np.divmod(positions, self.manifest.segment_rows)
            pieces = tuple(
                (self._shard(array, layer, number), rows[segments == number])
                for number in np.unique(segments).tolist()
            )
            tiles.append(Tile(array.width, pieces))
        return tiles

    def _shard(self, array: Array, layer: int, segment: int) -> Shard:
        name, record = array.shard(layer, segment), self.manifest.segments[segment]
        return Shard.of(self.path, self.manifest, array, name, record)


def open_store(store: str | PathLike[str]) -> Store:
    """Open the finished store at a path."""
    if isinstance(store, Store):
        return store
    path = Path(store).expanduser()
    manifest = Manifest.load(path)
    if not manifest.finished:
        raise AqstoreError(f"{path} is unfinished. Run the same `aqstore extract` again to resume.")
    return Store(path, manifest)


def newest_store() -> Path:
    """The store under ./stores that was extracted last."""
    folders = [manifest.parent for manifest in STORES.glob(f"*/{MANIFEST}")]
    if not folders:
        raise AqstoreError(
            f"There is no store under ./{STORES}. Name one, or run `aqstore extract` first."
        )
    return max(folders, key=lambda folder: folder.stat().st_mtime_ns)
