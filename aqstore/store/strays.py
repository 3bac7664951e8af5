"""What earlier writers left in a store. Files that people put there are never taken for that."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from aqstore.store.files import TABLES
from aqstore.store.manifest import RAGGED, Manifest

WRITTEN = re.compile(
    r".*/(c(/\d+)+|\d+\.(parquet|json|safetensors)|(zarr|manifest|run|scores|controls)\.json|\.lock)"
    r"(\.partial)?"
)


def store_folders(manifest: Manifest) -> set[str]:
    """Those in which Zarr, or aqstore, would take a stray file for part of the store."""
    arrays = (array.name for array in manifest.arrays)
    return {RAGGED, *TABLES, *arrays, *(name.partition("/")[0] for name in manifest.files)}


def files_under(root: Path, folders: Iterable[str] = ("",)) -> list[str]:
    return [
        f"{inside}/{name}".removeprefix("./")
        for top in folders
        for parent, _, names in os.walk(root / top)
        if names and (inside := Path(parent).relative_to(root).as_posix())
        for name in names
    ]


def strays(root: Path, folders: Iterable[str], manifest: Manifest) -> list[str]:
    """Files that are named as aqstore names them, and that the manifest does not list."""
    sealed = manifest.seals
    return [n for n in files_under(root, folders) if n not in sealed and WRITTEN.fullmatch(n)]
