"""What a store holds, from its manifest alone."""

from os import PathLike
from typing import Any

from aqstore.console import byte_size, printable
from aqstore.store.manifest import Manifest
from aqstore.store.selection import layer_ranges


def info(store: str | PathLike[str]) -> dict[str, Any]:
    """Describe a store, finished or not. No other file is read, so none is checked."""
    return summarise(Manifest.load(store))


def summarise(manifest: Manifest) -> dict[str, Any]:
    return manifest.model_dump(mode="json", exclude={"segments", "files", "results"}) | {
        "results": sorted(manifest.results),
        "segments": manifest.segment_count or None,
        "tokens": manifest.tokens or None,
        "bytes": sum(seal.size for seal in manifest.seals.values()),
        "digest": manifest.digest,
    }


def facts(summary: dict[str, Any]) -> dict[str, str]:
    """A summary in words, by heading."""
    origin, recipe = summary["provenance"], summary["recipe"] or {}
    rows = f"{summary['rows']:,}" if summary["rows"] else "a stream of unknown length"
    lines = {
        "state": f"finished, {byte_size(summary['bytes'])}"
        if summary["finished"]
        else "unfinished: run the same `aqstore extract` again to resume",
        "model": origin["model"],
        "weights": recipe.get("weights"),
        "computed": recipe and f"in {recipe['dtype']} on {origin['device']}",
        "prompts": origin["dataset"],
        "rows": f"{rows}, in segments of {summary['segment_rows']:,}",
        "copied from": [_source(source) for source in summary["sources"]],
        "appended": [f"{part['rows']:,} rows of {part['dataset']}" for part in summary["appended"]],
        "labelled": [
            f"{', '.join(labels['columns'])} from {labels['file'] or 'a table'}"
            for labels in summary["labels"]
        ],
        "tokens": summary["tokens"] and f"{summary['tokens']:,}",
        "truncated": recipe.get("truncate") and f"on the {recipe['truncate']}, where too long",
        "chat": recipe.get("chat") and "in the model's template",
        "role": recipe.get("role"),
        "columns": ", ".join(summary["columns"]),
        "targets": ", ".join(summary["targets"]),
        "group": summary["group"],
        "activations": array_lines(summary["arrays"]),
        "results": summary["results"],
        "libraries": ", ".join(f"{name} {at}" for name, at in origin["libraries"].items()),
        "format": f"version {summary['version']}",
        "digest": summary["digest"],
    }
    return {
        name: "\n".join(map(printable, [said] if isinstance(said, str) else said))
        for name, said in lines.items()
        if said
    }


def _source(source: dict[str, Any]) -> str:
    where = f" ({'; '.join(source['where'])})" if source["where"] else ""
    return f"{source['address']}: {source['rows']:,} rows{where}"


def array_lines(arrays: list[dict[str, Any]]) -> list[str]:
    return [
        f"site {array['site']}, pool {array['pool']}: "
        f"layers {layer_ranges(array['layers'])}, width {array['width']}"
        + (f" in {array['heads']} heads" if array["heads"] else "")
        for array in arrays
    ]
