"""What a server's answers mean, and trying again after those that may pass."""

import re
from collections.abc import Callable, Mapping

from aqstore.console import log
from aqstore.errors import AqstoreError, DamagedStoreError
from aqstore.parallel import sleep

PAUSES = (0.2, 1, 2, 4, 8)  # seconds before each further try
LONGEST_PAUSE = 600  # that a server may ask for


class PassingError(Exception):
    """A busy server or a dropped connection."""

    def __init__(self, cause: str, pause: float = 0) -> None:
        super().__init__(cause)
        self.pause = pause


class MissingError(DamagedStoreError):
    """The server has no such file."""


class RefusedError(AqstoreError):
    """No access. S3 also says so of a missing file, to one who may not list the bucket."""


def failure(
    label: str, status: int, access: str, headers: Mapping[str, str] | None = None
) -> Exception:
    """The error for an HTTP status. `access` says how to get permission."""
    if status in (404, 410):
        return MissingError(f"{label} is missing.")
    if status == 416:
        return DamagedStoreError(f"{label} is shorter than it should be.")
    if status in (408, 429) or status >= 500:
        return PassingError(f"the server answered {status}", _asked_pause(status, headers or {}))
    if status in (401, 403):
        return RefusedError(f"Access to {label} was refused ({status}). {access}")
    return AqstoreError(f"The server answered {status} for {label}. Check the address.")


def _asked_pause(status: int, headers: Mapping[str, str]) -> int:
    """The Hub says when its window ends in `RateLimit`, which comes with every answer."""
    asked = re.fullmatch(r"(\d+)", headers.get("Retry-After", ""))
    if not asked and status == 429:
        asked = re.search(r";\s*t=(\d+)", headers.get("RateLimit", ""))
    return min(int(asked[1]) + 1, LONGEST_PAUSE) if asked else 0


def retrying[T](label: str, attempt: Callable[[], T]) -> T:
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
            if error.pause > max(PAUSES):
                log.info(f"Waiting {error.pause:g} s for {label}, as the server asks.")
            sleep(max(pause, error.pause))
