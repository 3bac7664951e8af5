"""Push to a server, which has no renames and no lock, so that it holds one whole store throughout.

New files go to their places and replacements wait beside them, where readers know to look. Then
the manifest makes them count, and the replacements are copied into place. A plan, sent first, lists
every file that either store has, so that whoever pushes next can resume or clear up.
"""

from contextlib import suppress

from pydantic import ValidationError

from aqstore.console import byte_size, log, progress
from aqstore.errors import AqstoreError, DamagedStoreError, listing
from aqstore.sharing.cargo import Cargo, batches, size
from aqstore.sharing.destination import Destination
from aqstore.store.files import MANIFEST, Frozen
from aqstore.store.journal import INCOMING
from aqstore.store.manifest import FileName, Manifest
from aqstore.store.places.remote import waiting_name
from aqstore.store.replacing import not_ours
from aqstore.store.verification import Sealed

PLAN = f"{INCOMING}/plan.json"


class Plan(Frozen, frozen=True):
    cargo: str
    files: list[FileName]
    mending: bool = False


def copy_to_server(cargo: Cargo, server: Destination, overwrite: bool) -> None:
    server.limits.require(server.place, {file.name: file.seal.size for file in cargo.files})
    server.prepare()
    there = server.listing()
    old, plan = _held_manifest(server, there), _plan(server, there)
    if MANIFEST in there:
        cargo = cargo.bound_for(server.place, old, overwrite)
    elif plan is None and there.keys() - server.furniture:
        raise not_ours(server.place)

    new, held = cargo.manifest, old.seals if old else {}
    resuming = plan is not None and plan.cargo == cargo.identity and old != new
    if not resuming:
        _settle(server, old, plan, there)
        there = server.listing() if plan else there
    names = {
        file.name: file.name
        if held.get(file.name, file.seal) == file.seal
        else waiting_name(file.seal)
        for file in cargo.files
    }
    # Only a store's sizes can be seen from here, so mending an altered file means sending them all.
    afresh = overwrite and old == new and (plan is None or plan.mending)
    known = {} if afresh else there if resuming else {n: there.get(n) for n in held}
    wanted = [file for file in cargo.files if known.get(names[file.name]) != file.seal.size]
    if wanted or old != new:
        if not resuming:
            # Or a push that resumes would take them for its own.
            server.delete([name for name in names if name in there and name not in held])
            plan = Plan(cargo=cargo.identity, files=sorted({*held, *names}), mending=afresh)
            server.put({PLAN: plan.model_dump_json().encode()})
        _send(cargo, wanted, names, server)
        there = _arrived(cargo, names, server, plan)
        server.put({**server.companions(old, new), MANIFEST: new.text().encode()})
        _settle(server, new, plan, there)
    else:
        log.info("%s has this store already.", server.place)


def _held_manifest(server: Destination, there: dict[str, int]) -> Manifest | None:
    with suppress(DamagedStoreError):
        if MANIFEST in there:
            return Manifest.parse(server.note(MANIFEST) or b"", server.place)
    return None


def _plan(server: Destination, there: dict[str, int]) -> Plan | None:
    """Of a push that has not ended."""
    with suppress(ValidationError):
        if PLAN in there:
            return Plan.model_validate_json(server.note(PLAN) or b"")
    return None


def _send(cargo: Cargo, files: list[Sealed], names: dict[str, str], server: Destination) -> None:
    files = list({names[file.name]: file for file in files}.values())  # equal ones wait as one
    log.info(f"Sending {byte_size(size(files))} in {len(files):,} files to {server.place}.")
    with progress("Pushing", size(files), "B") as bar:
        for batch in batches(files, server.batch_files, server.batch_bytes):
            with cargo.on_disk(batch) as paths:
                bound = (names[file.name] for file in batch)
                server.put(dict(zip(bound, paths, strict=True)), bar.update)


def _arrived(
    cargo: Cargo, names: dict[str, str], server: Destination, plan: Plan | None
) -> dict[str, int]:
    """The server's files, if they are all that the manifest is about to promise."""
    there = server.listing()
    if _plan(server, there) != plan:
        raise AqstoreError(
            f"Another push to {server.place} has begun. Wait for it, and push again."
        )
    if lost := [file.name for file in cargo.files if there.get(names[file.name]) != file.seal.size]:
        raise AqstoreError(
            f"{server.place} did not keep {listing(lost, 3)}, so the store was not put in place. "
            "See that no rule there, such as a .gitignore, drops files, and push again."
        )
    return there


def _settle(
    server: Destination, current: Manifest | None, plan: Plan | None, there: dict[str, int]
) -> None:
    """See a push through if its manifest is there, or else undo it. The plan goes last."""
    if plan is None:
        return
    seals = current.seals if current else {}
    waiting = {name: waiting_name(seal) for name, seal in seals.items()}
    server.copy({name: source for name, source in waiting.items() if source in there})
    spent = (name for name in there if name.startswith(f"{INCOMING}/") and name != PLAN)
    obsolete = (name for name in plan.files if name in there and name not in seals)
    server.delete([*spent, *(name for name in obsolete if name != MANIFEST)])
    server.delete([PLAN])
