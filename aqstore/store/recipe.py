"""How a store's values came to be."""

from collections.abc import Iterable, Iterator

from pydantic import PositiveInt

from aqstore.store.files import Frozen

STREAM = "stream"  # in place of the digest of prompts that are not known in advance
MERGED = "merged:"  # before a digest of the sources, so that no data set's prompts match it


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
            changed = {name for name, _ in self.columns.items() ^ other.columns.items()}
            yield from (f"column '{name}'" for name in sorted(changed))

    def method_differences(
        self, other: "Recipe", wording: str = "stored {}, asked {}"
    ) -> Iterator[str]:
        """The differences that would give the same prompt other values."""
        for field in Recipe.model_fields:
            stored, asked = getattr(self, field), getattr(other, field)
            # A run that may not truncate refuses long prompts, so it agrees with one that may.
            harmless = field == "truncate" and not (stored and asked)
            if stored != asked and not harmless and field not in ("prompts", "columns"):
                label = {"weights": "model weights", "chat": "chat template"}.get(field, field)
                yield f"{label} ({wording.format(_plain(stored), _plain(asked))})"

    def truncating_as(self, other: "Recipe | None") -> "Recipe":
        """This recipe, once rows made by `other` have joined its own."""
        side = other and other.truncate
        return self.model_copy(update={"truncate": side}) if side else self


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


class Source(Frozen, frozen=True):
    """A store that rows were copied from. `address` is a public URL, or else only its name."""

    address: str
    digest: str
    lineage: str
    dataset: str | None
    rows: PositiveInt
    where: tuple[str, ...] = ()


class Labels(Frozen, frozen=True):
    """Columns that were added or replaced after extraction, from the `file` of that name."""

    file: str | None
    key: tuple[str, ...]
    columns: tuple[str, ...]


def labelled(labels: Iterable[Labels]) -> list[str]:
    """The columns that no data set gives as they are stored."""
    return [*dict.fromkeys(name for entry in labels for name in entry.columns)]
