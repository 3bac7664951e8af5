"""`push` and `pull`: one way of copying, with a selection and a destination."""

import shutil
import tempfile
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from aqstore.console import log
from aqstore.errors import AqstoreError
from aqstore.sharing import to_zip
from aqstore.sharing.cargo import Cargo
from aqstore.sharing.destination import Destination
from aqstore.sharing.subsets import Subset
from aqstore.sharing.to_folder import copy_to_folder
from aqstore.sharing.to_server import copy_to_server
from aqstore.store.files import RESULTS
from aqstore.store.layout import explaining_full_disk
from aqstore.store.manifest import Manifest
from aqstore.store.opening import STORES
from aqstore.store.places import Archive, Folder, Place, locate
from aqstore.store.reader import Store, open_store
from aqstore.store.replacing import already_there
from aqstore.store.selection import Layers, Names, Where

if TYPE_CHECKING:
    from aqstore.sharing.runs import Run


def push(
    store: str | PathLike[str],
    destination: str | PathLike[str],
    *,
    results: "Run | Sequence[Run]" = (),
    public: bool = False,
    overwrite: bool = False,
) -> str:
    """Copy a store, or a selection from one, to a folder, a zip file, S3 or the Hub.

    The same call again resumes. It returns the copy's address.
    """
    runs = [results] if isinstance(results, str) or not isinstance(results, Sequence) else results
    place = locate(destination)
    server = _server(place, public)
    _copy(Subset.of(open_store(store)), server or place, overwrite, runs)
    return str(place)


def pull(
    source: str | PathLike[str],
    out: str | PathLike[str] | None = None,
    *,
    layers: Layers | None = None,
    pool: Names | None = None,
    site: Names | None = None,
    where: Where | None = None,
    overwrite: bool = False,
) -> Store:
    """Copy a store, or only a part of it, to a folder or a zip file on this machine.

    The same call again resumes, or mends the copy. `out` is by default under ./stores.
    """
    place = locate(out or STORES / locate(source).name.removesuffix(".zip").strip("."))
    if not isinstance(place, Folder | Archive):
        raise AqstoreError(f"`aqstore pull` copies to this machine. Push the store to {place}.")
    _copy(Subset.of(open_store(source), layers, pool, site, where), place, overwrite)
    return open_store(place.path)


def _server(place: Place, public: bool) -> Destination | None:
    scheme = str(place).partition("://")[0]
    if scheme == "hf":
        from aqstore.sharing.hub import Hub

        return Hub(place, public)  # type: ignore[arg-type]
    if public:
        raise AqstoreError(
            "--public is for the Hub. Elsewhere, who may read is the owner's to set."
        )
    if scheme == "s3":
        from aqstore.sharing.s3 import S3

        return S3(place)  # type: ignore[arg-type]
    if not isinstance(place, Folder | Archive):
        raise AqstoreError(
            f"{place} can only be read. Push to the folder that its server shows, s3:// or hf://."
        )
    return None


def _copy(
    subset: Subset, to: Place | Destination, overwrite: bool, runs: Sequence["Run"] = ()
) -> None:
    place = to.place if isinstance(to, Destination) else to
    if runs and not subset.is_whole:
        raise AqstoreError("Results go with the whole store, whose rows they number. Push that.")
    with explaining_full_disk(place), tempfile.TemporaryDirectory(prefix="aqstore-") as scratch:
        cargo = Cargo(subset.store.manifest, subset.store.place)
        if runs:
            from aqstore.sharing.runs import with_runs

            cargo = with_runs(cargo, runs, Path(scratch))
        if subset.is_whole:
            _deliver(cargo, to, overwrite)
        else:
            _deliver_part(subset, to, overwrite, Path(scratch))
    log.info("Store: %s", place)
    for run in cargo.manifest.results if subset.is_whole else ():
        log.info("Results: %s", place.label(f"{RESULTS}/{run}"))


def _deliver(cargo: Cargo, to: Place | Destination, overwrite: bool) -> None:
    match to:
        case Folder():
            copy_to_folder(cargo, to.folder, overwrite)
        case Archive():
            to_zip.copy_to_zip(cargo, to, overwrite)
        case Destination():
            copy_to_server(cargo, to, overwrite)


def _deliver_part(subset: Subset, to: Place | Destination, overwrite: bool, scratch: Path) -> None:
    """A part is made in a folder. It comes out the same each time, so its push can resume."""
    if isinstance(to, Folder):
        subset.write(to.folder, overwrite)
        return
    part = scratch / "part"
    if isinstance(to, Archive):
        if to.file.exists() and not subset.matches(to_zip.held_manifest(to)) and not overwrite:
            raise already_there(to)
        part = to_zip.scratch_beside(to, ".part")
    subset.write(part, overwrite=True)
    _deliver(Cargo(Manifest.load(part), Folder(part)), to, overwrite)
    shutil.rmtree(part)
