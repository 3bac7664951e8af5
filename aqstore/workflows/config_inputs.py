"""A config's models and data sets, with their paths made whole and the flags applied."""

import re
from collections.abc import Sequence
from os import PathLike, fspath
from pathlib import Path

from aqstore.errors import AqstoreError, listing
from aqstore.extraction.options import Options
from aqstore.prompts.locate import BUNDLED, FILE_SUFFIXES, HUB_ID
from aqstore.workflows.config_keys import Entry

Given = str | PathLike[str]


def located(key: str, given: Given, base: Path) -> str:
    """A name as it is, and a path from `base`. What could be either is a path if it is there."""
    path = base / Path(text := fspath(given)).expanduser()
    if key in ("model", "tokenizer"):
        is_name = (HUB_ID.fullmatch(text) or re.fullmatch(r"\w[\w.-]*", text)) and not path.is_dir()
    elif key in ("dataset", "corpus"):
        location = text.partition(":")[0]
        local = Path(location).suffix.lower() in FILE_SUFFIXES or (base / location).parent.is_dir()
        is_name = text in BUNDLED or (HUB_ID.fullmatch(location) and not local)
    else:
        is_name = False
    return text if is_name else str(path)


def with_paths(entry: Entry, base: Path) -> Entry:
    paths = entry.keys() & {"model", "tokenizer", "dataset", "templates", "corpus"}
    return entry | {
        key: located(key, entry[key], base) for key in paths if isinstance(entry[key], str)
    }


def choose_models(config: Entry, base: Path, asked: Sequence[Given]) -> dict[str, Entry]:
    """By name, each revision's own options of `extract`."""
    entries = [with_paths(entry, base) for entry in config.get("models", [])]
    if asked:
        entries = [entry for model in asked for entry in _asked_for(model, entries)]
    if not entries:
        raise AqstoreError("models: there are none. List some, or give --model.")
    models: dict[str, Entry] = {}
    for entry in entries:
        own = {key: value for key, value in entry.items() if key not in ("name", "revisions")}
        if "revisions" in entry and "revision" in entry:
            raise AqstoreError(f"models: {_name(entry)} has revision and revisions. Keep one.")
        for revision in entry.get("revisions", [entry.get("revision")]):
            name = re.sub(r"[^\w.@-]+", "-", "@".join(filter(None, [_name(entry), revision])))
            if name.casefold() in map(str.casefold, models):
                raise AqstoreError(f"models: two are called {name}. Give one of them a `name`.")
            models[name] = own | {"revision": revision}
    return models


def _name(entry: Entry) -> str:
    return entry.get("name") or Path(entry["model"]).resolve().name


def _asked_for(given: Given, entries: list[Entry]) -> list[Entry]:
    """A model that the config lists keeps its options and revisions."""
    model = located("model", given, Path.cwd())
    listed = [own for own in entries if model in (own["model"], _name(own))]
    return listed or [{"model": model}]


def choose_datasets(
    config: Entry, base: Path, dataset: Given | None, templates: Given | None
) -> dict[str, Entry]:
    """By name, each one's options of `extract`, with those that the study shares."""
    shared = config.get("extract", {})
    listed = config.get("datasets", {"prompts": {}})
    entries = {name: with_paths(shared | own, base) for name, own in listed.items()}
    flags = {"dataset": dataset, "templates": templates}
    flags = {key: located(key, given, Path.cwd()) for key, given in flags.items() if given}
    if flags and len({entry.get("dataset") or Options.dataset for entry in entries.values()}) > 1:
        raise AqstoreError(
            f"datasets: --{min(flags)} cannot stand for several ({listing(entries)}). Change "
            "them in a copy of the config."
        )
    return {name: entry | flags for name, entry in entries.items()}
