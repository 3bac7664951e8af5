"""Run a model once, keep its activations, and probe them as often as you like."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from aqstore.errors import AqstoreError, DamagedStoreError

if TYPE_CHECKING:
    from aqstore.exchange.exporting import export
    from aqstore.exchange.importing import from_files
    from aqstore.exchange.loader import ActivationDataset
    from aqstore.extraction.estimate import dry_run
    from aqstore.extraction.job import extract
    from aqstore.interventions.ablation.job import ablate
    from aqstore.interventions.patching.job import patch
    from aqstore.interventions.scoring import score
    from aqstore.interventions.steering.job import steer
    from aqstore.probing.job import probe
    from aqstore.probing.results import Results, open_results
    from aqstore.prompts.pairs import matched_pairs
    from aqstore.sharing.copying import pull, push
    from aqstore.store.importing import from_arrays
    from aqstore.store.reader import Store
    from aqstore.store.reader import open_store as open
    from aqstore.store.summary import info
    from aqstore.store.verification import verify
    from aqstore.throughput.job import bench
    from aqstore.workflows.analysing import analyze
    from aqstore.workflows.comparing import compare
    from aqstore.workflows.exploring import explore
    from aqstore.workflows.labelling import label
    from aqstore.workflows.merging import merge
    from aqstore.workflows.recomputing import recompute
    from aqstore.workflows.reporting import report
    from aqstore.workflows.running import run
    from aqstore.workflows.validating import validate

__version__ = "0.1.0"
__all__ = [
    "ActivationDataset",
    "AqstoreError",
    "DamagedStoreError",
    "Results",
    "Store",
    "ablate",
    "analyze",
    "bench",
    "compare",
    "dry_run",
    "explore",
    "export",
    "extract",
    "from_arrays",
    "from_files",
    "info",
    "label",
    "matched_pairs",
    "merge",
    "open",
    "open_results",
    "patch",
    "probe",
    "pull",
    "push",
    "recompute",
    "report",
    "run",
    "score",
    "steer",
    "validate",
    "verify",
]

# Imported on first use: reading a store must not wait for torch, nor `--help` for anything.
_HOMES = {
    "ActivationDataset": "exchange.loader:ActivationDataset",
    "Results": "probing.results:Results",
    "Store": "store.reader:Store",
    "ablate": "interventions.ablation.job:ablate",
    "analyze": "workflows.analysing:analyze",
    "bench": "throughput.job:bench",
    "compare": "workflows.comparing:compare",
    "dry_run": "extraction.estimate:dry_run",
    "explore": "workflows.exploring:explore",
    "export": "exchange.exporting:export",
    "extract": "extraction.job:extract",
    "from_arrays": "store.importing:from_arrays",
    "from_files": "exchange.importing:from_files",
    "info": "store.summary:info",
    "label": "workflows.labelling:label",
    "matched_pairs": "prompts.pairs:matched_pairs",
    "merge": "workflows.merging:merge",
    "open": "store.reader:open_store",
    "open_results": "probing.results:open_results",
    "patch": "interventions.patching.job:patch",
    "probe": "probing.job:probe",
    "pull": "sharing.copying:pull",
    "push": "sharing.copying:push",
    "recompute": "workflows.recomputing:recompute",
    "report": "workflows.reporting:report",
    "run": "workflows.running:run",
    "score": "interventions.scoring:score",
    "steer": "interventions.steering.job:steer",
    "validate": "workflows.validating:validate",
    "verify": "store.verification:verify",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'aqstore' has no attribute '{name}'")
    module, attribute = _HOMES[name].split(":")
    return getattr(import_module(f"aqstore.{module}"), attribute)


def __dir__() -> list[str]:
    return __all__
