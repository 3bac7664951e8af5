"""`extract`: from a model and prompts to a finished store."""

import re
from collections.abc import Sequence
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel

from aqstore.console import log, progress
from aqstore.extraction.pipeline import run_segments
from aqstore.extraction.segments import Source
from aqstore.models import anatomy
from aqstore.models.checkpoint import Checkpoint, public_name, resolve
from aqstore.models.placement import dtype_name
from aqstore.models.pools import POOLS
from aqstore.models.runner import Runner
from aqstore.models.self_check import BATCHINGS, fastest_runner
from aqstore.prompts import Prompts, load_prompts
from aqstore.store import layout
from aqstore.store.manifest import Manifest, Provenance, Recipe
from aqstore.store.reader import STORES, Store, open_store
from aqstore.store.selection import Layers, Names, choose_layers, column_name, names, one_of
from aqstore.store.writer import existing_manifest, require_recipe, writing


def extract(
    model: str | PathLike[str] | PreTrainedModel,
    dataset: Any = "quality-en",
    *,
    templates: str | PathLike[str] | Sequence[str] | None = None,
    text_column: str | None = None,
    target: Names | None = None,
    group: str | None = None,
    pool: Names = ("mean", "last"),
    site: Names = "resid",
    layers: Layers | None = None,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    batching: str = "auto",
    out: str | PathLike[str] | None = None,
) -> Store:
    """Run prompts through a model and store their activations. The same call again resumes.

    `model` is a Hub id, a folder, or a loaded model with its `tokenizer`. `dataset` is a bundled
    name, a file, a folder, a Hub id, a DataFrame, a `datasets` object or a list of texts. The
    other arguments are the flags of `aqstore extract`.
    """
    pools, sites = _choose("--pool", pool, POOLS), _choose("--site", site, anatomy.SITES)
    one_of("--batching", batching, BATCHINGS)
    prompts = load_prompts(dataset, templates=templates, text_column=text_column)
    targets = tuple(column_name(prompts.rows, name) for name in names(target))
    group = group and column_name(prompts.rows, group)
    checkpoint = resolve(model, tokenizer, revision)
    folder = Path(out).expanduser() if out else _default_folder(checkpoint, prompts)
    stored = existing_manifest(folder)
    device, dtype = checkpoint.placement(
        device, dtype or (stored.recipe.dtype if stored and stored.recipe else None)
    )

    source = Source(prompts, checkpoint, pools)
    prompts_digest, column_digests = source.digests()
    recipe = Recipe(
        weights=checkpoint.weights,
        tokenizer=checkpoint.tokenizer_digest,
        dtype=dtype_name(dtype),
        sites=sites,
        pools=pools,
        layers=choose_layers(layers, range(anatomy.block_count(checkpoint.config) + 1)),
        prompts=prompts_digest,
        columns=column_digests,
    )

    @cache
    def runner() -> Runner:
        """Loaded on first need: a refusal or a finished store needs no weights."""
        loaded = checkpoint.load(max(recipe.layers), device, dtype)
        return Runner(loaded, sites, recipe.layers, pools)

    if stored:
        require_recipe(folder, stored, recipe)
    else:
        source.check()
    plan = stored or _plan(source, prompts, recipe, runner(), batching)
    remembered = {"targets": targets or plan.targets, "group": group or plan.group}

    log.info(
        f"{checkpoint.name} on {plan.rows:,} rows of {prompts.name}: {recipe.dtype}, {device}."
    )
    with writing(folder, plan.model_copy(update=remembered)) as draft:
        manifest, missing, rows = draft.manifest, draft.missing, len(source.texts)
        spans = {number: manifest.span(number) for number in missing}
        done = rows - sum(span.stop - span.start for span in spans.values())
        if done:
            log.info(f"{done:,} of {rows:,} rows are already stored.")
        if missing:
            segments = (source.segment(number, span) for number, span in spans.items())
            with (
                fastest_runner(runner(), batching) as fastest,
                progress("Extracting", rows, "rows", done) as bar,
            ):
                run_segments(fastest, segments, folder, manifest, bar.update)
    log.info("Store: %s", folder)
    return open_store(folder)


def _choose(flag: str, given: Names, known: Sequence[str]) -> tuple[str, ...]:
    """The names given, in a fixed order: the order they were typed in is no part of a recipe."""
    chosen = [one_of(flag, name, known) for name in names(given) or [""]]
    return tuple(name for name in known if name in chosen)


def _default_folder(checkpoint: Checkpoint, prompts: Prompts) -> Path:
    parts = (name.rpartition("/")[2] for name in (checkpoint.name, prompts.name))
    return STORES / (re.sub(r"[^\w.-]+", "-", "-".join(parts)) + ".zarr")


def _plan(
    source: Source, prompts: Prompts, recipe: Recipe, runner: Runner, batching: str
) -> Manifest:
    segment_rows, widths = source.segment_rows(), runner.widths()
    return Manifest(
        rows=len(source.texts),
        segment_rows=segment_rows,
        arrays=tuple(
            layout.new_array(site, pool, recipe.layers, widths[site], segment_rows)
            for site in recipe.sites
            for pool in recipe.pools
        ),
        columns=source.table.column_names,
        text_column=prompts.text_column,
        recipe=recipe,
        provenance=Provenance(
            model=source.checkpoint.name,
            tokenizer=public_name(source.checkpoint.tokenizer.name_or_path) or None,
            dataset=prompts.name,
            device=runner.model.device.type,
            batching=batching,
            libraries=layout.library_versions("torch", "transformers", "tokenizers", "accelerate"),
        ),
    )
