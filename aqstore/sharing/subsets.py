"""A whole, smaller store from some of another's rows, layers, pools and sites."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from aqstore.console import byte_size, log, progress
from aqstore.errors import AqstoreError
from aqstore.sharing.to_folder import held_manifest
from aqstore.store.categories import Forgetting
from aqstore.store.files import digest
from aqstore.store.manifest import FORMAT_VERSION, Array, Manifest
from aqstore.store.pieces import Origin, copy_segment
from aqstore.store.places import Folder
from aqstore.store.reader import Store
from aqstore.store.recipe import Recipe
from aqstore.store.replacing import replacing, require_no_other_work
from aqstore.store.schemas import joint_schema
from aqstore.store.selection import Layers, Names, Where, conditions, layers_by_array, satisfying
from aqstore.store.sources import source_of
from aqstore.store.tokens import TokenStore
from aqstore.store.verification import sound, store_files
from aqstore.store.writer import writing

TILE_ROWS = 2**16


@dataclass(frozen=True)
class Subset:
    store: Store  # with the rows that are kept
    arrays: tuple[Array, ...]  # with the layers that are kept
    where: tuple[str, ...]

    @classmethod
    def of(
        cls,
        store: Store,
        layers: Layers | None = None,
        pool: Names | None = None,
        site: Names | None = None,
        where: Where | None = None,
    ) -> "Subset":
        if isinstance(store, TokenStore):
            raise AqstoreError("Tokens are copied with their prompts. Select rows, not `tokens`.")
        kept = layers_by_array(layers, store.arrays(site, pool))
        narrowed = tuple(array.model_copy(update={"layers": own}) for array, own in kept.items())
        selected, wanted = len(store) != store.manifest.rows, conditions(where)
        if wanted:
            store = store.filter(satisfying(store.rows, wanted))
        # What was left out may be private, so it goes unnamed.
        said = [str(each) if each.equal else f"{each.column}!=…" for each in wanted]
        if selected or not all(each.equal for each in wanted):
            said.append(f"selection {digest(store.positions.tobytes())}")
        if not len(store):
            raise AqstoreError("No row meets all the conditions, so there is nothing to copy.")
        return cls(store, narrowed, tuple(said))

    @property
    def has_every_row(self) -> bool:
        return len(self.store) == self.store.manifest.rows

    @property
    def is_whole(self) -> bool:
        return self.has_every_row and self.arrays == self.store.manifest.arrays

    @cached_property
    def plan(self) -> Manifest:
        old = self.store.manifest
        fields = {
            "version": FORMAT_VERSION,
            "rows": len(self.store),
            "arrays": self.arrays,
            "recipe": old.recipe and self._recipe(old.recipe),
            "appended": (),
            "sources": (source_of(self.store, self.where),),
        }
        unwritten = {"finished": False, "segments": (), "files": {}, "results": {}}
        return old.model_copy(update=fields | unwritten)

    def _recipe(self, recipe: Recipe) -> Recipe:
        """What would extract just these arrays. No one data set gives other rows than its own."""
        pools = tuple(dict.fromkeys(array.pool for array in self.arrays))
        layers = {layer for array in self.arrays for layer in array.layers}
        fields: dict[str, object] = {
            "sites": tuple(dict.fromkeys(array.site for array in self.arrays)),
            "pools": tuple(pool for pool in recipe.pools if pool in pools),
            "layers": tuple(layer for layer in recipe.layers if layer in layers),
            "role": recipe.role if "word" in pools else None,
        }
        if not self.has_every_row or self.store.manifest.appended:
            rows = self.store.manifest.digest.encode() + self.store.positions.tobytes()
            fields |= {"prompts": f"selected:{digest(rows)}", "columns": {}}
        return recipe.model_copy(update=fields)

    def bytes_to_fetch(self) -> int:
        """About those of the chunks that hold the values, as a shard's chunks are near one size."""
        stored, total = {array.name: array for array in self.store.manifest.arrays}, 0.0
        for array in self.arrays:
            chunks = {
                (shard.name, chunk): shard.seal.size / shard.filled
                for tile in self.store.tiles(stored[array.name], array.layers[-1], TILE_ROWS)
                for shard, rows in tile.pieces
                for chunk in np.unique(rows // shard.chunk_rows).tolist()
            }
            total += sum(chunks.values()) * len(array.layers)
        return round(total)

    def write(self, folder: Path, overwrite: bool) -> None:
        """Make the store at `folder`, or resume, or mend it."""
        plan = self.plan
        origin = Origin(self.store.place, self.store.manifest, Forgetting(self.store))
        if again := self.matches(held := held_manifest(folder)):
            place = Folder(folder)
            if held and sound(place, store_files(place, held)):
                log.info("%s has this part of the store already, and it is whole.", folder)
                return
        job = [plan.digest, plan.targets, plan.group]
        if again and not overwrite:
            require_no_other_work(folder, job)
        whole = sum(seal.size for seal in origin.manifest.seals.values())
        with replacing(folder, overwrite or again, job=job) as staged:
            log.info(
                f"Fetching about {byte_size(self.bytes_to_fetch())} of the store's "
                f"{byte_size(whole)}, for {len(self.store):,} of its {len(origin):,} rows."
            )
            schema, tokens_per_row = joint_schema(origin.tables.each), self._tokens_per_row()
            with writing(staged, plan, tokens_per_row) as draft:
                done = sum(segment.rows for segment in draft.whole.values())
                with progress("Copying", len(self.store), "rows", done) as bar:
                    for number in draft.missing:
                        positions = self.store.positions[plan.span(number)]
                        stored = origin.manifest.segments[number]
                        prompts = stored.prompts if self.has_every_row else None
                        pieces = list(origin.pieces_at(positions))
                        copy_segment(pieces, schema, staged, plan, number, prompts)
                        bar.update(len(positions))

    def matches(self, held: Manifest | None) -> bool:
        """Whether a store is this subset, with nothing added since."""
        if held is None or not held.finished:
            return False
        fields = ("rows", "arrays", "sources", "labels", "appended")
        return all(getattr(held, name) == getattr(self.plan, name) for name in fields)

    def _tokens_per_row(self) -> float:
        return float(self.store.token_stats["token_count"].mean()) if self.plan.ragged else 0
