"""Which rows and activations of a store are handed over."""

from os import PathLike

from aqstore.errors import AqstoreError
from aqstore.store.manifest import TOKEN_POOL, Array
from aqstore.store.reader import Store, open_store
from aqstore.store.selection import (
    Layers,
    Names,
    Where,
    conditions,
    layers_by_array,
    names,
    satisfying,
)

Chosen = dict[Array, tuple[int, ...]]  # each array's layers


def choose(
    store: str | PathLike[str],
    layers: Layers | None,
    pool: Names | None,
    site: Names | None,
    where: Where | None,
) -> tuple[Store, Chosen]:
    """The rows are tokens if that pool is asked for or is the only one, and otherwise prompts."""
    rows = open_store(store)
    ragged = {array.ragged for array in rows.arrays(site, pool)}
    if len(ragged) > 1 and names(pool):
        raise AqstoreError(
            f"The pool `{TOKEN_POOL}` has a row for each token, and the others one for each "
            f"prompt. Give --pool {TOKEN_POOL} by itself."
        )
    rows = rows.tokens if all(ragged) else rows.pooled
    if wanted := conditions(where):
        rows = rows.filter(satisfying(rows.rows, wanted))
    if not len(rows):
        raise AqstoreError("The selection has no rows. Loosen it, or --where.")
    return rows, layers_by_array(layers, rows.arrays(site, pool))
