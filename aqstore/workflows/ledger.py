"""What a study's folders were made from, so that none is made twice, and none reused when stale."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from glob import glob
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from aqstore import __version__
from aqstore.console import log
from aqstore.errors import AqstoreError
from aqstore.store.files import MANIFEST, commit, digest, digest_of
from aqstore.store.manifest import Manifest
from aqstore.store.places import is_url
from aqstore.workflows.config_checks import is_condition
from aqstore.workflows.steps import Step

LEDGER, FORMAT, OUTDATED, LOCK = "study.json", "aqstore-study", "outdated", ".lock"
# They change how, and not what. The model is the store's, wherever it lies now.
INCIDENTAL = {"memory", "device", "scheduler", "model", "tokenizer", "trust_remote_code"}
# A store's recipe tells the rest. These it would keep, once they were taken out of the config.
REMEMBERED = {"dtype", "target", "group"}


@contextmanager
def keeping(out: Path) -> Iterator["Ledger"]:
    out.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(out / LOCK).acquire(blocking=False)
    except Timeout:
        raise AqstoreError(f"Another `aqstore run` is writing {out}. Wait for it.") from None
    with lock:
        yield Ledger(out)


class Ledger:
    """For each step, the `stamp` of all that it was given, and once it ends, what it `made`."""

    def __init__(self, out: Path) -> None:
        self.out, path = out, out / LEDGER
        try:
            saved = json.loads(path.read_bytes()) if path.exists() else {FORMAT: {}}
            self.entries: dict[str, dict[str, str | None]] = dict(saved[FORMAT])
        except (ValueError, LookupError, TypeError):
            raise AqstoreError(
                f"{path} is not a study's. Move it, or give another --out."
            ) from None

    def entry(self, step: Step) -> dict[str, str | None]:
        return self.entries.get(self._name(step), {})

    def note(self, step: Step, stamp: str, finished: bool) -> None:
        made = contents(step.folder) if finished else None
        self.entries[self._name(step)] = {"stamp": stamp, "made": made}
        commit(self.out, LEDGER, json.dumps({FORMAT: self.entries}, indent=1, sort_keys=True))

    def set_aside(self, folder: Path, why: str) -> None:
        """Nothing is deleted. What one run moves keeps its layout, so results find their stores."""
        if folder.exists():
            place = self._attic / folder.relative_to(self.out)
            place.parent.mkdir(parents=True, exist_ok=True)
            folder.rename(place)
            log.info(f"Moved {folder} to {place}: {why}.")

    @cached_property
    def _attic(self) -> Path:
        places = (self.out / OUTDATED / str(number) for number in count(1))
        return next(place for place in places if not place.exists())

    def _name(self, step: Step) -> str:
        return f"{step.command} {step.folder.relative_to(self.out).as_posix()}"


def stamp(step: Step) -> str:
    """Of a step's options, and of the present contents of all that it reads."""
    if step.command == "extract":
        return digest_of({key: step.options[key] for key in step.options.keys() & REMEMBERED})
    options = {key: value for key, value in step.options.items() if key not in INCIDENTAL}
    if "test" in options:
        options["test"] = [own if is_condition(own) else contents(own) for own in options["test"]]
    if "corpus" in options:
        options["corpus"] = _files(options["corpus"]) or options["corpus"]
    if step.command == "validate":  # which changes what it reads
        return digest_of(options)
    inputs = [(name, contents(own.folder)) for name, own in step.inputs.items()]
    return digest_of([options, inputs, step.command != "merge" and __version__])


def contents(place: Path | str) -> str | None:
    """A store's digest, or one of another folder's JSON and of the sizes of its tables."""
    if is_url(str(place)) or (folder := Path(place)).is_file() or (folder / MANIFEST).exists():
        return Manifest.load(place).digest
    texts = {path.name: digest(path.read_bytes()) for path in folder.glob("*.json")}
    tables = (path for path in folder.rglob("*") if path.suffix in (".parquet", ".safetensors"))
    sizes = {path.relative_to(folder).as_posix(): path.stat().st_size for path in tables}
    return digest_of([texts, sizes]) if texts else None


def _files(given: str) -> list[tuple[str, int, int]]:
    """A corpus may be too large to digest."""
    found = [Path(given)] if Path(given).exists() else map(Path, glob(given, recursive=True))  # noqa: PTH207
    files = sorted(file for path in found for file in (path, *path.rglob("*")) if file.is_file())
    return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
