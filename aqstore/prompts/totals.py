"""The totals and notes that people put below a table. Totals are told from data by adding up."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import isclose

from aqstore.console import log
from aqstore.errors import AqstoreError
from aqstore.prompts.headers import FIGURE, filled
from aqstore.prompts.pieces import Record
from aqstore.prompts.text import File

MOST_TOTALS = 5
TOTAL = re.compile(
    r"\s*(?:(?:grand )?total[se]?|totaal|sum(?:me|a)?|somme|gesamt|итого|合[计計]"
    r"|average|mean|count)\W*",
    re.IGNORECASE,
)
NOTE = re.compile(r"\s*(?:sources?|notes?|quelle|fuente) ?:", re.IGNORECASE)


def without_totals(read: Callable[[], Iterator[Record]], file: File, unit: str) -> Iterator[Record]:
    """The rows that `read` gives, less any at the end that add up or annotate those above."""
    held: list[Record] = []
    for record in read():
        if _may_be_total(record[1]) or _may_be_note(record[1]):
            held.append(record)
            if len(held) > MOST_TOTALS:
                yield held.pop(0)
            continue
        if held:
            yield from held
            held = []
        yield record
    skipped: set[int] = set()
    for record in held:  # rare, so the rows above are left to another pass
        place, row, _ = record
        above = (own for at, own, _ in read() if at < place and at not in skipped)
        note = _may_be_note(row)
        footer, among = (_stands_out(above), False) if note else _adds_up(row, above)
        if not footer:
            yield record
        elif among:
            raise AqstoreError(
                f"{file.name}, {unit} {place}: {filled(row)[0]!r} may be data, or a summary of "
                "the rows above. Remove it, or if it is data move it up."
            )
        else:
            skipped.add(place)
            what, it = ("a note", "it") if note else ("totals", "them")
            file.note(f"has {what} in {unit} {place}; skipped {it}.", log.warning)


def _may_be_note(row: Sequence[str]) -> bool:
    return bool(NOTE.match(row[0])) and len(filled(row)) == 1


def _stands_out(above: Iterable[Sequence[str]]) -> bool:
    """Whether a note differs from all the data, which has more cells and starts otherwise."""
    return {len(filled(row)) > 1 and not NOTE.match(row[0]) for row in above} == {True}


def _may_be_total(row: Sequence[str]) -> bool:
    """A word such as Total, and then only numbers."""
    if row[0] and not TOTAL.fullmatch(row[0]):  # nearly every row ends here
        return False
    label, *figures = filled(row)
    return bool(TOTAL.fullmatch(label) and figures) and all(map(FIGURE.fullmatch, figures))


def _adds_up(total: Sequence[str], rows: Iterable[Sequence[str]]) -> tuple[bool, bool]:
    """Whether every figure sums up its column, and whether every one could be a value in it."""
    columns: dict[int, list[str]] = {
        at: [] for at, own in enumerate(total) if FIGURE.fullmatch(own)
    }
    for row in rows:
        for at, cells in columns.items():
            cells += filled(row[at : at + 1])
    sums = among = True
    for at, cells in columns.items():
        figure, values = _number(total[at]), [*map(_number, filter(FIGURE.fullmatch, cells))]
        # Of text, a sheet gives the count. It adds before it rounds, so its sums are only near.
        counts = not values or "count" in filled(total)[0].lower()
        wanted = [len(cells)] if counts else [sum(values), sum(values) / len(values)]
        sums &= len(cells) > 1 and any(isclose(figure, own, rel_tol=0.01) for own in wanted)
        among &= bool(values) and min(values) <= figure <= max(values)
    return sums, among


def _number(figure: str) -> float:
    return float(figure.replace(",", ".").replace("−", "-"))
