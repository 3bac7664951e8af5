"""The most that a file of prompts or labels may hold. Each is far above real use."""

from aqstore.errors import AqstoreError

CHARACTERS = 10_000_000  # of a prompt, a cell or a line: over two million tokens
COLUMNS = 10_000
TOO_LONG = f"longer than the limit of {CHARACTERS:,} characters. Split or shorten it."


def require_few_columns(count: int, source: str) -> None:
    if count > COLUMNS:
        raise AqstoreError(
            f"{source} has {count:,} columns, and the limit is {COLUMNS:,}. Give a row for each "
            "prompt, and a column for each label."
        )
