"""Stores behind plain HTTP."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit

import requests
from requests.adapters import HTTPAdapter

from aqstore.errors import AqstoreError
from aqstore.store.files import MANIFEST
from aqstore.store.places.failures import PassingError, failure
from aqstore.store.places.remote import BLOCK_BYTES, TIMEOUT, Remote, Reply

ACCESS = "Check the address, and put any password in it or in ~/.netrc."


@dataclass(frozen=True)
class Server(Remote):
    """The URL's password and query go with each request, and into no message or file."""

    url: SplitResult = field(repr=False)

    @classmethod
    def at(cls, address: str) -> "Server":
        try:
            requests.Request("GET", address).prepare()
            url = urlsplit(address)
        except ValueError:
            raise AqstoreError("The URL is malformed. Write it like https://host/store.") from None
        return cls(url._replace(path=url.path.removesuffix(MANIFEST).rstrip("/"), fragment=""))

    @property
    def path(self) -> str:
        return self.url._replace(netloc=self.url.netloc.rpartition("@")[2], query="").geturl()

    @property
    def name(self) -> str:
        return Path(unquote(self.path)).name

    def get(self, name: str, byte_range: str | None = None) -> AbstractContextManager[Reply]:
        url = self.url._replace(path=f"{self.url.path}/{name}").geturl()
        return request(url, {}, byte_range, self.label(name), ACCESS)


@contextmanager
def request(
    url: str, headers: dict[str, str], byte_range: str | None, label: str, access: str
) -> Iterator[Reply]:
    headers = headers | {"Accept-Encoding": "identity"}
    headers |= {"Range": byte_range} if byte_range else {}
    try:
        with _session(os.getpid()).get(url, headers=headers, stream=True, timeout=TIMEOUT) as reply:
            status, said = reply.status_code, reply.headers
            if status not in (200, 206):
                raise failure(label, status, access, said)
            length = "" if "Content-Encoding" in said else said.get("Content-Length", "")
            yield Reply.of(
                reply.iter_content(BLOCK_BYTES),
                said.get("Content-Range", "") if status == 206 else None,
                int(length) if length.isdecimal() else None,
            )
    # The errors' own words are left out, as they repeat the URL with its query.
    except requests.exceptions.SSLError:
        raise PassingError("no trusted TLS connection could be made") from None
    except requests.RequestException as error:
        raise PassingError(f"the connection failed ({type(error).__name__})") from None


@cache
def _session(process: int) -> requests.Session:
    """By process, as a forked one must not use its parent's connections."""
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(pool_maxsize=64))
    return session
