"""How a store's values came to be."""

from collections.abc import Iterator

from pydantic import PositiveInt

from aqstore.store.files import Frozen

STREAM = "stream"  # in place of the digest of prompts that are not known in advance


class Recipe(Frozen, frozen=True):
    """All that decides an extraction's values, and nothing else."""

    weights: str
    tokenizer: str
    dtype: str
    sites: tuple[str, ...]
    pools: tuple[str, ...]
    layers: tuple[int, ...]
    truncate: str | None = None
    chat: str | None = None
    role: str | None = None
    prompts: str
    columns: dict[str, str]

    def differences(self, other: "Recipe") -> Iterator[str]:
        """Where this, the stored recipe, differs from `other`."""
        yield from self.method_differences(other)
        if self.prompts != other.prompts:
            yield "the prompts"
        else:
            yield from changed_columns(self.columns, other.columns)

    def method_differences(self, other: "Recipe") -> Iterator[str]:
        """The differences that would give the same prompt other values."""
        for field in Recipe.model_fields:
            stored, asked = getattr(self, field), getattr(other, field)
            if stored != asked and field not in ("prompts", "columns"):
                label = {"weights": "model weights", "chat": "chat template"}.get(field, field)
                yield f"{label} (stored {_plain(stored)}, asked {_plain(asked)})"


def changed_columns(stored: dict[str, str], asked: dict[str, str]) -> list[str]:
    changed = {name for name, _ in stored.items() ^ asked.items()}
    return [f"column '{name}'" for name in sorted(changed)]


def _plain(value: str | tuple[object, ...] | None) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else value or "none"


class Provenance(Frozen, frozen=True):
    """Where the values came from, for people. Resuming compares none of it."""

    model: str | None = None
    tokenizer: str | None = None
    dataset: str | None = None
    device: str | None = None
    batching: str | None = None
    libraries: dict[str, str]


class Part(Frozen, frozen=True):
    """Rows that were appended, with the digests that their own recipe had."""

    dataset: str | None
    rows: PositiveInt
    prompts: str
    columns: dict[str, str]
