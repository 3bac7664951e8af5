"""The files in a probe run's folder. docs/format.md says what each holds."""

import json
from pathlib import Path
from typing import Any

from aqstore.store.sent_runs import ADDRESS, SentRun

FORMAT, FORMAT_VERSION = "aqstore-results", 2
RUN, SCORES, CONTROLS = "run.json", "scores.json", "controls.json"
FOLDS = "folds/{target}.parquet"
PREDICTIONS = "predictions/{target}/{site}_{pool}/{layer}.parquet"
PROBE = "probes/{target}/{site}_{pool}/{layer}.safetensors"


def file_name(
    pattern: str,
    target: int,
    site: str = "",
    pool: str = "",
    layer: int = 0,
    head: int | None = None,
) -> str:
    place = layer if head is None else f"{layer}/{head}"
    return pattern.format(target=target, site=site, pool=pool, layer=place)


def read_run(folder: Path, sent: SentRun | None = None) -> dict[str, Any] | None:
    try:
        run = json.loads(sent.read(RUN) if sent else (folder / RUN).read_bytes())
    except (OSError, ValueError):
        return None
    return run if isinstance(run, dict) and run.get("format") == FORMAT else None


def names_results(address: str) -> bool:
    """Whether this is the address of a probe run, and not of a store."""
    return bool(ADDRESS.fullmatch(address) or read_run(Path(address).expanduser()))
