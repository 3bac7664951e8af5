"""What a server's answers mean, and trying again after those that may pass."""

import time
from collections.abc import Callable
from typing import TypeVar

from aqstore.errors import AqstoreError, DamagedStoreError

T = TypeVar("T")

PAUSES = (0.2, 1, 2, 4, 8)  # seconds before each further try
LONGEST_PAUSE = 300  # that a server may ask for


class PassingError(Exception):
    """A busy server or a dropped connection."""

    def __init__(self, cause: str, pause: float = 0) -> None:
        super().__init__(cause)
        self.pause = pause


class MissingError(DamagedStoreError):
    """The server has no such file."""


def failure(label: str, status: int, access: str, retry_after: str = "") -> Exception:
    """The error for an HTTP status. `access` says how to get permission."""
    if status in (404, 410):
        return MissingError(f"{label} is missing.")
    if status == 416:
        return DamagedStoreError(f"{label} is shorter than it should be.")
    if status in (408, 429) or status >= 500:
        asked = int(retry_after) if retry_after.isdecimal() else 0
        return PassingError(f"the server answered {status}", min(asked, LONGEST_PAUSE))
    if status in (401, 403):
        return AqstoreError(f"Access to {label} was refused ({status}). {access}")
    return AqstoreError(f"The server answered {status} for {label}. Check the address.")


def retrying(label: str, attempt: Callable[[], T]) -> T:
    pauses = iter(PAUSES)
    while True:
        try:
            return attempt()
        except PassingError as error:
            if (pause := next(pauses, None)) is None:
                raise AqstoreError(
                    f"Gave up on {label} after {len(PAUSES) + 1} tries: {error}. "
                    "Repeat the command later: what was transferred is kept."
                ) from None
            time.sleep(max(pause, error.pause))
