"""Samplers, and datasets made of others."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import data
from tests.data.test_epochs import Generated, listed
from tests.data.test_loader import Calls
from tests.optim.signatures import arguments

RANDOM = {
    "RandomSampler": (range(50),),
    "SubsetRandomSampler": (range(50),),
    "WeightedRandomSampler": (np.ones(50), 50, False),
}


@pytest.mark.parametrize(
    "name", [*RANDOM, "SequentialSampler", "BatchSampler", "ConcatDataset", "ChainDataset"]
)
def test_arguments_match_pytorch(name, torch):
    assert arguments(getattr(data, name)) == arguments(getattr(torch.utils.data, name))


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("size", [1, 3, 7, 9])
def test_batches_of_indices_match_pytorch(size, drop_last, torch):
    ours, theirs = (
        m.BatchSampler(m.SequentialSampler(range(7)), size, drop_last) for m in (data, torch.utils.data)
    )
    assert (len(ours), list(ours)) == (len(theirs), list(theirs))


@pytest.mark.parametrize("name", RANDOM)
def test_each_epoch_is_a_new_order_that_follows_the_seed_or_the_generator(name):
    def epochs(seed, generator=None):
        mg.manual_seed(seed)
        sampler = getattr(data, name)(*RANDOM[name], generator=generator)
        return [listed(data.DataLoader(np.arange(50), 50, sampler=sampler))[0] for _ in range(2)]

    first, second = epochs(0)
    assert sorted(first) == sorted(second) == list(range(50)) and first != second
    assert epochs(0) == [first, second] != epochs(1)
    assert epochs(1, mg.random.default_rng(5)) == epochs(2, np.random.default_rng(5))


def test_more_samples_than_the_dataset_has():
    found = list(data.RandomSampler(range(4), num_samples=10))
    assert len(found) == 10 and sorted(found[:4]) == sorted(found[4:8]) == [0, 1, 2, 3]
    assert next(iter(data.RandomSampler(range(4), True, 10**100))) in range(4)
    assert sorted(data.SubsetRandomSampler(mg.tensor([7, 3]))) == [3, 7]


def test_frequencies():
    weighted = data.WeightedRandomSampler(mg.tensor([1e308, 0, 1.5e308]), 20_000)
    np.testing.assert_allclose(np.bincount(list(weighted)) / 20_000, [0.4, 0, 0.6], atol=0.015)
    uniform = list(data.RandomSampler(range(2), True, 20_000))
    np.testing.assert_allclose(np.bincount(np.diff(uniform) + 1) / 20_000, [0.25, 0.5, 0.25], atol=0.015)


def test_joined_datasets():
    joined = Calls(str, 2) + data.ConcatDataset([[], "abc", []])
    assert [joined[i] for i in range(-5, 5)] == list(joined) * 2 == list("01abc" * 2)
    assert list(Generated(lambda: iter("ab")) + Generated(lambda: iter("c"))) == list("abc")
    assert list(data.ChainDataset(iter(x) for x in ("ab", "c"))) == list("abc")


@pytest.mark.parametrize(
    ("call", "error", "pattern"),
    [
        (lambda: data.RandomSampler([]), ValueError, "num_samples"),
        (lambda: data.RandomSampler([1], 5), TypeError, "replacement"),
        (lambda: data.RandomSampler([1], generator=5), TypeError, "default_rng"),
        (lambda: data.WeightedRandomSampler([1, -1], 1), ValueError, "at least 0, got -1"),
        (lambda: data.WeightedRandomSampler([1, 0], 2, False), ValueError, "2 or more weights"),
        (lambda: data.WeightedRandomSampler([[1]], 1), ValueError, "1-d"),
        (lambda: data.BatchSampler([1], 0, False), ValueError, "batch_size"),
        (lambda: data.ConcatDataset([]), ValueError, "no datasets"),
        (lambda: data.ConcatDataset([iter([])]), TypeError, "ChainDataset"),
        (lambda: data.ConcatDataset([[1]])[-2], IndexError, "out of range"),
        (lambda: list(data.ChainDataset([[1]])), TypeError, "ConcatDataset"),
    ],
)
def test_bad_arguments(call, error, pattern):
    with pytest.raises(error, match=pattern):
        call()
