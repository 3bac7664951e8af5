"""`run`: a whole study, from its config."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Literal

import aqstore
from aqstore.console import log
from aqstore.errors import AqstoreError, DamagedStoreError, listing
from aqstore.extraction.options import Options
from aqstore.extraction.plan import Plan
from aqstore.extraction.ranks import Ranks
from aqstore.store.files import MANIFEST
from aqstore.store.places import local_path
from aqstore.store.segment_writer import OtherRowsError
from aqstore.store.writer import existing_manifest
from aqstore.workflows.config_checks import naming
from aqstore.workflows.config_inputs import Given, choose_datasets, choose_models
from aqstore.workflows.config_keys import Entry, read_config
from aqstore.workflows.ledger import Ledger, contents, keeping, stamp
from aqstore.workflows.steps import Planner, Step

Status = Literal["done", "up to date", "failed", "not run"]


@dataclass(frozen=True)
class Outcome:
    command: str
    folder: Path
    status: Status
    problem: str | None = None


@dataclass(frozen=True)
class Study:
    """The folder that a run wrote, and what became of each of its steps."""

    path: Path
    steps: list[Outcome]

    def __repr__(self) -> str:
        counts = Counter(step.status for step in self.steps)
        return f"<Study {self.path.name}: {listing(f'{n} {what}' for what, n in counts.items())}>"

    @property
    def results(self) -> dict[str, "aqstore.Results"]:
        """The finished probe runs, by `PROBE/MODEL/DATASET`."""
        return {
            "/".join(step.folder.parts[-3:]): aqstore.open_results(step.folder)
            for step in self.steps
            if step.command == "probe" and step.status in ("done", "up to date")
        }


class UnfinishedError(AqstoreError):
    """Some steps failed. All that could be done without them is in `study`."""

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self.study = study

    def __str__(self) -> str:
        problems = (f"{s.command} {s.folder}: {s.problem}" for s in self.study.steps if s.problem)
        return "\n".join(
            ["The study is unfinished. The same command goes on from here.", *problems]
        )


def run(
    config: str | PathLike[str],
    *,
    model: Given | Sequence[Given] | None = None,
    dataset: Given | None = None,
    templates: Given | None = None,
    trust_remote_code: bool = False,
    out: Given | None = None,
) -> Study:
    """Take every step of a YAML config that is not up to date. docs/configs.md has the keys.

    The other arguments are the flags of `aqstore run`, and replace what the config says. If a step
    fails, all that do not need it are taken before `UnfinishedError` is raised.
    """
    settings, base = read_config(path := Path(config).expanduser()), path.absolute().parent
    with naming(str(path)):
        with naming("out"):
            own = settings.get("out")
            usual = base / local_path(own) if own else Path("results", path.stem)
            if (folder := (local_path(out) if out else usual).absolute()).is_file():
                raise AqstoreError(f"{folder} is a file. Give a folder.")
        asked = [model] if isinstance(model, str | PathLike) else model or []
        models = choose_models(settings, base, asked)
        datasets = choose_datasets(settings, base, dataset, templates)
        steps = list(Planner(settings, base, folder, datasets, trust_remote_code).steps(models))

    outcomes: dict[Step, Outcome] = {}
    with keeping(folder) as ledger:
        for number, step in enumerate(steps, start=1):
            log.info(f"[{number}/{len(steps)}] {step.command} {step.folder.relative_to(folder)}")
            outcomes[step] = _attempt(step, outcomes, ledger)
    study = Study(folder, list(outcomes.values()))
    if any(outcome.problem for outcome in study.steps):
        raise UnfinishedError(study)
    return study


def _attempt(step: Step, outcomes: dict[Step, Outcome], ledger: Ledger) -> Outcome:
    needed = [*step.inputs.values(), *step.tests]
    lacking = [own for own in needed if outcomes[own].status in ("failed", "not run")]
    if lacking:
        there = {name: own for name, own in step.inputs.items() if own not in lacking}
        if step.command != "compare" or not there:
            return Outcome(step.command, step.folder, "not run")
        log.warning(
            f"Comparing without {listing(name for name in step.inputs if name not in there)}."
        )
        step = replace(step, inputs=there)
    try:
        done = (_extract if step.command == "extract" else _derive)(step, ledger)
    except Exception as error:  # whatever one model does, the others' steps go on
        expected = isinstance(error, AqstoreError | OSError)
        log.error(f"Failed: {error}", exc_info=not expected)
        if isinstance(error, DamagedStoreError):
            _doubt(step, ledger)
        with suppress(OSError):  # unless it holds something
            step.folder.parent.rmdir()
        return Outcome(step.command, step.folder, "failed", str(error) if expected else repr(error))
    return Outcome(step.command, step.folder, "done" if done else "up to date")


def _doubt(step: Step, ledger: Ledger) -> None:
    """Have the next run check, and mend, every store that this step came from."""
    if step.command == "extract":
        ledger.note(step, stamp(step), finished=False)
    for own in (*step.inputs.values(), *step.tests):
        _doubt(own, ledger)


def _extract(step: Step, ledger: Ledger) -> bool:
    """Whether there was anything to do. The store's own recipe says whether it is outdated."""
    options: Entry = {**step.options, "out": step.folder}
    entry, now = ledger.entry(step), stamp(step)
    if stored := existing_manifest(step.folder):
        recipe = Plan(Options(**options), Ranks()).recipe
        changes = [*stored.recipe.differences(recipe)] if stored.recipe else ["its origin"]
        changes += ["dtype, target or group"] * (entry.get("stamp", now) != now)
        if changes:
            ledger.set_aside(step.folder, f"it differs from the config in {'; '.join(changes)}")
        elif stored.finished and entry.get("made") and not options.get("streaming"):
            return False
    ledger.note(step, now, finished=False)
    try:
        aqstore.extract(**options)
    except OtherRowsError:  # a stream is known only as it is read
        ledger.set_aside(step.folder, "its prompts have changed")
        aqstore.extract(**options)
    ledger.note(step, now, finished=True)
    return True


def _derive(step: Step, ledger: Ledger) -> bool:
    """Whether there was anything to do."""
    entry, now, made = ledger.entry(step), stamp(step), contents(step.folder)
    same = entry.get("stamp") == now
    # A merged store may have been labelled since, or have been finished just before a kill.
    merged = step.command == "merge" and (step.folder / MANIFEST).exists()
    if same and made and (merged or made == entry["made"]):
        return False
    resumes = step.command == "probe" and same and not entry["made"]
    if step.command != "validate" and not resumes:
        why = "it is unfinished or altered" if same else "its options or inputs have changed"
        ledger.set_aside(step.folder, why)
    ledger.note(step, now, finished=False)
    folders = [own.folder for own in step.inputs.values()]
    options = step.options | ({} if step.command == "validate" else {"out": step.folder})
    options |= {"names": list(step.inputs)} if step.command == "compare" else {}
    several = step.command in ("merge", "compare")
    getattr(aqstore, step.command)(folders if several else folders[0], **options)
    ledger.note(step, now, finished=True)
    return True
