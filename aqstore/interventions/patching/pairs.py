"""Clean and corrupted prompts, from a file of pairs or from the rows of a data set or store."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from aqstore.console import log
from aqstore.errors import AqstoreError, listing
from aqstore.extraction.reading import Reader
from aqstore.interventions.estimates import sampled
from aqstore.interventions.patching.matching import SIDES, matched, usual_sides
from aqstore.interventions.queries import pools_marked_spans
from aqstore.interventions.samples import stored_tokens
from aqstore.interventions.stored_probe import StoredProbe
from aqstore.models.tokens import Tokens
from aqstore.probing.folds import link_groups
from aqstore.prompts import Prompts, load_prompts, read_table
from aqstore.prompts.columns import fold, refuse_empty
from aqstore.prompts.spans import has_marks
from aqstore.store.selection import Where, column, conditions

ANSWERS = ("answer", "distractor")
MARKS = ("clean_span", "corrupted_span")

Read = Callable[[np.ndarray], tuple[list[str], Tokens]]  # some rows, as the model reads them


@dataclass(frozen=True)
class Side:
    rows: pd.DataFrame
    texts: list[str]
    tokens: Tokens


@dataclass(frozen=True)
class Pairs:
    """The index of each side's `rows` is what a message calls them by."""

    clean: Side
    corrupted: Side
    groups: np.ndarray  # numbered from 0

    def __len__(self) -> int:
        return len(self.groups)

    def name(self, chosen: Sequence[int]) -> str:
        places, first = self.clean.rows.index[chosen], chosen[0]
        texts = f"{self.clean.texts[first]!r:.70} and {self.corrupted.texts[first]!r:.70}"
        return f"{places.name}{'s' * (len(chosen) > 1)} {listing(places)} ({texts})"

    def table(self, ends: np.ndarray) -> pd.DataFrame:
        texts = {"clean": self.clean.texts, "corrupted": self.corrupted.texts}
        effects = {"clean_effect": ends[:, 0], "corrupted_effect": ends[:, 1]}
        return pd.DataFrame({"group": self.groups, **texts, **effects})


@dataclass(frozen=True)
class Pairing:
    """The arguments of `patch` that say what its pairs are."""

    reader: Reader
    clean: Where | None
    corrupted: Where | None
    group: str | None
    limit: int
    probe: StoredProbe | None

    def from_dataset(self, dataset: Any, templates: Any, text_column: str | None) -> Pairs:
        if templates is None and not (self.clean or self.corrupted):
            table = read_table(dataset, (*SIDES, *ANSWERS, *MARKS))
            if {*SIDES} & {*map(fold, table)}:
                return self._from_table(
                    table, str(dataset) if isinstance(dataset, str) else "Pairs"
                )
        prompts = load_prompts(dataset, templates=templates, text_column=text_column)
        return self._from_rows(prompts.rows, self._reading(prompts))

    def from_run(self, probe: StoredProbe) -> Pairs:
        """Of the rows that it was trained on."""
        trained = probe.sample.every.sort_index()
        store = probe.store.at(trained.index.to_numpy())
        rows = store.rows

        def read(at: np.ndarray) -> tuple[list[str], Tokens]:
            # Unless a pool needed them, nothing has checked that such columns mark anything.
            if (marking := self._reader(has_marks(rows))).pools != self.reader.pools:
                with suppress(AqstoreError):
                    return stored_tokens(store, store.positions[at], marking)
            return stored_tokens(store, store.positions[at], self.reader)

        return self._from_rows(rows, read, trained["group"].to_numpy())

    def _from_table(self, table: pd.DataFrame, source: str) -> Pairs:
        known = (*SIDES, *ANSWERS, *MARKS)
        table = table.rename(columns=lambda name: fold(name) if fold(name) in known else name)
        if table.columns.has_duplicates or not {*SIDES} <= {*table}:
            raise AqstoreError(
                f"{source} needs one column named clean and one named corrupted, and has "
                f"{listing(table.columns)}."
            )
        for name in table.columns.intersection([*SIDES, *ANSWERS]):
            refuse_empty(table[name], source)
        reads = []
        for side, mark in zip(SIDES, MARKS, strict=True):
            rows = table.filter([side, mark]).rename(columns={mark: "span"})
            reads.append(self._reading(Prompts("", rows.reset_index(drop=True), side)))
        # Pairs of the same two prompts are no independent evidence, whichever is called clean.
        alike = pd.factorize(pd.Series([*map(frozenset, table[[*SIDES]].to_numpy())]))[0]
        every = np.arange(len(table))
        pairs = pd.DataFrame({"clean": every, "corrupted": every, "group": alike})
        return self._chosen(table, pairs, reads)

    def _from_rows(self, rows: pd.DataFrame, read: Read, linked: np.ndarray | None = None) -> Pairs:
        """`linked` are the groups that a probe run gave the rows."""
        if bool(self.clean) != bool(self.corrupted):
            raise AqstoreError("Give both --clean and --corrupted, or neither.")
        given = self.clean and self.corrupted and (self.clean, self.corrupted)
        sides = given or usual_sides(rows, self.probe)
        said = (" and ".join(map(str, conditions(side))) for side in sides)
        log.info("Clean rows have {}, and corrupted rows {}.".format(*said))
        tokenizer = self.reader.checkpoint.tokenizer
        pairs = matched(rows, *sides, lambda word: len(tokenizer.tokenize(f" {word}")))
        if linked is not None:
            pairs["linked"] = linked[pairs["clean"].to_numpy()]
        return self._chosen(rows.set_axis(pd.Index(rows.index + 1, name="row")), pairs, [read] * 2)

    def _chosen(self, rows: pd.DataFrame, pairs: pd.DataFrame, reads: Sequence[Read]) -> Pairs:
        named = pairs["group"]
        if self.group or "group" in rows:
            named = column(rows, self.group or "group").iloc[pairs["clean"].to_numpy()]
        groups = pd.factorize(named, use_na_sentinel=False)[0]
        if "linked" in pairs and not self.group:
            groups = link_groups([pd.Series(groups), pairs["linked"]], len(pairs))
        if len(kept := sampled(groups, self.limit)) < len(pairs):
            log.warning(f"Using {len(kept):,} of {len(pairs):,} pairs. For more, raise --limit.")
        places = (pairs[side].to_numpy()[kept] for side in SIDES)
        clean, corrupted = (
            Side(rows.iloc[at], *read(at)) for at, read in zip(places, reads, strict=True)
        )
        return Pairs(clean, corrupted, pd.factorize(groups[kept])[0])

    def _reader(self, marked: bool) -> Reader:
        marked &= self.reader.checkpoint.tokenizer.is_fast
        return replace(
            self.reader, pools=(*dict.fromkeys([*self.reader.pools, *["word"] * marked]),)
        )

    def _reading(self, prompts: Prompts) -> Read:
        self._require_pooled_alike(prompts)
        reader = replace(self._reader(prompts.has_spans), chat=self.reader.chat or prompts.is_chat)
        tokens = reader.tokens(read := reader.texts(prompts))
        return lambda at: ([read.texts[row] for row in at], tokens.take(at))

    def _require_pooled_alike(self, prompts: Prompts) -> None:
        """In a chat, the `word` pool takes a marked span if there is one, and else a message."""
        if not self.probe or "word" not in self.reader.pools or self.reader.role:
            return
        if pools_marked_spans(self.probe.store) != prompts.has_spans:
            raise AqstoreError(
                f"These prompts mark a span, but {self.probe} reads a whole message. Give prompts "
                "with no span, or choose another --pool."
                if prompts.has_spans
                else f"These prompts mark no span for {self.probe} to read. Add the columns "
                "clean_span and corrupted_span to a file of pairs, and span to any other."
            )
