"""`dry_run`: what an extraction would do and take, found without loading any weights."""

import shutil
from typing import Any

from aqstore.extraction.options import Options, taking
from aqstore.extraction.pipeline import waves
from aqstore.extraction.plan import Plan
from aqstore.extraction.ranks import Ranks
from aqstore.models import anatomy, sites
from aqstore.models.engine import Engine
from aqstore.models.planner import Batching, Planner
from aqstore.store import layout
from aqstore.store.manifest import Manifest


@taking(Options)
def dry_run(options: Options) -> dict[str, Any]:
    """Describe what `extract` would do with the same arguments. Nothing is written.

    A stream's figures are scaled up from its first rows, and are None if its length is unknown.
    """
    plan = Plan(options, Ranks())
    source, placement = plan.source, plan.placement
    widths = {site: sites.likely_width(plan.outline, tap) for (site, _), tap in plan.taps.items()}
    manifest, rows = plan.manifest(widths, None), source.expected_rows
    batching = _likely_batching(plan)
    cells = _computed_tokens(plan, manifest, batching)
    computed = rows and round(cells * rows / len(source.known))
    nearest = next(folder for folder in plan.folder.absolute().parents if folder.exists())
    return {
        "model": plan.checkpoint.name,
        "placement": str(placement),
        "blocks": plan.depth,
        "batching": batching,
        "compile": plan.compiles(rows),
        "dataset": source.name,
        "estimated": source.rows is None,
        "rows": rows,
        "tokens": rows and round(source.census.mean * rows),
        "tokens_to_compute": computed,
        "flops": computed and computed * token_flops(plan),
        "arrays": manifest.model_dump(mode="json")["arrays"],
        "weight_bytes": placement.weights,
        "memory_bytes": placement.peak,
        "disk_bytes": rows and layout.most_bytes(manifest, source.census.mean, rows),
        "free_disk_bytes": shutil.disk_usage(nearest).free,
        "store": str(plan.folder),
        "store_exists": plan.exists,
        "overwrite": options.overwrite,
    }


def _likely_batching(plan: Plan) -> Batching:
    """The self-check, which needs the weights, may yet choose a slower way."""
    if plan.options.batching == "alone":
        return "alone"
    return "trees" if anatomy.packing_limit(plan.outline.config) else "buckets"


def _computed_tokens(plan: Plan, manifest: Manifest, batching: Batching) -> int:
    """Of the known rows, with padding, and with each shared prefix as often as it is run."""
    planner, source = Planner(Engine(plan.outline, plan.placement), batching), plan.source
    runs = enumerate(source.known_runs(manifest.segment_rows))
    segments = (source.reader.segment(number, rows) for number, rows in runs)
    planned = waves(planner, segments, manifest)
    return sum(batch.ids.size for wave in planned for batch in wave.batches)


def distinct_tokens(plan: Plan) -> int:
    """The fewest tokens that the known rows need: a shared prefix once, and no padding."""
    planner = Planner(Engine(plan.outline, plan.placement), _likely_batching(plan))
    return planner.least_tokens(plan.source.reader.tokens(plan.source.known))


def token_flops(plan: Plan) -> int:
    """Two for each weight of the blocks. A mixture of experts uses fewer."""
    blocks = anatomy.blocks(plan.outline)[: plan.depth]
    return 2 * sum(weight.numel() for weight in blocks.parameters())
