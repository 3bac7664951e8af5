"""What a config may hold. A command's options are read off its function's signature."""

import inspect
import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from difflib import get_close_matches
from functools import cache, partial
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidationError,
    create_model,
)

import aqstore
from aqstore.errors import AqstoreError, listing
from aqstore.workflows.config_checks import check_value
from aqstore.workflows.config_files import read_yaml

Entry = dict[str, Any]

# The study's to give. A config may be a stranger's, so it cannot vouch for a model's code.
RESERVED = {"store", "stores", "results", "names", "out", "append", "overwrite", "ranks"}
RESERVED |= {"answers_out", "model", "tokenizer", "revision", "trust_remote_code"}
PROMPT_KEYS = ("dataset", "templates", "text_column", "limit")
NAME = re.compile(r"\w(?:[\w.-]*\w)?")
WANTED = {"bool": "true or false", "int": "a whole number", "float": "a number"}
WANTED |= {"string": "one value", "list": "a list", "dict": "names, each with its settings"}


def read_config(path: Path) -> Entry:
    try:
        return _schema().validate_python(read_yaml(path))
    except ValidationError as error:
        mistakes = [f"{path}: {_explained(mistake)}" for mistake in error.errors()]
        raise AqstoreError("\n".join(dict.fromkeys(mistakes))) from None


@cache
def _schema() -> TypeAdapter[Entry]:
    extract, name = _options("extract"), Annotated[str, AfterValidator(_name)]
    texts = Annotated[list[str], BeforeValidator(_listed), Field(min_length=1)]
    own: Entry = {"model": str, "name": name, "revisions": texts, "revision": str, "tokenizer": str}
    own |= {key: kind for key, kind in extract.items() if key not in PROMPT_KEYS}
    model = _section(own, short="model", required="model")
    dataset = _section(extract | {"validate": _optional("validate")}, short="dataset")
    probe = _section(_options("probe") | {"datasets": texts, "analyze": _optional("analyze")})
    comparison = _section(_options("compare") | {"probes": texts})

    def named(section: Any) -> Any:
        entries = dict[name, section]  # type: ignore[valid-type]
        return Annotated[entries, Field(min_length=1), AfterValidator(_distinct)]

    top = {
        "models": Annotated[list[model], BeforeValidator(_listed)],  # type: ignore[valid-type]
        "datasets": named(dataset),
        "extract": _section(extract),
        "merge": _optional("merge"),
        "probes": named(probe),
        "compare": named(comparison),
        "out": Annotated[str, Field(min_length=1)] | None,
    }
    return TypeAdapter(_section(top))


def _options(command: str) -> Entry:
    parameters = inspect.signature(getattr(aqstore, command)).parameters
    return {
        key: Annotated[_kind(own.annotation) | None, AfterValidator(partial(_check, command, key))]
        for key, own in parameters.items()
        if key not in RESERVED
    }


def _kind(annotation: Any) -> Any:
    """What a file may give for a parameter of this type. As with flags, text mostly does."""
    is_union = get_origin(annotation) in (Union, UnionType)
    kinds = set(get_args(annotation) if is_union else [annotation]) - {NoneType}
    if kinds == {int}:
        return Annotated[int, BeforeValidator(_whole)]
    if kinds in ({bool}, {float}):
        return kinds.pop()
    origins = {get_origin(kind) or kind for kind in kinds}
    if any(issubclass(list, origin) for origin in origins if isinstance(origin, type)):
        return Annotated[Any, AfterValidator(partial(_several, Mapping in origins))]
    return Annotated[str, Field(min_length=1)]


def _section(keys: Entry, short: str | None = None, required: str | None = None) -> Any:
    """A mapping with any of these keys. One value alone stands for the key `short`."""

    def known(given: Any) -> Entry:
        given = {short: given} if short and given and isinstance(given, str) else given or {}
        if not isinstance(given, dict):
            raise ValueError(f"takes keys with values, and not {given!r:.60}.")
        given = {str(key).replace("-", "_"): value for key, value in given.items()}
        for key in (key for key in given if key not in keys):
            raise ValueError(f"there is no key {key}. {_advice(key, keys)}")
        if required and required not in given:
            raise ValueError(f"the key {required} is missing. Add it.")
        return given

    def plain(section: Any) -> Entry:
        return {key[4:]: value for key, value in section if key in section.model_fields_set}

    # With a prefix, as pydantic's models have a `validate` of their own.
    fields: Entry = {f"key_{key}": (kind, Field(None, alias=key)) for key, kind in keys.items()}
    return Annotated[create_model("Keys", **fields), BeforeValidator(known), AfterValidator(plain)]


def _optional(command: str) -> Any:
    """A step's options, or `true` for its defaults. For `false`, None."""

    def switched(given: Any) -> Any:
        if isinstance(given, dict):
            return given
        with suppress(ValidationError):
            return {} if TypeAdapter(bool).validate_python(given) else None
        raise ValueError(f"takes true, false or the options of `aqstore {command}`.")

    return Annotated[_section(_options(command)) | None, BeforeValidator(switched)]


def _advice(key: str, keys: Entry) -> str:
    if key == "trust_remote_code":
        return "If you trust the models, give `aqstore run` the flag --trust-remote-code."
    if close := get_close_matches(key.lower(), keys, 1):
        return f"Did you mean {close[0]}?"
    return f"The keys here are {listing(keys, 40)}."


def _check(command: str, key: str, value: Any) -> Any:
    try:
        if value is not None:
            check_value(command, key, value)
    except AqstoreError as error:
        raise ValueError(str(error)) from None
    return value


def _name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise ValueError("a name is a folder's too. Use letters and digits, with . - _ between.")
    return name


def _distinct(named: Entry) -> Entry:
    if len({name.casefold() for name in named}) < len(named):
        raise ValueError("two names differ only in case, and may be one folder. Change one.")
    return named


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


def _whole(given: Any) -> Any:
    """1e4 is a whole number."""
    written = isinstance(given, str) and re.fullmatch(r"\d+(\.\d+)?[eE]\+?\d{1,2}", given)
    return Decimal(given) if written else given


def _several(conditions: bool, given: Any) -> Any:
    def flat(value: Any) -> bool:
        parts = _listed(value)
        return bool(value) and isinstance(parts, list) and all(isinstance(p, str) for p in parts)

    by_column = conditions and isinstance(given, dict) and given
    if flat(given) or (by_column and all(own is None or flat(own) for own in given.values())):
        return given
    raise ValueError(f"takes a value or a list of them, and not {given!r:.60}.")


def _explained(mistake: Any) -> str:
    parts = (part for part in mistake["loc"] if part != "[key]")
    key = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in parts).lstrip(".")
    if mistake["type"] == "value_error":
        problem = str(mistake["ctx"]["error"])
    elif mistake["input"] in (None, "") or mistake["type"].endswith("too_short"):
        problem = "is empty. Fill it in, or leave it out."
    else:
        wanted = WANTED.get(mistake["type"].partition("_")[0], "another value")
        problem = f"takes {wanted}, and not {mistake['input']!r:.60}."
    return f"{key}: {problem}" if key else problem
