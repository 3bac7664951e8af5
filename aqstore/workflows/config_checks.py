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
from aqstore.workflows.reprobing import read_permutations, read_seeds

# The pools, sites, layers and targets of a store or run to come. No targets stands for any.
Holdings = dict[str, tuple[Any, ...]]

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
    "seeds": read_seeds,
    "permutations": read_permutations,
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


def stored(extracted: Options) -> Holdings:
    layers = choose_layers(extracted.layers, ANY_LAYER)
    return {"pool": extracted.pools, "site": extracted.sites, "layers": layers, "target": ()}


def taken(key: str, options: Mapping[str, Any], held: Holdings) -> Holdings:
    """What a step takes of what the one before it holds, and so holds in turn."""
    own = {}
    for option in ("pool", "site", "target"):
        given = names(options.get(option))
        # Columns are found whatever their case.
        own[option] = tuple(map(str.lower, given) if option == "target" else given) or held[option]
        with naming(f"{key}.{option}"):
            for name in own[option] if held[option] else ():
                one_of(f"--{option}", name, held[option])
    option = "layer" if "layer" in options else "layers"
    with naming(f"{key}.{option}"):
        own["layers"] = choose_layers(options.get(option), held["layers"])
    if options.get("per_head") and "heads" not in own["site"]:
        raise AqstoreError(f"{key}.per_head: the site `heads` is left out. Add it to `site`.")
    return own
