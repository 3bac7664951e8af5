"""The commands' own checks, made of a whole config before its first step."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import pandas as pd

from aqstore.errors import AqstoreError
from aqstore.extraction.options import Options
from aqstore.memory import read_memory
from aqstore.models import devices
from aqstore.probing import settings
from aqstore.probing.targets import TASKS
from aqstore.prompts.load import checked_limit
from aqstore.store.places import is_url
from aqstore.store.selection import (
    choose_layers,
    column_name,
    conditions,
    names,
    one_of,
    satisfying,
)

ANY_LAYER = range(10_000)  # how many there are is not known until the model is
CHECKS: dict[str, Callable[[Any], object]] = {
    "layers": partial(choose_layers, available=ANY_LAYER),
    "limit": checked_limit,
    "memory": read_memory,
    "device": devices.choose_device,
    "dtype": lambda given: one_of("--dtype", given, [*map(devices.dtype_name, devices.DTYPES)]),
    "where": conditions,
    "train": conditions,
    "folds": settings.read_folds,
    "task": partial(one_of, "--task", choices=TASKS),
    "probe": partial(one_of, "--probe", choices=settings.PROBES),
    "select": partial(one_of, "--select", choices=settings.SELECTIONS),
    "alphas": partial(settings.read_grid, "--alphas"),
    "c": partial(settings.read_grid, "--c"),
    "seed": partial(settings.read_count, "--seed", most=settings.MOST_SEED),
    "seeds": partial(settings.read_count, "--seeds", most=settings.MOST_SEED),
    "permutations": partial(settings.read_count, "--permutations", most=settings.MOST_PERMUTATIONS),
}


def check_value(command: str, key: str, value: Any) -> None:
    if command == "extract":
        Options("", **{key: value})
    if key in CHECKS:
        CHECKS[key](value)


@contextmanager
def naming(key: str) -> Iterator[None]:
    try:
        yield
    except AqstoreError as error:
        raise AqstoreError(f"{key}: {error}") from error


def is_condition(test: object) -> bool:
    """And not a store. By now, a path is a Path."""
    return isinstance(test, dict) or (isinstance(test, str) and "=" in test and not is_url(test))


def check_columns(key: str, options: Mapping[str, Any], rows: pd.DataFrame) -> None:
    """A column with no values stands for one that a step will add."""
    for option in options.keys() & {"target", "group", "by", "transfer"}:
        with naming(f"{key}.{option}"):
            for name in names(options[option]) if option == "target" else [options[option]]:
                column_name(rows, name)
    chosen = [(option, options.get(option)) for option in ("where", "train")]
    chosen += [("test", test) for test in options.get("test", []) if is_condition(test)]
    for option, where in chosen:
        with naming(f"{key}.{option}"):
            wanted = conditions(where)
            satisfying(rows, [c for c in wanted if rows[column_name(rows, c.column)].count()])


def check_arrays(key: str, options: Mapping[str, Any], extracted: Options) -> None:
    """That a step reads only what is to be stored."""
    for option, stored in {"pool": extracted.pools, "site": extracted.sites}.items():
        with naming(f"{key}.{option}"):
            for name in names(options.get(option)):
                one_of(f"--{option}", name, stored)
    if "layers" in options:
        with naming(f"{key}.layers"):
            choose_layers(options["layers"], choose_layers(extracted.layers, ANY_LAYER))
    if options.get("per_head") and "heads" not in extracted.sites:
        raise AqstoreError(f"{key}.per_head: the site `heads` is not extracted. Add it to `site`.")
