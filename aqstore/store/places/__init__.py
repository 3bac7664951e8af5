"""Where a store's files may lie: a folder, a zip file, an HTTP server, S3 or the Hub."""

from aqstore.store.places.addresses import is_url, local_path, locate, writable_folder
from aqstore.store.places.base import Place, Span
from aqstore.store.places.local import Archive, Folder

__all__ = [
    "Archive",
    "Folder",
    "Place",
    "Span",
    "is_url",
    "local_path",
    "locate",
    "writable_folder",
]
