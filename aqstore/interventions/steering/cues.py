"""The prompts to steer, and the tokens whose probabilities are followed."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from aqstore.console import log
from aqstore.errors import AqstoreError, listing
from aqstore.extraction.reading import Reader
from aqstore.interventions import next_tokens
from aqstore.interventions.estimates import sampled
from aqstore.interventions.queries import trained_templates
from aqstore.interventions.samples import stored_tokens
from aqstore.interventions.stored_probe import StoredProbe
from aqstore.models import anatomy, chat
from aqstore.models.checkpoint import Checkpoint
from aqstore.models.tokens import Tokens, tokenise
from aqstore.probing.settings import USUAL_GROUPS
from aqstore.prompts import Prompts, load_prompts
from aqstore.prompts.lexicon import SLOT
from aqstore.store.templates import WORD

FOLLOWED = 5  # tokens of a kind, where the user names none
END_SHARE, MOST_CANDIDATES = 0.2, 200  # of a lexicon's words, at either end


@dataclass(frozen=True)
class Cues:
    """`tokens` mark where each prompt asks for a token."""

    texts: list[str]
    tokens: Tokens
    groups: np.ndarray

    @classmethod
    def of(
        cls, probe: StoredProbe, reader: Reader, dataset: Any, text_column: str | None, limit: int
    ) -> "Cues":
        """By default a lexicon's templates with the slot open, or else the store's own prompts."""
        reader, every = replace(reader, pools=("last",), role=None), probe.sample.every
        checkpoint = reader.checkpoint
        if dataset is not None:
            prompts = load_prompts(dataset, text_column=text_column)
            groups = _groups(prompts)
            prompts = replace(prompts, rows=prompts.rows.iloc[kept := _sampled(groups, limit)])
            reader = replace(reader, chat=reader.chat or prompts.is_chat)
            texts, tokens = (read := reader.texts(prompts)).texts, reader.tokens(read)
        elif slots := _open_slots(probe, reader):
            kept = _sampled(groups := np.arange(len(slots)), limit)
            texts = [slots[number] for number in kept]
            cut = reader.truncate and anatomy.context_length(checkpoint.config)
            truncate = (str(reader.truncate), cut) if cut else None
            tokens = tokenise(checkpoint.tokenizer, texts, templated=reader.chat, truncate=truncate)
        else:
            kept = _sampled(groups := every["group"].to_numpy(), limit)
            texts, tokens = stored_tokens(probe.store, every.index.to_numpy()[kept], reader)
        asking = next_tokens.asking(checkpoint, tokens, texts)
        return cls(texts, asking, pd.factorize(groups[kept])[0])


def _sampled(groups: np.ndarray, limit: int) -> np.ndarray:
    if len(kept := sampled(groups, limit)) < len(groups):
        log.warning(f"Using {len(kept):,} of {len(groups):,} prompts. For more, raise --limit.")
    return kept


def _groups(prompts: Prompts) -> np.ndarray:
    name = next((own for own in USUAL_GROUPS if own in prompts.rows), prompts.text_column)
    return pd.factorize(prompts.rows[name], use_na_sentinel=False)[0]


def _open_slots(probe: StoredProbe, reader: Reader) -> list[str]:
    """The templates that trained the probe, as the model read them, each asking for its word."""
    tokenizer, trained = reader.checkpoint.tokenizer, probe.sample.every.index.to_numpy()
    continues, texts = anatomy.continues(reader.checkpoint.config), []
    for template, _ in trained_templates(probe.store, trained):
        if template.lstrip().startswith(SLOT) if continues else template.count(SLOT) > 1:
            continue
        turn = [{"role": "user", "content": template}]
        before, _, after = (chat.render(tokenizer, turn) if reader.chat else template).partition(
            SLOT
        )
        texts.append(before.rstrip() if continues else f"{before}{tokenizer.mask_token}{after}")
    return [*dict.fromkeys(texts)]


@dataclass(frozen=True)
class Followed:
    """Tokens, each an `answer` that the direction should favour, a `distractor`, or neither."""

    words: list[str]
    kinds: list[str | None]
    ids: np.ndarray  # (prompt, word)
    remarks: list[str] = field(default_factory=list)

    @classmethod
    def named(
        cls, checkpoint: Checkpoint, cues: Cues, answers: Sequence[str], distractors: Sequence[str]
    ) -> "Followed":
        words = [*answers, *distractors]
        if not all(word.strip() for word in words):
            raise AqstoreError("An --answer or a --distractor is empty. Remove it.")
        found = [
            next_tokens.first_tokens(checkpoint, cues.texts, [w] * len(cues.texts)) for w in words
        ]
        ids = np.column_stack([own for own, _ in found])
        if (np.diff(np.sort(ids, axis=1)) == 0).any():
            raise AqstoreError(f"Two of {listing(map(repr, words))} begin with the same token.")
        longer = [repr(word) for _, own in found for word in own]
        kinds: list[str | None] = [*["answer"] * len(answers), *["distractor"] * len(distractors)]
        return cls(
            words, kinds, ids, [f"Only the first token counts of {listing(longer)}."] * bool(longer)
        )

    @classmethod
    def usual(
        cls,
        checkpoint: Checkpoint,
        cues: Cues,
        probe: StoredProbe,
        toward: int | None,
        chances: np.ndarray,
    ) -> "Followed":
        """The likeliest, by the unsteered `chances`, of the words at each end of a lexicon; or
        without one, the likeliest tokens."""
        ends = []
        for words in _ends(probe, toward):
            single: dict[tuple[int, ...], str] = {}
            for word in words:
                spelt = next_tokens.spelt(checkpoint, cues.texts, [word] * len(cues.texts))
                if all(len(own) == 1 for own in spelt):
                    single.setdefault(tuple(own[0] for own in spelt), word)
            likeliest = sorted(single, key=lambda ids: -chances[[*ids]].mean())[:FOLLOWED]
            ends.append([single[ids] for ids in likeliest])
        if ends and all(ends):
            return cls.named(checkpoint, cues, *ends)
        ids = np.argsort(-chances)[:FOLLOWED]
        words = [checkpoint.tokenizer.decode([own]) for own in ids.tolist()]
        if len({*words} - {""}) < len(words):  # some tokenizers drop the space that parts two
            words = checkpoint.tokenizer.convert_ids_to_tokens(ids.tolist())
        remark = "These are the likeliest tokens. Name others with --answer and --distractor."
        return cls(words, [None] * len(ids), np.tile(ids, (len(cues.texts), 1)), [remark])


def _ends(probe: StoredProbe, toward: int | None) -> list[list[str]]:
    """The words that the direction points to, and those that it points from."""
    rows = probe.sample.rows
    if WORD not in rows:
        return []
    rows = rows.dropna(subset=WORD)
    truth = probe.sample.encoded(rows["truth"])
    values = pd.Series(truth if toward is None else truth == toward, dtype=float)
    means = values.groupby(rows[WORD].astype(str).to_numpy()).mean().sort_values(kind="stable")
    low, high = means.quantile([END_SHARE, 1 - END_SHARE]) if toward is None else (0, 1)
    if low == high:
        return []
    return [
        [*own.index[:MOST_CANDIDATES]] for own in (means[means >= high][::-1], means[means <= low])
    ]
