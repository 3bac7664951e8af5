"""What every place can do: give its manifest, and give bytes that match their digests."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, ClassVar, NamedTuple

from aqstore.errors import AqstoreError, DamagedStoreError
from aqstore.store.files import MANIFEST, Seal, damaged, digest
from aqstore.store.limits import MANIFEST_BYTES, absurd


class Span(NamedTuple):
    """Some bytes of a file, and the digest that they must have."""

    start: int
    size: int
    digest: str


Read = Callable[[Sequence[Span]], Iterator[bytes]]


class Place(ABC):
    """Small enough to send to another machine, where it opens its own connections."""

    threads: ClassVar[int] = 1  # how many reads are worth having under way at once

    @property
    @abstractmethod
    def path(self) -> Path | str:
        """A path, or a URL without credentials."""

    @abstractmethod
    def manifest(self) -> bytes:
        """The manifest's text, or an error that says why there is none."""

    @abstractmethod
    def open(self, name: str, seal: Seal, whole: bool = False) -> AbstractContextManager[Read]:
        """Open a file for checked reads. `whole` says that all of it is wanted, once and afresh."""

    def __str__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        return Path(self.path).name

    @property
    def public_name(self) -> str:
        """What another store may record of this one: a path could name its owner."""
        return self.name if isinstance(self.path, Path) else self.path

    def label(self, name: str) -> str:
        """A file's name for a message."""
        return f"{self}/{name}"

    def read(self, name: str, seal: Seal, whole: bool = False) -> bytes:
        """A file that is no shard."""
        with self.open(name, seal, whole) as read:
            return next(read([Span(0, seal.size, seal.digest)]))

    def not_a_store(self, cause: str) -> AqstoreError:
        return AqstoreError(f"{self} is not a store: {cause}.")

    def require_manifest_size(self, size: int) -> None:
        if size > MANIFEST_BYTES:
            raise absurd(self.label(MANIFEST), f"has over {MANIFEST_BYTES:,} bytes")


def read_spans(file: IO[bytes], label: str, spans: Sequence[Span], at: int = 0) -> Iterator[bytes]:
    """Checked reads from a file in which the stored one starts `at` so many bytes."""
    for span in spans:
        file.seek(at + span.start)
        content = file.read(span.size)
        if digest(content) != span.digest:
            raise damaged(label, "has been altered: its digest differs from the manifest's")
        yield content


def wrong_size(label: str, size: int, seal: Seal) -> DamagedStoreError:
    return damaged(label, f"has {size:,} bytes and should have {seal.size:,}")
