"""What `patch`, `ablate` and `steer` give, and where they keep it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from aqstore.analysis import saving
from aqstore.analysis.findings import plain
from aqstore.console import log
from aqstore.interventions.stored_probe import StoredProbe
from aqstore.models.checkpoint import public_name
from aqstore.probing.results import RESULTS
from aqstore.store.files import digest_of

INTERVENTIONS = "interventions"  # in a probe run's folder
NO_SETTINGS = ("results", "model", "tokenizer", "trust_remote_code", "device", "memory", "out")
WHOLE_NUMBERS = ("layer", "head", "neuron", "count")


@dataclass(frozen=True)
class Effects:
    """docs/interventions.md lists the `tables`."""

    path: Path
    tables: dict[str, pd.DataFrame]
    remarks: list[str]

    def __repr__(self) -> str:
        return f"<Effects {self.path.name}: tables {', '.join(self.tables)}>"

    @property
    def frame(self) -> pd.DataFrame:
        """The table `effects`."""
        return self.tables["effects"]

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        """The same, as --json prints it."""
        lines = self.frame.to_dict("records")
        return [{str(name): plain(cell) for name, cell in line.items()} for line in lines]


class Output:
    """Made before any work, so that a folder which cannot be used costs no time."""

    def __init__(self, kind: str, arguments: Mapping[str, Any], probe: StoredProbe | None) -> None:
        self.kind, self.parent, self.run = kind, RESULTS, None
        self.folder = saving.out_folder(arguments["out"], kind) if arguments["out"] else None
        self.settings = {name: own for name, own in arguments.items() if name not in NO_SETTINGS}
        if probe:
            self.settings |= probe.settings
            self.run = probe.results.run["settings"]
            if not probe.results.sent and os.access(probe.results.path, os.W_OK):
                self.parent = probe.results.path / INTERVENTIONS

    def save(
        self, tables: dict[str, pd.DataFrame], remarks: list[str], inputs: object, **settled: Any
    ) -> Effects:
        """`settled` are what defaults came to. The folder is named by the settings and the other
        `inputs`, so a run replaces only its own repeat."""
        settings = (self.settings | settled).items()
        given = {name: _as_text(own) for name, own in settings if not (own is None or own is False)}
        name = f"{self.kind}-{digest_of([given, inputs, self.run])[:8]}"
        folder = self.folder or self.parent / name
        tables = {
            name: table.astype({own: "Int64" for own in WHOLE_NUMBERS if own in table})
            for name, table in tables.items()
        }
        saving.save(folder, self.kind, tables, settings=given, remarks=remarks)
        log.info("Effects: %s", folder)
        return Effects(folder.absolute(), tables, remarks)


def _as_text(given: Any) -> Any:
    """As JSON holds it. Results are shared, so a path is cut to its last name."""
    if isinstance(given, PathLike) or (isinstance(given, str) and os.path.isabs(given)):  # noqa: PTH117
        return public_name(os.fspath(given))
    if isinstance(given, Mapping):
        return {str(name): _as_text(own) for name, own in given.items()}
    if isinstance(given, list | tuple | range | np.ndarray | pd.Series):
        return [_as_text(own) for own in given]
    return (
        own if isinstance(own := plain(given), str | int | float | None) else type(given).__name__
    )
