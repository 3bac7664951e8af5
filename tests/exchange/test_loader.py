import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from exchanged import ROWS, VALUES, plain, with_tokens
from hypothesis import given
from hypothesis import strategies as st
from store import made_stores
from torch.utils.data import DataLoader

import aqstore
from aqstore import ActivationDataset, AqstoreError, DamagedStoreError
from aqstore.exchange.dealing import Runs, batch_sizes
from aqstore.store import layout

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture
def store(small_segments):
    return plain()


def order(batches, values=VALUES[1]):
    """The rows in the order in which they came, each checked against its activations."""
    batches = list(batches)  # so that a batch that shared a buffer would be overwritten
    positions = torch.cat([batch.positions for batch in batches]).tolist()
    np.testing.assert_array_equal(torch.cat([b.activations for b in batches]), values[positions])
    return positions


def test_batches_carry_their_columns(store):
    data = ActivationDataset(
        store.select(tier=[0, 1, 4]),
        4,
        where="word_id!=3",
        columns="tier,text,gaps,kind",
        batch_size=4,
        memory=600,
    )
    batches = list(data)
    assert [len(batch.positions) for batch in batches] == [4] * 6 + [3]
    assert len(data) == 7
    assert sorted(order(batches)) == ROWS.query("tier in (0, 1, 4) and word_id != 3").index.tolist()
    for _, positions, columns in batches:
        rows = ROWS.loc[positions.tolist()]
        assert torch.equal(columns["tier"], torch.tensor(rows["tier"].tolist()))
        assert (columns["text"], columns["kind"]) == (rows["text"].tolist(), rows["kind"].tolist())
        assert columns["gaps"].isnan().tolist() == rows["gaps"].isna().tolist()


def test_tokens():
    store = with_tokens()
    values = made_stores.values(store.rows["text"], "tokens")[1]
    data = ActivationDataset(store, 2, pool="tokens", batch_size=7, memory=1000)
    assert sorted(order(data, values)) == list(range(len(values)))
    some = store.select(tier=1).tokens.select(special=False)
    batches = list(ActivationDataset(some, 2, columns="token", batch_size=7))
    assert sorted(order(batches, values)) == some.rows.index.tolist()
    assert not {"<s>", "</s>"} & {token for batch in batches for token in batch.columns["token"]}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_workers": 3, "multiprocessing_context": "fork"},
        {"num_workers": 2, "persistent_workers": True},
        {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "spawn"},
    ],
    ids=str,
)
def test_each_epoch_has_every_row_once_in_a_new_order(store, options):
    data = ActivationDataset(store, 4, batch_size=4, memory=600)
    loader = DataLoader(data, batch_size=None, **options)
    epochs = [order(loader) for _ in range(3)]
    assert all(sorted(epoch) == list(range(50)) for epoch in epochs)
    assert len(set(map(tuple, epochs))) == 3
    data.set_epoch(1)
    assert [order(loader), order(loader)] == epochs[1:]


def test_the_seed_decides_the_order(store):
    first, same, other = (order(ActivationDataset(store, 4, seed=seed)) for seed in (0, 0, 1))
    assert first == same != other


def test_unshuffled_rows_keep_their_order_across_workers_and_ranks(store):
    options = {"batch_size": 4, "shuffle": False, "world_size": 2, "memory": 600}
    ranks = [ActivationDataset(store, 4, rank=rank, **options) for rank in (0, 1)]
    steps = zip(*(DataLoader(d, batch_size=None, num_workers=2) for d in ranks), strict=True)
    assert order(batch for step in steps for batch in step) == list(range(50))


@pytest.mark.parametrize(("ranks", "batch_size"), [(3, 4), (4, 2), (7, 7), (6, 100), (5, 1)])
def test_ranks_share_the_rows_though_their_seeds_epochs_and_workers_differ(
    store, ranks, batch_size
):
    shares = []
    for rank in range(ranks):
        data = ActivationDataset(
            store, 4, batch_size=batch_size, seed=rank, rank=rank, world_size=ranks
        )
        data.set_epoch(rank)
        shares.append(list(DataLoader(data, batch_size=None, num_workers=2 * (rank == 1))))
        assert len(shares[-1]) == len(data) == -(-50 // (ranks * batch_size))
    assert sorted(row for share in shares for row in order(share)) == list(range(50))


TRAINING = """
import json, sys, torch, torch.distributed as dist, aqstore
rank = int(sys.argv[1])
data = aqstore.ActivationDataset("s.zarr", 4, batch_size=8, where="text!=NA")
dist.init_process_group("gloo", init_method=sys.argv[2], rank=rank, world_size=2)
model, seen = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1)), []
for batch in torch.utils.data.DataLoader(data, batch_size=None, num_workers=2):
    model(batch.activations).sum().backward()
    seen += batch.positions.tolist()
dist.destroy_process_group()
print(json.dumps(seen))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
def test_distributed_training_does_not_hang_on_an_odd_row(store, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    command, meeting = [sys.executable, "-c", TRAINING], (tmp_path / "meeting").as_uri()
    ranks = [subprocess.Popen([*command, rank, meeting], stdout=subprocess.PIPE) for rank in "01"]
    try:
        seen = [json.loads(rank.communicate(timeout=120)[0]) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert sorted(seen[0] + seen[1]) == list(range(49))


@pytest.mark.parametrize(("memory", "ranks"), [("100kB", 1), ("10MB", 8)])
def test_a_store_sorted_by_label_is_mixed_as_by_a_full_shuffle(
    store_of, monkeypatch, memory, ranks
):
    monkeypatch.setattr(layout, "CHUNK_BYTES", 256 * 16)
    store = store_of(np.zeros((40_000, 4)), label=np.arange(40_000) // 10_000)
    data = ActivationDataset(
        store, 0, columns="label", batch_size=200, memory=memory, rank=0, world_size=ranks
    )
    counts = np.array([np.bincount(batch.columns["label"], minlength=4) for batch in data])
    binomial = np.sqrt(200 * 0.25 * 0.75)
    assert np.sqrt(np.mean((counts - 50) ** 2)) < 1.15 * binomial


@given(st.integers(1, 300), st.integers(2, 20), st.integers(1, 9))
def test_no_batch_is_empty_or_too_large(rows, batch_size, ranks):
    sizes = batch_sizes(rows + ranks - 1, batch_size, ranks)
    assert sizes.sum() == rows + ranks - 1
    assert 1 <= sizes.min() <= sizes.max() <= batch_size
    assert (sizes[:-2] == batch_size).all()


@given(st.lists(st.integers(1, 900), min_size=1), st.lists(st.floats(0, 1), max_size=6))
def test_dealing_loses_no_row(lengths, cuts):
    runs = Runs(1000 * np.arange(len(lengths)), np.array(lengths))
    sizes = np.diff((np.sort([0, *cuts, 1]) * sum(lengths)).astype(int))
    shares = [share.rows().tolist() for share in runs.deal(sizes, np.random.default_rng(0))]
    assert list(map(len, shares)) == sizes.tolist()
    assert all(share == sorted(share) for share in shares)
    expected = [1000 * run + at for run, length in enumerate(lengths) for at in range(length)]
    assert sorted(row for share in shares for row in share) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pool": None}, "Say which"),
        ({"layer": "0,2"}, "one layer"),
        ({"columns": "colour"}, "no column"),
        ({"memory": 100}, "two batches"),
        ({"batch_size": 0}, "1 or more"),
        ({"rank": 1}, "both"),
        ({"rank": 2, "world_size": 2}, "both"),
        ({"rank": 0, "world_size": 4, "batch_size": 1}, "equally many"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(AqstoreError, match=message):
        list(ActivationDataset(with_tokens(), **{"layer": 0, "pool": "last"} | options))


def test_damage_is_an_error_and_never_a_batch(store):
    Path("s.zarr/resid_last/c/1/2/0").unlink()
    with pytest.raises(DamagedStoreError, match="missing"):
        next(iter(aqstore.ActivationDataset(store, 4)))
