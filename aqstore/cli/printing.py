"""What every table in the terminal is made of."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from aqstore.console import printable

Record = dict[str, Any]


def terminal() -> Console:
    # Names come from users' files, so nothing in them is markup.
    return Console(markup=False, emoji=False, highlight=False)


def grouped(records: Iterable[Record], *keys: str) -> dict[tuple, list[Record]]:
    groups: dict[tuple, list[Record]] = {}
    for record in records:
        groups.setdefault(tuple(record.get(key) for key in keys), []).append(record)
    return groups


def figure(value: float | None, spread: float | None = None) -> str:
    if value is None:
        return "n/a"
    return f"{value:z.3f}" if spread is None else f"{value:z.3f} ±{spread:.3f}"


def titled(text: str) -> Text:
    return Text(f"\n{printable(text)}", style="bold")


def table_of(headings: Iterable[str], lines: Iterable[Sequence[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(printable(heading), justify="right", overflow="fold")
    for line in lines:
        table.add_row(*map(printable, line), style="bold" if line[-1] == "* best" else None)
    return table


def place(cell: Record) -> str:
    return f"{cell['layer']}" + f" head {cell.get('head')}" * (cell.get("head") is not None)
