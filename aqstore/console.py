"""Messages and progress bars, on stderr. The level of the `aqstore` logger governs both."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm.auto import tqdm

CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(printable_lines(self.format(record)), file=sys.stderr)


log = logging.getLogger("aqstore")
log.addHandler(_Handler())
log.propagate = False
if log.level == logging.NOTSET:
    log.setLevel(logging.INFO)


@contextmanager
def quiet(least: int = logging.ERROR) -> Iterator[None]:
    """For a job within a job."""
    level = log.level
    log.setLevel(max(least, level))
    try:
        yield
    finally:
        log.setLevel(level)


def progress(action: str, total: int | None, unit: str, done: int = 0) -> tqdm:
    """A bar with the rate and the time left. The unit `B` is bytes."""
    return tqdm(
        desc=action,
        total=total,
        initial=done,
        unit=unit if unit == "B" else f" {unit}",
        unit_scale=unit == "B",
        smoothing=0,
        mininterval=0.1 if sys.stderr.isatty() else 10,  # a job's log file keeps every update
        disable=not log.isEnabledFor(logging.INFO),
    )


def byte_size(count: float) -> str:
    """A size for people, such as `160MB`."""
    return tqdm.format_sizeof(count, "B")


def printable(text: str) -> str:
    """Names may come from a stranger's store, and must not steer the terminal."""
    return CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
