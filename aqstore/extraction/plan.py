"""What an extraction's options come to. Nothing here loads weights or writes."""

import re
from collections.abc import Mapping
from functools import cache, cached_property
from math import log2
from pathlib import Path
from typing import Any

import torch

from aqstore.extraction.options import Options
from aqstore.extraction.ranks import Ranks
from aqstore.extraction.reading import Reader
from aqstore.extraction.sources import SAMPLE_ROWS, Flow, Table
from aqstore.extraction.transforms import transformation
from aqstore.memory import read_memory
from aqstore.models import anatomy, devices, identity, loading, sites
from aqstore.models.checkpoint import RANDOM_NAME, public_name, resolve
from aqstore.models.hooks import has_own_hooks
from aqstore.models.placement import Placement, Room
from aqstore.prompts import load_prompts, stream_prompts, usual_targets
from aqstore.store import layout
from aqstore.store.files import digest_of
from aqstore.store.manifest import TOKEN_POOL, Manifest
from aqstore.store.opening import STORES
from aqstore.store.places import writable_folder
from aqstore.store.recipe import Provenance, Recipe
from aqstore.store.replacing import holds_store
from aqstore.store.selection import choose_layers, column_name, names
from aqstore.store.writer import existing_manifest

SEGMENT_TOKENS = 2**17
SEGMENT_FLOPS = 2e14  # minutes on a laptop: the most that a crash should cost
SHARD_BYTES = 64 * 2**20  # each is put together in memory
MOST_EXPECTED_ROWS = 2**24  # a stream may be stopped long before its end
COMPILE_FLOPS = 5e16  # about 100 s on an H100, where compiling takes 12 s and saves a sixth


def find_room(
    device: torch.device, dtype: torch.dtype, cap: int | None, asked: object, ranks: Ranks
) -> Room:
    """What a model may use. It spreads over other GPUs unless one was `asked` for."""

    def free(device: torch.device) -> int:
        """A node's ranks share its host, and its GPUs if they outnumber them."""
        gpus = torch.cuda.device_count() if device.type == "cuda" else 1
        return devices.free_memory(device) // -(-ranks.local_count // gpus)

    spreads = ranks.local_count == 1 and str(asked or "cuda") == "cuda"
    return Room(device, dtype, cache(free), cap, devices.other_gpus(device) if spreads else [])


class Plan:
    def __init__(self, options: Options, ranks: Ranks) -> None:
        self.cap = None if options.memory is None else read_memory(options.memory)
        self.ranks = ranks
        if options.out:
            self._take(writable_folder(options.out))
        given: dict[str, Any] = {"text_column": options.text_column, "limit": options.limit}
        if options.streaming:
            stream = stream_prompts(options.dataset, **given)
            prompts = stream.head(SAMPLE_ROWS)
        else:
            prompts = load_prompts(options.dataset, templates=options.templates, **given)
        self.targets = tuple(column_name(prompts.rows, name) for name in names(options.target))
        self.group = options.group and column_name(prompts.rows, options.group)
        self.checkpoint = resolve(
            options.model, options.tokenizer, options.revision, options.trust_remote_code
        )
        if options.random_weights:
            self.checkpoint = self.checkpoint.untrained()
        if not options.out:
            name = "-".join(filter(None, [prompts.name, options.transform]))
            self._take(self._default_folder(name))
        self.exists = holds_store(self.folder)
        # A store that is to be replaced has no say, and may be too damaged to read.
        self.stored = None if options.overwrite else existing_manifest(self.folder)
        recipe = self.stored and self.stored.recipe
        if recipe and options.append:
            options = options.following(recipe)
        self.options = options

        self.device, self.dtype = self._device_and_dtype(recipe.dtype if recipe else None)
        self.outline = anatomy.text_model(loading.outline(self.checkpoint, self.dtype))
        self.layers = choose_layers(options.layers, range(len(anatomy.blocks(self.outline)) + 1))
        self.taps = sites.choose_taps(self.outline, options.sites, self.layers)
        self.depth = sites.depth(self.taps)
        chat = options.chat or prompts.is_chat
        reader = Reader(self.checkpoint, options.pools, chat, options.role, options.truncate)
        change = transformation(options.transform, reader)
        self.source = (
            Flow(stream, prompts, reader, change)
            if options.streaming
            else Table(change(prompts), reader)
        )

    def _take(self, folder: Path) -> None:
        """Called as soon as the store's folder is known."""
        self.folder = folder

    def _default_folder(self, dataset: str) -> Path:
        model = self.checkpoint.name.replace(RANDOM_NAME, "-random-weights")
        parts = (name.rpartition("/")[2] for name in (model, dataset))
        return STORES / (re.sub(r"[^\w.-]+", "-", "-".join(parts)) + ".zarr")

    def _device_and_dtype(self, stored: str | None) -> tuple[torch.device, torch.dtype]:
        """A store keeps its dtype, and a loaded model stays as it is, unless they are told."""
        device, dtype = self.options.device, self.options.dtype or stored
        if not isinstance(model := self.checkpoint.source, str):
            own_device, own_dtype = loading.home(model)
            device, dtype = device or own_device, dtype or own_dtype
        chosen = devices.choose_device(device, self.ranks.local_rank)
        return chosen, devices.choose_dtype(dtype, self.checkpoint.config, chosen)

    @cached_property
    def recipe(self) -> Recipe:
        tokenizer, reader = self.checkpoint.tokenizer, self.source.reader
        prompts, columns = self.source.digests()
        return Recipe(
            weights=self.checkpoint.weights,
            tokenizer=identity.tokenizer_digest(tokenizer),
            dtype=devices.dtype_name(self.dtype),
            sites=self.options.sites,
            pools=self.options.pools,
            layers=self.layers,
            prompts=prompts,
            columns=columns,
            truncate=reader.truncate,
            chat=digest_of(tokenizer.chat_template) if reader.chat else None,
            role=reader.role,
        )

    @cached_property
    def placement(self) -> Placement:
        room = find_room(self.device, self.dtype, self.cap, self.options.device, self.ranks)
        return loading.choose_placement(
            self.checkpoint, self.depth, self.source.census.longest, room
        )

    def compiles(self, rows: int | None) -> bool:
        """Whether to compile the blocks for so many rows, or for a stream of unknown length."""
        if has_own_hooks(self.outline):  # compiled blocks might skip them
            return False
        if self.options.compile is not None:
            return self.options.compile
        flops = anatomy.token_flops(self.checkpoint.config, self.depth) * self.source.census.mean
        return (
            self.device.type == "cuda"
            and self.placement.kind != "spread"
            and self.outline.config.model_type in anatomy.SEPARABLE_FAMILIES
            and self.options.compilable
            and (rows is None or rows * flops >= COMPILE_FLOPS)
        )

    def manifest(self, widths: Mapping[str, int], recipe: Recipe | None) -> Manifest:
        """Of a new store, whose sites have so many features."""
        source, segment_rows = self.source, self._segment_rows(max(widths.values()))
        heads = getattr(self.outline.config, "num_attention_heads", None)
        return Manifest(
            rows=source.rows,
            segment_rows=segment_rows,
            arrays=tuple(
                layout.new_array(
                    site,
                    pool,
                    [layer for own, layer in self.taps if own == site],
                    widths[site],
                    segment_rows,
                    heads if site == "heads" else None,
                )
                for site in self.options.sites
                for pool in self.options.pools
            ),
            columns=source.known.table.column_names,
            text_column=source.known.text_column,
            targets=usual_targets(self.options.dataset),
            recipe=recipe,
            provenance=Provenance(
                model=self.checkpoint.name,
                tokenizer=public_name(self.checkpoint.tokenizer.name_or_path) or None,
                dataset=source.name,
                device=self.device.type,
                batching=self.options.batching,
                libraries=layout.library_versions(
                    "torch", "transformers", "tokenizers", "accelerate"
                ),
            ),
        )

    def _segment_rows(self, width: int) -> int:
        """From the job alone, and not from the machine or the ranks."""
        config, mean = self.checkpoint.config, self.source.census.mean
        token_flops = anatomy.token_flops(config, anatomy.block_count(config))
        by_time = min(SEGMENT_TOKENS, SEGMENT_FLOPS / token_flops) / mean
        ragged = TOKEN_POOL in self.options.pools
        by_size = SHARD_BYTES / (4 * width * (mean if ragged else 1))
        rows = self.source.rows or min(self.source.expected_rows or 1, MOST_EXPECTED_ROWS)
        # However many files that makes, a shard must fit in memory.
        most = by_size * (1 if ragged else 4)
        return min(layout.segment_rows(rows, min(by_time, by_size)), 2 ** max(0, int(log2(most))))
