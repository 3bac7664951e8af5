"""`validate`: ask a store's model its prompts, grade the answers, and keep both as columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from aqstore.console import log, progress
from aqstore.errors import AqstoreError, listing
from aqstore.extraction.job import extract
from aqstore.interventions.grading import CORRECT, GRADES, grade
from aqstore.interventions.questions import Questions, accepted_answers, put_questions
from aqstore.interventions.store_model import Model, StoreModel, store_model
from aqstore.interventions.subject import loaded
from aqstore.models import kernels
from aqstore.models.generation import Answer, require_generator
from aqstore.store.manifest import Manifest
from aqstore.store.pieces import Origin
from aqstore.store.places import writable_folder
from aqstore.store.reader import Store, open_store
from aqstore.store.recipe import labelled
from aqstore.store.replacing import holds_store
from aqstore.workflows.keys import ROW
from aqstore.workflows.labelling import labelling, set_columns

COLUMNS = ("model_answer", "grade", "correct")
ANSWERED = "prompt_and_answer"  # the text column of a store of answers
MAKER = "aqstore validate"  # begins the store's record of these columns


def validate(
    store: str | PathLike[str],
    *,
    answers: str | None = None,
    frame: str | None = None,
    chat: bool | None = None,
    max_tokens: int = 32,
    prefix: str = "",
    answers_out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    model: Model | None = None,
    tokenizer: Any = None,
    trust_remote_code: bool = False,
    device: str | torch.device | None = None,
    memory: int | str | None = None,
) -> pd.DataFrame:
    """Add the columns `model_answer`, `grade` and `correct`, each after any `prefix`.

    `answers` names the column of accepted answers. `correct` is missing where there are none.
    `answers_out` is a second store, of each prompt with its answer, pooled over the answer.
    Returns the share of each grade by `tier` and `label`, where the store has those.
    """
    if not isinstance(max_tokens, int | np.integer) or max_tokens < 1:
        raise AqstoreError(f"--max-tokens takes a number, 1 or more, and not {max_tokens!r}.")
    if answers_out:
        _require_room(writable_folder(answers_out), writable_folder(store), overwrite)
    names = [prefix + name for name in COLUMNS]
    with labelling(store) as origin:
        opened = Store(origin.place, origin.manifest)
        with store_model(opened, model, tokenizer, trust_remote_code, device, memory) as source:
            require_generator(source.checkpoint)
            _require_free(origin.manifest, names)
            accepted = accepted_answers(opened.rows, answers)
            questions = put_questions(source, frame, chat)
            log.info(f"Putting the prompts to the model {questions}.")
            written = _answers(source, questions, max_tokens)
            graded = _graded(questions, written, accepted)
            record = f"{MAKER}, {questions}, to {max_tokens} tokens"
            set_columns(_ByRow(origin, graded.rename_columns(names), record))
            if answers_out:
                options = {"device": device, "memory": memory, "overwrite": overwrite}
                _extract_answers(source, questions, written, names[2], answers_out, options)
    return _shares(opened.rows, graded["grade"].to_numpy())


def _require_room(out: Path, store: Path, overwrite: bool) -> None:
    """Before any work: the store's answers would be replaced, and those in `out` left behind."""
    if out.resolve().is_relative_to(store.resolve()):
        raise AqstoreError("--answers-out is a second store. Give it a folder outside the first.")
    if holds_store(out) and not overwrite:
        raise AqstoreError(
            f"{out} is a store already. Choose another --answers-out, or give --overwrite."
        )


def _require_free(manifest: Manifest, names: list[str]) -> None:
    makers = {name: entry.file for entry in manifest.labels for name in labelled([entry])}
    own = {name for name, maker in makers.items() if str(maker).startswith(MAKER)}
    if taken := [
        name
        for name in manifest.columns
        if name.lower() in map(str.lower, names) and name not in own
    ]:
        raise AqstoreError(
            f"The store has its own column {listing(taken)}, which is kept. Give the new columns "
            "other names with --prefix, such as --prefix my_."
        )


def _answers(source: StoreModel, questions: Questions, max_tokens: int) -> list[Answer]:
    checkpoint, longest = source.checkpoint, max(map(len, questions.ids)) + max_tokens
    with (
        loaded(checkpoint, source.room, longest) as subject,
        kernels.fast_kernels(subject.whole, subject.engine.placement.reorder),
        progress("Answering", len(questions.ids), "rows") as bar,
    ):
        source.require_same(subject.engine, source.store.arrays())
        written = subject.generator(max_tokens).answers(questions.ids, bar.update)
    if cut := sum(not answer.ended for answer in written):
        log.info(f"{cut:,} answers had not ended their first line by --max-tokens {max_tokens}.")
    return written


def _graded(questions: Questions, written: list[Answer], accepted: list[list[str]]) -> pa.Table:
    texts = [answer.text.strip() for answer in written]
    grades = [*map(grade, texts, accepted, questions.asked)]
    right = [own == CORRECT if known else None for own, known in zip(grades, accepted, strict=True)]
    return pa.table([texts, grades, pa.array(right, pa.bool_())], names=COLUMNS)


@dataclass
class _ByRow:
    """New columns, with a value for each row in turn."""

    origin: Origin
    values: pa.Table
    name: str | None
    label: str = "the grading"
    key: tuple[str, ...] = (ROW,)

    def matches(self) -> Iterator[tuple[pa.Table, np.ndarray]]:
        for number, table in enumerate(self.origin.tables.each()):
            yield table, np.r_[self.origin.manifest.span(number)]


def _extract_answers(
    source: StoreModel,
    questions: Questions,
    written: list[Answer],
    target: str,
    out: str | PathLike[str],
    options: dict[str, Any],
) -> None:
    store, recipe = open_store(source.store.path), source.recipe
    texts = pd.Series([text + a.text for text, a in zip(questions.texts, written, strict=True)])
    sizes = np.array([len(answer.text.strip()) for answer in written])
    marks = {"span_start": texts.str.len() - sizes, "span_end": texts.str.len()}
    rows = store.rows.assign(**{ANSWERED: texts}, **marks)[sizes > 0]
    if rows.empty:
        raise AqstoreError(f"Every answer is empty, so {out} is not made. Try another --frame.")
    if len(rows) < len(store):
        log.info(f"{out} leaves out {len(store) - len(rows):,} rows whose answer is empty.")
    extract(
        source.checkpoint,  # type: ignore[arg-type]
        rows,
        text_column=ANSWERED,
        target=target,
        group=store.manifest.group,
        pool="word,last",
        site=recipe.sites,
        layers=recipe.layers,
        dtype=recipe.dtype,
        truncate="left",
        ranks=False,
        out=out,
        **options,
    )


def _shares(rows: pd.DataFrame, grades: np.ndarray) -> pd.DataFrame:
    columns = (rows[name] for name in ("tier", "label") if name in rows)
    keys = [own for own in columns if own.map(pd.api.types.is_scalar).all()]  # not one a token
    marks = pd.DataFrame({name: grades == name for name in GRADES})
    groups = marks.groupby(keys or np.zeros(len(rows)), dropna=False, sort=False, observed=True)
    return groups.mean().assign(rows=groups.size())[["rows", *GRADES]].reset_index(drop=not keys)
