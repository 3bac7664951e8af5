"""Memory that was freed, and that the allocators would keep."""

import ctypes
import sys
from contextlib import suppress

import pyarrow as pa

MANY_ROWS = 50_000  # with fewer, faulting the pages back in costs more than they are worth


def release_freed_memory(rows: int) -> None:
    """Work on a million rows' tables leaves hundreds of MB behind, which the solvers cannot use."""
    if rows >= MANY_ROWS:
        trim()


def trim() -> None:
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux":
        with suppress(AttributeError):  # only glibc has it
            ctypes.CDLL(None).malloc_trim(0)
