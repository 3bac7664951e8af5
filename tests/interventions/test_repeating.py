"""The same command gives the same bits, in whatever order torch's threads finish."""

import by_hand
import numpy as np
import pytest
import torch

import aqstore
from aqstore.models.batches import Batch
from aqstore.models.pools import Pooler, picked_tokens
from aqstore.models.tokens import Tokens


@pytest.fixture
def repeats(monkeypatch):
    """For each write through an array of indices, how many of them are repeats."""
    found, write = [], torch.Tensor.__setitem__

    def watched(tensor, index, values):
        if isinstance(index, np.ndarray | torch.Tensor):
            places = torch.as_tensor(index)
            found.append(0 if places.dtype == torch.bool else len(places) - len(places.unique()))
        write(tensor, index, values)

    monkeypatch.setattr(torch.Tensor, "__setitem__", watched)
    return found


def test_patching_and_steering_write_a_shared_token_once(repeats):
    model = by_hand.model()
    results, given = by_hand.probed(model)
    aqstore.patch(results, site="resid", layers=1, draws=1, **given)
    aqstore.steer(results, strengths="1", draws=1, generate=0, **given)
    assert set(repeats) == {0}


def test_the_gradient_of_a_shared_token_is_summed_in_the_order_of_its_rows():
    rows, tokens = np.arange(4000), Tokens.bare([[1]] * 4000)
    batch = Batch(rows, np.zeros(len(rows), int), np.ones((1, 1), int), causal=True)
    hidden = torch.zeros(1, 64, requires_grad=True)
    slopes = np.random.default_rng(0).standard_normal((len(rows), 64), np.float32)
    Pooler("last", picked_tokens("last", tokens), tokens, batch)(hidden).backward(
        torch.tensor(slopes)
    )
    np.testing.assert_array_equal(hidden.grad[0], slopes.cumsum(axis=0)[-1])
