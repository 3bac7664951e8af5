"""Reading from a server: only the bytes that are wanted, checked, and through the cache."""

import io
import os
import re
import threading
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple
from weakref import WeakValueDictionary

from aqstore.errors import AqstoreError, DamagedStoreError
from aqstore.store.files import MANIFEST, Seal, damaged, digest_of
from aqstore.store.journal import INCOMING
from aqstore.store.places.base import Place, Read, Span, read_spans, wrong_size
from aqstore.store.places.cache import user_cache
from aqstore.store.places.failures import MissingError, PassingError, retrying

BLOCK_BYTES = 2**20
RUN_BYTES = 16 * 2**20  # the most that one request for a range asks for
TIMEOUT = 30  # seconds of silence from a server


class Reply(NamedTuple):
    blocks: Iterable[bytes]
    start: int | None  # None where the server sends the whole file, whatever was asked
    file_size: int | None

    @classmethod
    def of(cls, blocks: Iterable[bytes], content_range: str | None, length: int | None) -> "Reply":
        if content_range is None:
            return cls(blocks, None, length)
        if not (found := re.fullmatch(r"bytes (\d+)-\d+/(?:(\d+)|\*)", content_range)):
            raise PassingError("the server did not say which bytes it sent")
        return cls(blocks, int(found[1]), int(found[2]) if found[2] else None)


class Remote(Place):
    threads = 8

    @abstractmethod
    def get(self, name: str, byte_range: str | None = None) -> AbstractContextManager[Reply]:
        """One request. Its failures, while it is read too, become those of `failures`."""

    def manifest(self) -> bytes:
        if (content := self.note(MANIFEST)) is None:
            raise self.not_a_store(f"it has no {MANIFEST}. Check the address, or finish its push")
        return content

    def note(self, name: str) -> bytes | None:
        """A small file that has no seal, if it is there."""

        def attempt() -> bytes:
            with self.get(name) as reply:
                self.require_manifest_size(reply.file_size or 0)
                content = io.BytesIO()
                for block in reply.blocks:
                    self.require_manifest_size(content.tell() + len(block))
                    content.write(block)
                return content.getvalue()

        try:
            return retrying(self.label(name), attempt)
        except MissingError:
            return None

    @contextmanager
    def open(self, name: str, seal: Seal, whole: bool = False) -> Iterator[Read]:
        with ExitStack() as closing:
            yield _RemoteFile(self, name, seal, whole, closing).read


def waiting_name(seal: Seal) -> str:
    """Where a push keeps a file's replacement, until its manifest has made it count."""
    return f"{INCOMING}/{seal.digest}"


# So that threads which want the same bytes at once fetch them once.
_TURNS: "WeakValueDictionary[tuple[int, str], threading.Lock]" = WeakValueDictionary()


class _RemoteFile:
    def __init__(self, place: Remote, name: str, seal: Seal, whole: bool, closing: ExitStack):
        self.place, self.name, self.seal, self.closing = place, name, seal, closing
        self.label = place.label(name)
        self.cache = None if whole else user_cache()
        self.copy: IO[bytes] | None = None  # the whole file, if a server sent it

    def read(self, spans: Sequence[Span]) -> Iterator[bytes]:
        for run in _runs(spans):
            with _TURNS.setdefault((os.getpid(), self.label), threading.Lock()):
                found = {span: self._held(span) for span in run}
                for gap in _runs([span for span in run if found[span] is None]):
                    found.update(zip(gap, self._from_copy(gap) or self._fetch(gap), strict=True))
            yield from (found[span] or b"" for span in run)

    def _key(self, digest: str, kind: str = "span") -> str:
        # With the place, so that no store can plant bytes for another: digests can be forged.
        return digest_of([str(self.place), kind, digest])

    def _held(self, span: Span) -> bytes | None:
        if self.cache and (file := self.cache.open(self._key(span.digest))):
            with file, suppress(DamagedStoreError):
                return next(read_spans(file, self.label, [span], -span.start))
        return None

    def _from_copy(self, gap: list[Span]) -> list[bytes] | None:
        if self.cache and not self.copy:
            file = self.cache.open(self._key(self.seal.digest, "file"))
            self.copy = file and self.closing.enter_context(file)
        with suppress(DamagedStoreError):
            return list(read_spans(self.copy, self.label, gap)) if self.copy else None
        return None

    def _fetch(self, gap: list[Span]) -> list[bytes]:
        try:
            return retrying(self.label, partial(self._request, self.name, gap))
        except DamagedStoreError:
            # A push may be about to put this file in its place, or may just have done so.
            for name in (waiting_name(self.seal), self.name):
                with suppress(AqstoreError):
                    return retrying(self.label, partial(self._request, name, gap))
            raise

    def _request(self, name: str, gap: list[Span]) -> list[bytes]:
        start, stop = gap[0].start, gap[-1].start + gap[-1].size
        with self.place.get(name, f"bytes={start}-{stop - 1}" if self.cache else None) as reply:
            if reply.file_size is not None and reply.file_size != self.seal.size:
                raise wrong_size(self.label, reply.file_size, self.seal)
            if reply.start is None:
                self.copy = self.closing.enter_context(SpooledTemporaryFile(RUN_BYTES))  # noqa: SIM115
                self._receive(reply, self.copy, self.seal.size)
                contents = list(read_spans(self.copy, self.label, gap))
                if self.cache:
                    self.cache.put(self._key(self.seal.digest, "file"), self.copy)
                return contents
            if reply.start != start:
                raise PassingError("the server sent other bytes than were asked for")
            self._receive(reply, received := io.BytesIO(), stop - start)
        contents = list(read_spans(received, self.label, gap, -start))
        for span, content in zip(gap, contents, strict=True):
            if self.cache:
                self.cache.put(self._key(span.digest), io.BytesIO(content))
        return contents

    def _receive(self, reply: Reply, file: IO[bytes], size: int) -> None:
        for block in reply.blocks:
            if file.tell() + len(block) > size:
                raise damaged(self.label, "is longer than it should be")
            file.write(block)
        if file.tell() < size:
            raise PassingError("the server stopped before the end")


def _runs(spans: Iterable[Span]) -> Iterator[list[Span]]:
    """Spans that lie end to end, and so take one request."""
    run: list[Span] = []
    for span in spans:
        apart = run and span.start != run[-1].start + run[-1].size
        if apart or (run and span.start + span.size - run[0].start > RUN_BYTES):
            yield run
            run = []
        run.append(span)
    if run:
        yield run
