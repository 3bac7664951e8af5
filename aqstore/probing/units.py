"""Whether a probe's rows are prompts or tokens."""

from aqstore.errors import AqstoreError
from aqstore.store.alignment import holds_lists
from aqstore.store.manifest import TOKEN_POOL
from aqstore.store.reader import Store
from aqstore.store.selection import Names, column_name, names
from aqstore.store.tokens import OWN_COLUMNS, TokenStore


def choose_units(store: Store, pool: Names | None, targets: Names | None = None) -> Store:
    """The store's tokens where the pool or a target calls for them, or else its prompts."""
    pools = names(pool)
    if isinstance(store, TokenStore) or not store.manifest.ragged:
        return store
    if TOKEN_POOL in pools and len(pools) > 1:
        raise AqstoreError(
            f"The pool `{TOKEN_POOL}` has a row for each token, and the others one for each "
            f"prompt, so one run cannot probe both. Give --pool {TOKEN_POOL} in a run of its own."
        )
    per_token = [name for name in names(targets) if _is_per_token(store, name)]
    if per_token and pools and TOKEN_POOL not in pools:
        raise AqstoreError(
            f"'{per_token[0]}' has a value for each token, and the pool `{pools[0]}` has one "
            f"vector for each prompt. Give --pool {TOKEN_POOL}, or another --target."
        )
    if per_token or TOKEN_POOL in pools or not store.pooled.arrays():
        return store.tokens
    return store.pooled


def same_units(training: Store, test: Store) -> Store:
    """A test store with the kind of rows that the training store has."""
    if isinstance(training, TokenStore):
        return test.tokens
    if isinstance(test, TokenStore):
        raise AqstoreError(
            f"A probe of prompts cannot be tested on tokens. Give --pool {TOKEN_POOL}."
        )
    return test


def _is_per_token(store: Store, name: str) -> bool:
    rows = store.whole.rows
    if name in OWN_COLUMNS and name not in rows:
        return True
    return holds_lists(rows[column_name(rows, name)].tolist())
