"""Score records as tidy tables."""

import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

Record = dict[str, Any]

NUMBERS = re.compile(
    r".*(value|_low|_high)|head|alpha|c|std|chance|constant|tfidf|bow|length|headline|p|p_corrected"
)
SCORE = ("target", "site", "pool", "layer", "head", "metric")


def frame(records: Iterable[Record]) -> pd.DataFrame:
    """A number that is null throughout is still a number."""
    table = pd.DataFrame(records)
    untyped = (name for name, kind in table.dtypes.items() if kind.kind == "O")
    return table.astype({name: float for name in untyped if NUMBERS.fullmatch(str(name))})


def breakdown(records: list[Record]) -> pd.DataFrame:
    return frame(
        {key: record[key] for key in (*SCORE, "test")} | {"level": level, "value": value}
        for record in records
        for level, value in record.get("by", {}).items()
    )


def transfer(records: list[Record]) -> pd.DataFrame:
    """It is of the training rows, so each test set's records have the same."""
    matrices = {tuple(r[key] for key in SCORE): r["transfer"] for r in records if "transfer" in r}
    return frame(
        dict(zip(SCORE, score, strict=True)) | {"train": train, "test": test, "value": value}
        for score, matrix in matrices.items()
        for train, values in matrix.items()
        for test, value in values.items()
    )
