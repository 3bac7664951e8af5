"""The errors that aqstore raises on purpose. The CLI prints them without a traceback."""

from collections.abc import Iterable, Sequence


class AqstoreError(Exception):
    """Something the user can put right. The message names the cause and the remedy."""


class DamagedStoreError(AqstoreError):
    """Files of a store are not what its manifest says. `args` has a line for each."""

    remedy = "Fetch the store again, or repeat the `aqstore extract` that made it."

    def __str__(self) -> str:
        return "\n".join([*self.args, self.remedy])


class NotFiniteError(AqstoreError):
    """Activations hold NaN or infinity. `rows` are positions in the store; `array` is a name."""

    def __init__(self, rows: Sequence[int], layer: int, array: str) -> None:
        super().__init__(rows, layer, array)
        self.rows, self.layer, self.array = rows, layer, array

    def __str__(self) -> str:
        return (
            f"Activations are not finite at layer {self.layer} of {self.array}, in "
            f"{row_numbers(self.rows)}. If they overflowed float16, start anew in float32."
        )


def listing(items: Iterable[object], limit: int = 12) -> str:
    """Items for a message, cut short where there are many."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def row_numbers(positions: Iterable[int]) -> str:
    """Rows for a message, counted as people count them."""
    return f"row {listing(position + 1 for position in positions)} (counting from 1)"
