"""`bench`: what this machine does with a model."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from aqstore.errors import AqstoreError
from aqstore.extraction.estimate import distinct_tokens, token_flops
from aqstore.extraction.job import Job
from aqstore.extraction.options import Options
from aqstore.extraction.plan import Plan
from aqstore.extraction.ranks import Ranks
from aqstore.models.devices import using
from aqstore.prompts import load_prompts
from aqstore.store.layout import library_versions
from aqstore.throughput import meters, stages

SECONDS = 10  # of matrix products in one run of the plain loop, unless there is a limit
FEWEST_ROWS = 10


def bench(
    model: str | PathLike[str] | torch.nn.Module,
    dataset: Any = "quality-en",
    *,
    templates: str | PathLike[str] | Sequence[str] | None = None,
    text_column: str | None = None,
    limit: int | None = None,
    repeats: int = 3,
    **placing: Any,
) -> dict[str, Any]:
    """Time extracting, writing, reading and probing, each beside the plain way to do it.

    `placing` is any of `tokenizer`, `revision`, `random_weights`, `trust_remote_code`, `device`,
    `dtype`, `memory` and `batching`, as for `extract`. Nothing that is written is kept.
    """
    if repeats < 1:
        raise AqstoreError(f"--repeats is {repeats}. Give 1 or more.")
    most = stages.ROWS if limit is None else limit
    prompts = load_prompts(dataset, templates=templates, text_column=text_column, limit=most)
    if prompts.is_chat:
        raise AqstoreError(f"{prompts.name} has conversations, and bench takes plain prompts.")
    texts = prompts.texts
    with ExitStack() as closing:
        # Where stores go by default, since a system's own temporary folder may be in memory.
        folder = tempfile.TemporaryDirectory(dir=Path.cwd(), prefix=".bench-")
        scratch = Path(closing.enter_context(folder))
        options = Options(model, texts, **placing, out=meters.unused(scratch))
        plan = Plan(options, Ranks())
        with using([plan.device], None):
            rates = meters.matrix_rates(plan.outline.config.hidden_size, plan.device, plan.dtype)
        rate = max(rates.values())
        if limit is None:
            rows = SECONDS * min(rates.values()) / (token_flops(plan) * plan.source.census.mean)
            texts = texts[: max(FEWEST_ROWS, int(rows))]
        job = Job(replace(options, dataset=texts), Ranks(), closing)
        track = stages.Track(repeats, scratch, job.device)
        extraction, store = stages.extraction(track, job, texts, rate)
        values = stages.sample(store)
        storage, store = stages.storage(track, values)
        return {
            "model": job.checkpoint.name,
            "placement": str(job.placement),
            "cores": os.cpu_count(),
            "gpu": torch.cuda.get_device_name(job.device) if job.device.type == "cuda" else None,
            "libraries": library_versions("torch", "transformers", "scikit-learn"),
            "matrix_flops_per_second": rate,
            "dataset": prompts.name,
            "rows": len(texts),
            "tokens": round(job.source.census.mean * len(texts)),
            "distinct_tokens": distinct_tokens(job),
            "stored_shape": list(values.shape),
            "repeats": repeats,
            "stages": [extraction, *storage, stages.probing(track, store, values)],
        }
