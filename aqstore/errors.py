"""The errors that aqstore raises on purpose. The CLI prints them without a traceback."""

from collections.abc import Iterable


class AqstoreError(Exception):
    """Something the user can put right. The message names the cause and the remedy."""


class DamagedStoreError(AqstoreError):
    """A store's file is not what its manifest says."""


def listing(items: Iterable[object], limit: int = 12) -> str:
    """Items for a message, cut short where there are many."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest
