"""Whatever the prompts, a plan gives each token its own id, position and ancestors."""

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from aqstore.models.batches import Costs, bucket_batches
from aqstore.models.tokens import Tokens
from aqstore.models.trees import Forest, tree_batches

PROMPTS = st.lists(st.lists(st.integers(1, 3), min_size=1, max_size=9), min_size=1, max_size=25)
CPU = Costs(batch_tokens=1024, pass_tokens=24, attention_tokens=1536)


def paths(batch, tokens):
    return zip(
        batch.rows, np.split(batch.cells, np.cumsum(tokens.lengths[batch.rows])), strict=False
    )


@given(PROMPTS, st.integers(1, 40))
@settings(max_examples=100)
def test_a_packed_token_sees_exactly_its_own_prefix(ids, limit):
    tokens = Tokens.bare(ids)
    forest = Forest(tokens, np.arange(len(ids)))
    lines, widths = forest.lines(limit)
    batch = forest.batch(lines, max(widths), pad_id=0)
    inputs = batch.inputs(torch.device("cpu"), torch.float32)
    sees = (inputs["attention_mask"] == 0).flatten(0, 2).numpy()
    assert sorted(batch.rows) == list(range(len(ids)))
    for row, cells in paths(batch, tokens):
        assert batch.ids.ravel()[cells].tolist() == ids[row]
        assert batch.positions.ravel()[cells].tolist() == list(range(len(cells)))
        for position, cell in enumerate(cells):
            assert np.flatnonzero(sees[cell]).tolist() == list(cells[: position + 1] % max(widths))


@given(PROMPTS)
def test_one_line_holds_each_distinct_prefix_once(ids):
    _, (width,) = Forest(Tokens.bare(ids), np.arange(len(ids))).lines(limit=1000)
    assert width == len({tuple(row[: n + 1]) for row in ids for n in range(len(row))})


@given(PROMPTS, st.integers(1, 40))
def test_buckets_hold_every_row_once_within_the_budget(ids, budget):
    tokens = Tokens.bare(ids)
    batches = bucket_batches(tokens, np.arange(len(ids)), 0, Costs(budget, 4, 1000))
    found = {row: b.ids.ravel()[cells].tolist() for b in batches for row, cells in paths(b, tokens)}
    assert found == dict(enumerate(ids))
    assert sum(len(batch.rows) for batch in batches) == len(ids)
    assert all(batch.ids.size <= budget or len(batch.rows) == 1 for batch in batches)


def test_text_that_shares_nothing_is_not_packed():
    tokens = Tokens.bare([[n] * 20 for n in range(100)])
    assert tree_batches(tokens, np.arange(100), 0, CPU) is None
