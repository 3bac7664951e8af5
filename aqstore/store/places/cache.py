"""What was fetched from servers, kept on disk within a bound. The least recently used goes first.

Whoever reads an entry checks its digest, so processes share the folder with no lock.
"""

import os
import re
import shutil
import tempfile
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO

from platformdirs import user_cache_path

from aqstore.errors import AqstoreError

FOLDER, SIZE = "AQSTORE_CACHE", "AQSTORE_CACHE_SIZE"
ENTRY = re.compile(r"[0-9a-f]{32}(\.\w+)?")


class Cache:
    def __init__(self, folder: Path, limit: int) -> None:
        self.folder, self.limit = folder, limit
        self._room = 0  # what may be added before the folder is measured again
        self._lock = threading.Lock()

    def open(self, key: str) -> IO[bytes] | None:
        try:
            os.utime(self.folder / key)
            return (self.folder / key).open("rb")
        except OSError:
            return None

    def put(self, key: str, content: IO[bytes]) -> None:
        """Keep a copy if there is room. A cache that cannot be written only costs time."""
        size = content.seek(0, os.SEEK_END)
        with self._lock, suppress(OSError):
            if self._room < size <= self.limit:
                self._room = self._sweep(size)
            if size <= self._room:
                self._room -= size
                content.seek(0)
                descriptor, partial = tempfile.mkstemp(prefix=f"{key}.", dir=self.folder)
                with os.fdopen(descriptor, "wb") as file:
                    shutil.copyfileobj(content, file)
                Path(partial).replace(self.folder / key)

    def _sweep(self, size: int) -> int:
        """Free a tenth of the bound at a time, so that other processes' entries are soon seen."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)  # stores may be private
        entries = []
        for entry in os.scandir(self.folder):
            with suppress(FileNotFoundError):
                if ENTRY.fullmatch(entry.name):
                    entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.name))
        held = sum(size for _, size, _ in entries)
        limit = min(self.limit, (held + shutil.disk_usage(self.folder).free) // 2)
        wanted = max(size, limit // 10)
        for _, freed, name in sorted(entries):
            if held + wanted <= limit:
                break
            (self.folder / name).unlink(missing_ok=True)
            held -= freed
        return min(wanted, limit - held)


def user_cache() -> Cache:
    return _cache(os.environ.get(FOLDER), os.environ.get(SIZE) or "10GB", os.getpid())


@cache
def _cache(folder: str | None, size: str, process: int) -> Cache:
    from dask.utils import parse_bytes

    try:
        limit = parse_bytes(size)
    except ValueError:
        raise AqstoreError(f"{SIZE} takes a size, like 20GB, and not '{size}'.") from None
    root = Path(folder).expanduser() if folder else user_cache_path("aqstore")
    return Cache(root / "chunks", limit)
