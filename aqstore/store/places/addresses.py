"""From what a user types to a place."""

import os
import re
from os import PathLike
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from aqstore.errors import AqstoreError
from aqstore.store.places.base import Place
from aqstore.store.places.local import Archive, Folder

URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
MISTYPED = re.compile(r"(s3|hf|https?):|[\w.-]+@[\w.-]+:")  # as `Path` leaves a URL, or as for scp
HUB_PAGE = re.compile(r"https://huggingface\.co/(datasets/[\w.-]+/[\w.-]+)/?")


def is_url(given: object) -> bool:
    return isinstance(given, str) and bool(URL.match(given))


def locate(given: str | PathLike[str] | Place) -> Place:
    """The place of a path, a URL or an open store. Nothing is read yet."""
    if isinstance(place := getattr(given, "place", given), Place):
        return place
    address = os.fspath(place)
    if address.startswith("file://"):
        address = url2pathname(urlsplit(address).path)
    if is_url(address):
        return _remote(address)
    path = Path(address).expanduser().absolute()
    if MISTYPED.match(address) and not path.exists():
        raise AqstoreError(
            f"{address} is neither a path nor a URL that aqstore reads. Write a URL as text, "
            "like s3://bucket/store.zarr, or put ./ before a path."
        )
    return Archive(path) if path.suffix.lower() == ".zip" and not path.is_dir() else Folder(path)


def _remote(address: str) -> Place:
    """Each client is imported when it is needed, as they are slow to import."""
    if page := HUB_PAGE.fullmatch(address):
        address = f"hf://{page[1]}"
    scheme, _, rest = address.partition("://")
    if rest.partition("?")[0].lower().endswith(".zip"):
        raise AqstoreError("A zip file is read and written on this machine only. Give its path.")
    match scheme.lower():
        case "http" | "https":
            from aqstore.store.places.http import Server

            return Server.at(address)
        case "s3":
            from aqstore.store.places.s3 import Bucket

            return Bucket.at(rest)
        case "hf":
            from aqstore.store.places.hub import Repository

            return Repository.at(rest)
    raise AqstoreError(f"aqstore cannot reach {scheme}://. Give a path, https://, s3:// or hf://.")


def writable_folder(given: str | PathLike[str]) -> Path:
    """The folder of a store that is to be made or changed."""
    if not isinstance(place := locate(given), Folder):
        raise AqstoreError(
            f"{place} is not a folder on this machine, and only there can a store be made or "
            "changed. Use a folder, with `aqstore pull` before and `aqstore push` after."
        )
    return place.folder if is_url(given) else Path(given).expanduser()


def local_path(given: str | PathLike[str]) -> Path:
    """For output that is no store. A `Path` would take s3://bucket for a folder named `s3:`."""
    if is_url(given):
        raise AqstoreError("--out takes a path on this machine, and not a URL.")
    return Path(given).expanduser()
