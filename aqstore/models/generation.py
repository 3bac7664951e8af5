"""A model's own greedy answers, up to the end of their first line."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch

from aqstore.errors import AqstoreError
from aqstore.models import anatomy
from aqstore.models.caches import roomy_cache
from aqstore.models.checkpoint import Checkpoint
from aqstore.models.trees import shared_length

BATCH_TOKENS = {"cpu": 2**13, "cuda": 2**16}  # whose keys and values are held at one time

# Is told which prompts a pass has, by number and in its order, and changes the model for that pass.
Around = Callable[[list[int]], AbstractContextManager]


class Answer(NamedTuple):
    text: str  # as written, with any space before it
    ended: bool  # False where the limit on tokens cut it short


def require_generator(checkpoint: Checkpoint) -> None:
    if not anatomy.continues(checkpoint.config):
        raise AqstoreError(
            f"{checkpoint.name} is read as an encoder, which does not continue a prompt, so there "
            "are no answers to grade. Use a store of a causal model, such as GPT-2."
        )
    if checkpoint.random:
        raise AqstoreError(
            f"{checkpoint.name} has learnt no answers. Use the trained model's store."
        )


@dataclass(frozen=True)
class Generator:
    """It takes the likeliest token, whatever sampling or penalties the checkpoint suggests."""

    model: Any  # a causal model with its head
    tokenizer: Any
    max_tokens: int
    room: float  # the bytes that a batch may take

    def answers(
        self, prompts: Sequence[Sequence[int]], done: Callable[[int], object] = bool
    ) -> list[Answer]:
        """As for each prompt alone. `done` is told how many more are behind."""
        found: dict[tuple[int, ...], Answer] = {}
        keys = [tuple(ids) for ids in prompts]
        done(len(keys) - len(distinct := sorted(dict.fromkeys(keys), key=len, reverse=True)))
        for batch in self._batches(distinct):
            found.update(zip(batch, self._continued(batch), strict=True))
            done(len(batch))
        return [found[key] for key in keys]

    def changed_answers(self, prompts: Sequence[Sequence[int]], around: Around) -> list[Answer]:
        """Where each prompt meets a model changed in its own way, so that none share any work."""
        found: dict[int, Answer] = {}
        order = sorted(range(len(prompts)), key=lambda number: -len(prompts[number]))

        def numbered(rows: list[int]) -> AbstractContextManager:
            return around([order[len(found) + row] for row in rows])

        for batch in self._batches([tuple(prompts[number]) for number in order]):
            answers = self._continued(batch, numbered)
            found.update(zip(order[len(found) :], answers, strict=False))
        return [found[number] for number in range(len(prompts))]

    def _batches(self, longest_first: list[tuple[int, ...]]) -> Iterator[list[tuple[int, ...]]]:
        """Only a family that takes any mask and positions is padded. Others go by length."""
        config = anatomy.text_config(self.model.config)
        # Keys and values for each block, and about as much as eight more blocks' to work in.
        token_bytes = 2 * self.model.dtype.itemsize * config.hidden_size
        token_bytes *= anatomy.block_count(config) + 8
        most = min(BATCH_TOKENS.get(self.model.device.type, 2**13), self.room // token_bytes)
        for _, alike in groupby(longest_first, lambda p: 0 if self._packs(p) else len(p)):
            left = list(alike)
            while left:
                size = max(1, int(most // (len(left[0]) + self.max_tokens)))
                yield left[:size]
                del left[:size]

    def _packs(self, prompt: tuple[int, ...]) -> bool:
        config = self.model.config
        limit = min(anatomy.packing_limit(config), anatomy.rope_boundary(config), self._context)
        return len(prompt) + self.max_tokens <= limit

    @torch.no_grad()
    def _continued(
        self, prompts: list[tuple[int, ...]], around: Around | None = None
    ) -> list[Answer]:
        device, width, packs = self.model.device, len(prompts[0]), self._packs(prompts[0])
        # What all begin with, such as a system prompt, is computed once. Padding comes after it.
        known = min(shared_length(ids[:-1], prompts[0]) for ids in prompts) * (packs and not around)
        ids, mask = (torch.from_numpy(each).to(device) for each in _padded(prompts, known))
        blocks, cache = anatomy.block_count(self.model.config), None
        if packs:
            cache = roomy_cache(blocks, len(prompts), width + self.max_tokens)
        if known:
            self._next(ids[:1, :known], mask[:1, :known], cache, packs)
        written: list[list[int]] = [[] for _ in prompts]
        answers, going = [Answer("", False)] * len(prompts), list(range(len(prompts)))
        for _ in range(int(min(self.max_tokens, self._context - width))):
            with around(going) if around else nullcontext():
                chosen, cache = self._next(ids[:, known:], mask, cache, packs)
            for row, token in zip(going, chosen.tolist(), strict=True):
                written[row].append(token)
                answers[row] = self._answer(prompts[row], written[row])
            if not (kept := _closing_gaps([not answers[row].ended for row in going])):
                break
            known = 0 if cache is None else ids.shape[1]  # with no cache, all is read again
            if cache is not None and len(kept) < len(going):
                cache.reorder_cache(torch.tensor(kept, device=device))
            going, ids = [going[at] for at in kept], torch.column_stack([ids, chosen])[kept]
            mask = torch.column_stack([mask, torch.ones_like(chosen)])[kept]
        return answers

    def _next(
        self, ids: torch.Tensor, mask: torch.Tensor, cache: Any, padded: bool
    ) -> tuple[torch.Tensor, Any]:
        """Each row's likeliest token, and the cache. `ids` are those that the cache lacks."""
        takes = inspect.signature(self.model.forward).parameters
        name = "cache" if "cache" in takes else "past_key_values"  # by the library's release
        inputs = {"use_cache": True, name: cache}
        if padded:
            inputs["attention_mask"] = mask
            inputs["position_ids"] = (mask.cumsum(1) - 1).clamp_min(0)[:, -ids.shape[1] :]
        if "logits_to_keep" in takes:
            inputs["logits_to_keep"] = 1
        output = self.model(ids, **inputs)
        highest, chosen = output.logits[:, -1].max(dim=1)
        if not highest.isfinite().all():
            raise AqstoreError("The model's output is not finite. Use a store made in float32.")
        return chosen.to(ids.device), output.get(name)

    def _answer(self, prompt: tuple[int, ...], written: list[int]) -> Answer:
        """Decoded after the prompt's end, as some tokenizers drop the space before a first word."""
        stopped, lead = written[-1] in self._ends, list(prompt[-1:])
        before, text = (
            self.tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
            for ids in (lead, lead + written[: len(written) - stopped])
        )
        text = text[shared_length(before, text) :]
        blank = len(text) - len(text.lstrip())
        line = next(iter(text[blank:].splitlines()), "")
        return Answer(text[:blank] + line.rstrip(), stopped or blank + len(line) < len(text))

    @cached_property
    def _ends(self) -> set[int]:
        own = self.model.generation_config.eos_token_id
        return {*(own if isinstance(own, list) else [own]), self.tokenizer.eos_token_id} - {None}

    @cached_property
    def _context(self) -> float:
        return anatomy.context_length(self.model.config) or np.inf


def _padded(prompts: list[tuple[int, ...]], shared: int) -> tuple[np.ndarray, np.ndarray]:
    """Ids and their mask, with every prompt's last token in the last column."""
    columns, width = np.arange(len(prompts[0])), len(prompts[0])
    real = (columns < shared) | (columns >= [[shared + width - len(ids)] for ids in prompts])
    grid = np.zeros(real.shape, np.int64)
    grid[real] = np.concatenate(prompts)
    return grid, real.astype(np.int64)


def _closing_gaps(going: list[bool]) -> list[int]:
    """The rows that go on, the last ones in the places of those that ended, so that few move."""
    count = sum(going)
    last = (at for at in range(count, len(going)) if going[at])
    return [at if going[at] else next(last) for at in range(count)]
