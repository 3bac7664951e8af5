"""Stores with a recipe and tokens, written with no model. A row's values follow from its text."""

import re
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

import aqstore
from aqstore.store import layout
from aqstore.store.files import ROWS, TOKEN_STATS, TOKENS, digest_of
from aqstore.store.manifest import Manifest
from aqstore.store.recipe import STREAM, Provenance, Recipe
from aqstore.store.segment_writer import SegmentWriter
from aqstore.store.tables import as_table
from aqstore.store.writer import writing

LAYERS, WIDTH, CONTEXT = (0, 2), 6, 6


def prompts(stop, start=0, **columns):
    texts = [f"n{n} " + " ".join(["a", "little", "word"][: n % 4]) for n in range(start, stop)]
    return pd.DataFrame({"text": texts, **columns})


def tokens(text, truncate=None):
    """(token, start, end): pieces of up to three letters with their leading space, within <s>."""
    pieces = [(found[0], *found.span()) for found in re.finditer(r"\s*\S{1,3}", text)]
    kept = {None: pieces, "right": pieces[: CONTEXT - 2], "left": pieces[2 - CONTEXT :]}[truncate]
    return [("<s>", 0, 0), *kept, ("</s>", 0, 0)]


def values(texts, pool="last", truncate=None):
    """(layer, row or token, feature)."""
    made = []
    for text in texts:
        shape = len(LAYERS), len(tokens(text, truncate)), WIDTH
        each = np.random.default_rng(zlib.crc32(text.encode())).normal(size=shape)
        made.append(each if pool == "tokens" else each[:, -1:])
    return np.concatenate(made, axis=1).astype(np.float32)


def plan(rows=None, pools=("last", "tokens"), segment_rows=8, **recipe):
    """Of a stream, if there are no rows."""
    digests = {} if rows is None else {name: digest_of(rows[name].tolist()) for name in rows}
    recipe = {"weights": "w", "tokenizer": "t", "dtype": "float32", "sites": ["resid"]} | recipe
    arrays = [layout.new_array("resid", pool, LAYERS, WIDTH, 4) for pool in pools]
    return Manifest(
        rows=None if rows is None else len(rows),
        segment_rows=segment_rows,
        arrays=arrays,
        columns=list(digests),
        text_column="text",
        recipe=Recipe(
            **recipe,
            pools=pools,
            layers=LAYERS,
            prompts=digests.get("text", STREAM),
            columns=digests,
        ),
        provenance=Provenance(dataset="made", libraries={}),
    )


def tables(rows, truncate=None):
    each = [tokens(text, truncate) for text in rows["text"]]
    stats = {"token_count": list(map(len, each))}
    if truncate:
        stats["truncated"] = [len(tokens(t)) - len(tokens(t, truncate)) for t in rows["text"]]
    token, start, end = zip(*(line for row in each for line in row), strict=True)
    lines = {"token_id": list(map(len, token)), "token": token, "start": start, "end": end}
    lines["special"] = [text.startswith("<") for text in token]
    return {ROWS: as_table(rows), TOKEN_STATS: pa.table(stats), TOKENS: pa.table(lines)}


def write(draft, number, rows):
    manifest, truncate = draft.manifest, draft.manifest.recipe.truncate
    made = {array.name: values(rows["text"], array.pool, truncate) for array in manifest.arrays}
    kept = {k: v for k, v in tables(rows, truncate).items() if k != TOKENS or manifest.ragged}
    write_segment(draft.folder, manifest, number, kept, made, digest_of(rows["text"].tolist()))


def extract(rows, out="s.zarr", stream=False, written=None, **options):
    """As `aqstore.extract` does it. `rows` may be a list with a frame for each segment."""
    with writing(Path(out), plan(None if stream else rows, **options)) as draft:
        size = draft.manifest.segment_rows
        if isinstance(rows, pd.DataFrame):
            rows = [rows[start : start + size] for start in range(0, len(rows), size)]
        for number, part in enumerate(rows):
            held = draft.whole.get(number)
            if not held or held.rows != len(part):
                write(draft, number, part)
                if written is not None:
                    written.append(number)
            else:
                assert held.prompts == digest_of(part["text"].tolist())
        if stream:
            draft.close_stream(sum(map(len, rows)))
    return aqstore.open(out)


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def write_segment(folder, manifest, number, tables, activations, prompts=None):
    """From (layer, row, feature) values by array name."""
    writer = SegmentWriter(folder, manifest, number, tables, prompts)
    for array in manifest.arrays:
        for layer, values in zip(array.layers, activations[array.name], strict=True):
            writer.add(array, layer, values)
