"""What a push needs of a server."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from aqstore.console import byte_size
from aqstore.errors import AqstoreError
from aqstore.store.manifest import Manifest
from aqstore.store.places.remote import Remote

Content = Path | bytes
Sent = Callable[[int], object]  # is told of bytes as they arrive


@dataclass(frozen=True)
class Limits:
    file_bytes: int
    files: float = float("inf")
    folder_entries: float = float("inf")

    def require(self, place: Remote, sizes: Mapping[str, int]) -> None:
        paths = [tuple(name.split("/")) for name in sizes]
        entries = {path[: depth + 1] for path in paths for depth in range(len(path))}
        widest = max(Counter(entry[:-1] for entry in entries).values())
        if len(sizes) > self.files:
            fault = f"{self.files:,} files, and this store has {len(sizes):,}"
        elif widest > self.folder_entries:
            fault = f"{self.folder_entries:,} entries in a folder, and this store has {widest:,}"
        elif (largest := max(sizes.values())) > self.file_bytes:
            fault = f"{byte_size(self.file_bytes)} in a file, and one has {byte_size(largest)}"
        else:
            return
        raise AqstoreError(
            f"{place} takes at most {fault}. Nothing was sent. Push it elsewhere, or first make a "
            "smaller store with `aqstore pull --layers`, --pool or --where."
        )


class Destination(ABC):
    """A file appears whole or not at all. Names are those in the store."""

    place: Remote
    limits: Limits
    batch_files: int
    batch_bytes: int
    furniture: frozenset[str] = frozenset()  # files that do not make a place someone else's

    @abstractmethod
    def prepare(self) -> None:
        """Make the place if need be, or refuse it, before anything is sent."""

    @abstractmethod
    def listing(self) -> dict[str, int]:
        """Each file's size, as it is now."""

    @abstractmethod
    def note(self, name: str) -> bytes | None:
        """A small file as it is now, if it is there."""

    @abstractmethod
    def put(self, files: Mapping[str, Content], sent: Sent = int) -> None: ...

    @abstractmethod
    def copy(self, sources: Mapping[str, str]) -> None:
        """Give each name the content of its source, without downloading it."""

    @abstractmethod
    def delete(self, names: Sequence[str]) -> None: ...

    def companions(self, old: Manifest | None, new: Manifest) -> dict[str, Content]:
        """Files that go with the manifest and are no part of the store."""
        return {}
