"""A file's bytes and text, decompressed and decoded as they are read."""

import codecs
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import inf
from pathlib import PurePath

import fsspec
from bs4 import UnicodeDammit

from aqstore.console import log
from aqstore.errors import AqstoreError
from aqstore.prompts import limits

BLOCK_BYTES = 2**16
COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2", ".xz": "xz"}


@dataclass
class File:
    name: str  # as errors give it; its suffixes say how to read it
    location: str  # a path or a URL
    consumed: int = 0  # the stored bytes behind the text given so far
    noted: set[str] = field(default_factory=set)

    @property
    def plain(self) -> PurePath:
        """The name, less any suffix of compression."""
        path = PurePath(self.name)
        return path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path

    @property
    def suffix(self) -> str:
        return self.plain.suffix.lower()

    def note(self, remark: str, say: Callable[[str], None]) -> None:
        """Say it once, however often the file is read."""
        if remark not in self.noted:
            self.noted.add(remark)
            say(f"{self.name} {remark}")

    def open(self) -> fsspec.core.OpenFile:
        compression = COMPRESSIONS.get(PurePath(self.name).suffix.lower())
        return fsspec.core.OpenFile(*fsspec.url_to_fs(self.location), compression=compression)

    def lines(self) -> Iterator[str]:
        """With their line ends. `splitlines` would also cut at U+2028."""
        for block in self.blocks(longest=limits.CHARACTERS):
            yield from io.StringIO(block, newline="")

    def blocks(self, longest: float = inf) -> Iterator[str]:
        """The text, some whole lines at a time."""
        held: list[str] = []
        line = 1
        for number, text in enumerate(self._decoded()):
            if "\0" in text:
                raise UnicodeError
            text = text if number else text.removeprefix("\ufeff")
            end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1  # a last \r may await its \n
            if end:
                yield "".join([*held, text[:end]])
                held, line = [], line + text.count("\n")
            held.append(text[end:])
            if not end and longest < inf and sum(map(len, held)) > longest:
                raise AqstoreError(f"{self.name}, line {line}: the line is {limits.TOO_LONG}")
        yield "".join(held)

    def _decoded(self) -> Iterator[str]:
        opener, decoder = self.open(), None
        with opener as content:
            while data := content.read(BLOCK_BYTES):
                if decoder is None and not data.isascii():  # ASCII fits every encoding
                    # The sample must end on a whole character, in any encoding.
                    while data[-1] > 127 and (more := content.read(4)):
                        data += more
                    decoder = codecs.getincrementaldecoder(self._encoding_of(data))()
                self.consumed = opener.fobjects[0].tell()
                yield decoder.decode(data) if decoder else data.decode()
        yield decoder.decode(b"", final=True) if decoder else ""

    def _encoding_of(self, sample: bytes) -> str:
        # Encodings are tried in order, after any byte-order mark. Statistics can misjudge UTF-8.
        encoding = UnicodeDammit(sample, user_encodings=["utf-8", "windows-1252"]).original_encoding
        if encoding and not encoding.startswith("utf"):
            self.note(f"is not UTF-8; read it as {encoding}.", log.warning)
        return encoding or "utf-8"
