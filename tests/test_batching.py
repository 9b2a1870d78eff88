import numpy as np
import pytest

from recurra.batching import Encoded, shuffled_batches, sorted_batches
from recurra.data.splits import split_rows
from recurra.sequences import Ragged


def test_a_batch_is_padded_with_zeros_and_keeps_its_lengths():
    steps = Ragged.from_lengths(np.arange(1, 6)[:, None], [2, 0, 3])
    batch = Encoded({"x": steps, "y": np.array([7, 8, 9])}).batch(np.array([2, 1, 0]))
    assert batch["x"][..., 0].tolist() == [[3, 4, 5], [0, 0, 0], [1, 2, 0]]
    assert batch["x.lengths"].tolist() == [3, 0, 2]
    assert batch["y"].tolist() == [9, 8, 7]


def test_an_epoch_has_each_row_once_with_little_padding():
    costs = np.random.default_rng(0).integers(1, 100, 20_000)
    first, second = (shuffled_batches(costs, np.arange(20_000), 32, np.random.default_rng(seed)) for seed in (0, 1))
    assert sorted(np.concatenate(first)) == list(range(20_000))
    assert sum(len(rows) * costs[rows].max() for rows in first) < 1.03 * costs.sum()
    assert not {frozenset(rows) for rows in first} & {frozenset(rows) for rows in second}


def test_a_very_long_row_gets_a_batch_of_its_own():
    batches = sorted_batches(np.array([5, 100_000, 5, 5]), np.arange(4), 32)
    assert [rows.tolist() for rows in batches] == [[0, 2, 3], [1]]


@pytest.mark.parametrize("seed", range(5))
def test_the_split_keeps_duplicates_together_and_every_class_in_training(seed):
    groups = np.sort(np.random.default_rng(seed).integers(0, 700, 1000))
    strata = np.where(groups == groups[0], 0, np.where(groups < 12, 1, 2))
    train, valid = split_rows(groups, strata, seed)
    assert sorted([*train, *valid]) == list(range(1000))
    assert not set(groups[train]) & set(groups[valid])
    assert set(strata[train]) == {0, 1, 2}
    assert set(strata[valid]) == {1, 2}
    assert 190 <= len(valid) <= 210
