"""Finds and reads the folders that interventions leave."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from aqstore.errors import AqstoreError
from aqstore.reporting.exhibits import Section
from aqstore.reporting.interventions import ablation, patching, steering
from aqstore.reporting.interventions.effects import Tables

FOLDER = "interventions"  # in a probe run's
KINDS = {"patch": patching.section, "ablate": ablation.section, "steer": steering.section}


@dataclass(frozen=True)
class Intervention:
    folder: Path
    kind: str
    settings: dict[str, Any]
    remarks: list[str]
    tables: Tables

    @classmethod
    def at(cls, folder: Path) -> "Intervention | None":
        for kind in (kind for kind in KINDS if (folder / f"{kind}.json").is_file()):
            try:
                saved = json.loads((folder / f"{kind}.json").read_bytes())
                names = {"effects", *saved["tables"]}
                tables = {name: pd.read_parquet(folder / f"{name}.parquet") for name in names}
                return cls(folder.resolve(), kind, saved["settings"], saved["remarks"], tables)
            except (OSError, ValueError, LookupError, TypeError) as error:
                raise AqstoreError(
                    f"{folder} is unfinished or damaged ({error}). Run `aqstore {kind}` again."
                ) from None
        return None

    def section(self, run: str | None) -> Section:
        """The folder's name tells like ones apart, so their figures' names never trade places."""
        own = KINDS[self.kind](self.tables, self.settings, self.remarks)
        whose = run or self.settings.get("model")
        return replace(own, title=f"{whose}: " * bool(whose) + f"{own.title} ({self.folder.name})")

    @property
    def results(self) -> str | None:
        """The name of the probe run that it used, if any, as far as its place tells."""
        if "probe_layer" not in self.settings:
            return None
        return self.folder.parents[1].name if self.folder.parent.name == FOLDER else "RESULTS"


def within(results: Path) -> list[Intervention]:
    found = filter(None, map(Intervention.at, sorted(results.glob(f"{FOLDER}/*"))))
    return sorted(found, key=lambda done: [*KINDS].index(done.kind))
