"""A probe run that was sent along with a store, read in place and checked."""

import os
import re
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from aqstore.errors import AqstoreError, listing
from aqstore.store.files import RESULTS, Seal
from aqstore.store.manifest import Manifest
from aqstore.store.places import Place, locate

ADDRESS = re.compile(rf"(?P<store>.+)[/\\]{RESULTS}[/\\](?P<name>[^/\\?]+)/?(?P<query>\?.*)?")


@dataclass(frozen=True)
class SentRun:
    place: Place
    name: str
    seals: dict[str, Seal]

    @classmethod
    def at(cls, address: str | PathLike[str]) -> "SentRun | None":
        """None unless the address is STORE/_results/NAME."""
        if not (found := ADDRESS.fullmatch(os.fspath(address))):
            return None
        place = locate(found["store"] + (found["query"] or ""))
        runs = Manifest.load(place).results
        if (name := found["name"]) not in runs:
            raise AqstoreError(
                f"{place} has no probe run '{name}'. It has {listing(runs) or 'none'}."
            )
        return cls(place, name, runs[name])

    @property
    def path(self) -> Path:
        """Which exists only if the store is a folder."""
        store = self.place.path if isinstance(self.place.path, Path) else Path(self.place.name)
        return store / RESULTS / self.name

    def read(self, name: str) -> bytes:
        if name not in self.seals:
            raise FileNotFoundError(name)
        return self.place.read(f"{RESULTS}/{self.name}/{name}", self.seals[name])
