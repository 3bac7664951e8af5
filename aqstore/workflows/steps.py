"""From a config to its steps, in an order in which they can be taken."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from aqstore.errors import AqstoreError, listing
from aqstore.extraction.options import Options
from aqstore.prompts import load_prompts
from aqstore.store.manifest import TOKEN_POOL
from aqstore.store.places import is_url
from aqstore.workflows.config_checks import (
    Holdings,
    check_columns,
    is_condition,
    naming,
    stored,
    taken,
)
from aqstore.workflows.config_inputs import with_paths
from aqstore.workflows.config_keys import PROMPT_KEYS, Entry
from aqstore.workflows.validating import COLUMNS

MERGED = "merged"  # the name by which probes ask for the merged store


@dataclass(frozen=True, eq=False)
class Step:
    """One command. It reads the folders of its `inputs`, and a probe those of its `tests` too."""

    command: str
    folder: Path
    options: Entry
    inputs: dict[str, "Step"] = field(default_factory=dict)  # by a name for people
    tests: Sequence["Step"] = ()


@dataclass(frozen=True)
class _Stored:
    """What is known of a store before it is made."""

    step: Step  # the last to change it
    extracted: Options
    rows: pd.DataFrame | None  # None where they cannot be seen in advance


class Planner:
    def __init__(
        self, config: Entry, base: Path, out: Path, datasets: dict[str, Entry], trust: bool
    ) -> None:
        self.config, self.base, self.out, self.datasets = config, base, out, datasets
        self.trust = trust
        self.merging = config.get("merge")
        if self.merging is not None and (len(datasets) < 2 or MERGED in datasets):
            raise AqstoreError(f"merge: it needs two data sets or more, none called {MERGED}.")
        self.runs: dict[str, dict[str, Step]] = {name: {} for name in config.get("probes", {})}
        self.rows: dict[str, pd.DataFrame] = {}
        self.held: dict[Step, Holdings] = {}  # by each probe run

    def steps(self, models: dict[str, Entry]) -> Iterator[Step]:
        """Model by model, so that the first has its results before the last is fetched."""
        for name, model in models.items():
            stores: dict[str, _Stored] = {}
            yield from self._stores(name, model, stores)
            for probe in self.runs:
                yield from self._probes(probe, name, stores)
        for name, entry in self.config.get("compare", {}).items():
            yield self._comparison(name, entry)

    def _stores(self, name: str, model: Entry, stores: dict[str, _Stored]) -> Iterator[Step]:
        def folder(dataset: str) -> Path:
            return self.out / "stores" / name / f"{dataset}.zarr"

        for dataset, entry in self.datasets.items():
            own = self.config.get("datasets", {}).get(dataset, {})
            if twice := (own.keys() & model.keys()):
                raise AqstoreError(f"datasets.{dataset}.{min(twice)}: {name} has it too. Keep one.")
            options = _given({**entry, **model, "trust_remote_code": self.trust, "ranks": False})
            validating = options.pop("validate", None)
            with naming(f"datasets.{dataset}"):
                extracted, rows = Options(**options), self._rows(options)
            if rows is not None:
                check_columns(f"datasets.{dataset}", options, rows)
            yield (step := Step("extract", folder(dataset), options))
            if validating is not None:
                asked = _given(validating) | _local_model(extracted)
                if self.trust:  # which is only ever of a model that is named
                    asked |= {"model": extracted.model, "trust_remote_code": True}
                yield (step := Step("validate", step.folder, asked, {dataset: step}))
                added = [asked.get("prefix", "") + column for column in COLUMNS]
                rows = None if rows is None else rows.assign(**dict.fromkeys(added))
            ragged = TOKEN_POOL in extracted.pools  # tokens have columns of their own
            stores[dataset] = _Stored(step, extracted, None if ragged else rows)
        if self.merging is not None:
            inputs = {dataset: own.step for dataset, own in stores.items()}
            known = [own.rows for own in stores.values() if own.rows is not None]
            rows = pd.concat(known) if len(known) == len(stores) else None
            if rows is not None:
                check_columns("merge", _given(self.merging), rows)
            yield (step := Step("merge", folder(MERGED), _given(self.merging), inputs))
            stores[MERGED] = _Stored(step, extracted, rows)

    def _rows(self, options: Entry) -> pd.DataFrame | None:
        if options.get("streaming"):
            return None
        asked = {key: options[key] for key in PROMPT_KEYS if key in options}
        if repr(asked) not in self.rows:
            self.rows[repr(asked)] = load_prompts(**asked).rows
        return self.rows[repr(asked)]

    def _probes(self, name: str, model: str, stores: dict[str, _Stored]) -> Iterator[Step]:
        key, options = f"probes.{name}", _given(self.config["probes"][name])
        analysing = options.pop("analyze", None)
        usual = list(stores) if self.merging is None else [MERGED]
        chosen = _among(f"{key}.datasets", options.pop("datasets", usual), stores)
        tests = options.pop("test", [])
        tests = tests if isinstance(tests, list) else [tests]
        others = [stores[test].step for test in tests if isinstance(test, str) and test in stores]
        if tests:
            with naming(f"{key}.test"):
                options["test"] = [self._test(test, stores) for test in tests]
        for dataset in chosen:
            store, place = stores[dataset], Path(name, model, dataset)
            held = taken(key, options, stored(store.extracted))
            if store.rows is not None:
                check_columns(key, options, store.rows)
            inputs = {dataset: store.step}
            step = Step("probe", self.out / "probes" / place, options, inputs, others)
            self.runs[name][f"{model}/{dataset}"], self.held[step] = step, held
            yield step
            if analysing is not None:
                asked = _given(with_paths(analysing, self.base)) | _local_model(store.extracted)
                taken(f"{key}.analyze", asked, held)
                if "corpus" in asked:
                    with naming(f"{key}.analyze.corpus"):
                        load_prompts(asked["corpus"], limit=1)
                yield Step("analyze", self.out / "analyses" / place, asked, {name: step})

    def _test(self, test: str | Entry, stores: dict[str, _Stored]) -> Path | str | Entry:
        """Some rows, the same model's store of another data set, or a store from elsewhere."""
        if isinstance(test, dict) or is_condition(test):
            return test
        if test in stores:
            return stores[test].step.folder
        if is_url(test):
            return test
        if not (path := self.base / Path(test).expanduser()).exists():
            raise AqstoreError(
                f"{test} is no condition, store or data set. The data sets are {listing(stores)}."
            )
        return path

    def _comparison(self, name: str, entry: Entry) -> Step:
        if not self.runs:
            raise AqstoreError(f"compare.{name}: there are no probes to compare. Add some.")
        options = _given(entry)
        probes = _among(f"compare.{name}.probes", options.pop("probes", [*self.runs]), self.runs)
        runs = {
            (own, *key.split("/")): step for own in probes for key, step in self.runs[own].items()
        }
        held = [self.held[step] for step in runs.values()]
        among = {
            axis: tuple(dict.fromkeys(n for own in held for n in own[axis])) for axis in held[0]
        }
        unknown = {"target": ()} if not all(own["target"] for own in held) else {}
        taken(f"compare.{name}", options, among | unknown)
        # A run is called by whatever sets it apart: its probe, its model or its data set.
        telling = [at for at in range(3) if len({key[at] for key in runs}) > 1] or [1]
        inputs = {"/".join(key[at] for at in telling): step for key, step in runs.items()}
        return Step("compare", self.out / "comparisons" / name, options, inputs)


def _given(entry: Entry) -> Entry:
    """A key with no value takes the command's default."""
    return {key: value for key, value in entry.items() if value is not None}


def _among(key: str, chosen: list[str], known: Entry) -> list[str]:
    if unknown := [name for name in chosen if name not in known]:
        raise AqstoreError(f"{key}: there is no {unknown[0]}. Choose from {listing(known)}.")
    return list(dict.fromkeys(chosen))


def _local_model(extracted: Options) -> Entry:
    """A store can find a Hub model again, but not a folder or a tokenizer from elsewhere."""
    if extracted.tokenizer is None and not Path(str(extracted.model)).is_absolute():
        return {}
    return _given({"model": extracted.model, "tokenizer": extracted.tokenizer})
