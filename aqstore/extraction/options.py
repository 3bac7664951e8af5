"""The options of an extraction, stated once for `extract` and `dry_run`."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import wraps
from os import PathLike
from typing import Any

import torch

from aqstore.errors import AqstoreError
from aqstore.extraction.transforms import TRANSFORMS
from aqstore.models.pools import POOLS
from aqstore.models.self_check import BATCHINGS
from aqstore.models.sites import SITES
from aqstore.store.recipe import Recipe
from aqstore.store.selection import Layers, Names, names, one_of


@dataclass(frozen=True)
class Options:
    """The flags of `aqstore extract`, and what only Python can pass."""

    model: str | PathLike[str] | torch.nn.Module  # a Hub id, a folder, or loaded with `tokenizer`
    dataset: Any = "quality-en"  # a name, path, glob, DataFrame, `datasets` object or list
    _: KW_ONLY
    templates: str | PathLike[str] | Sequence[str] | None = None
    text_column: str | None = None
    streaming: bool = False
    limit: int | None = None
    chat: bool = False
    role: str | None = None
    truncate: str | None = None
    transform: str | None = None
    target: Names | None = None
    group: str | None = None
    pool: Names | None = None
    site: Names | None = None
    layers: Layers | None = None
    tokenizer: Any = None
    revision: str | None = None
    random_weights: bool = False
    trust_remote_code: bool = False
    device: str | torch.device | None = None
    dtype: str | torch.dtype | None = None
    memory: int | str | None = None
    batching: str = "auto"
    compile: bool | None = None
    ranks: bool = True  # False works alone, even in a process that a launcher started
    append: bool = False
    overwrite: bool = False
    out: str | PathLike[str] | None = None

    def __post_init__(self) -> None:
        one_of("--batching", self.batching, BATCHINGS)
        if self.truncate is not None:
            one_of("--truncate", self.truncate, ("left", "right"))
        if self.transform is not None:
            one_of("--transform", self.transform, TRANSFORMS)
        if self.streaming and self.templates is not None:
            raise AqstoreError("A lexicon is read whole. Leave out --streaming, or --templates.")
        if self.append and not self.out:
            raise AqstoreError("--append needs --out, the store to add the rows to.")
        if self.append and self.overwrite:
            raise AqstoreError("--append adds to a store and --overwrite replaces it. Give one.")
        for pool in self.pools or [""]:
            one_of("--pool", pool, POOLS)
        if not self.sites or not all(self.sites):
            one_of("--site", "", SITES)
        if self.compile and not self.compilable:
            raise AqstoreError("Only the sites resid and final can be read with --compile.")

    @property
    def compilable(self) -> bool:
        """Compiled blocks share one graph, which does not see the hooks inside each of them."""
        return set(self.sites) <= {"resid", "final"}

    @property
    def pools(self) -> tuple[str, ...]:
        return _in_order(("mean", "last") if self.pool is None else self.pool, POOLS)

    @property
    def sites(self) -> tuple[str, ...]:
        return _in_order("resid" if self.site is None else self.site, SITES)

    def following(self, recipe: Recipe) -> "Options":
        """With a stored recipe's choices wherever none was made."""
        stored = {"pool": recipe.pools, "site": recipe.sites, "layers": recipe.layers}
        stored |= {"role": recipe.role, "truncate": recipe.truncate}  # type: ignore[dict-item]
        unmade: dict[str, Any] = {k: v for k, v in stored.items() if getattr(self, k) is None}
        return replace(self, chat=self.chat or bool(recipe.chat), **unmade)


def _in_order(given: Names, known: Sequence[str]) -> tuple[str, ...]:
    """The order in which names were typed is no part of a recipe."""
    chosen = names(given)
    return (*(name for name in known if name in chosen), *sorted({*chosen} - {*known}))


def taking[**P, R](
    options: Callable[P, Options],
) -> Callable[[Callable[[Options], R]], Callable[P, R]]:
    """Give a function of the options their own arguments, for callers and for `help`."""

    def decorate(function: Callable[[Options], R]) -> Callable[P, R]:
        @wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            return function(options(*args, **kwargs))

        returns = inspect.signature(function).return_annotation
        signature = inspect.signature(options).replace(return_annotation=returns)
        call.__signature__ = signature  # type: ignore[attr-defined]
        return call

    return decorate
