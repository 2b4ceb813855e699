"""Scenarios for ranks that have one seed: their noise differs, and whatever deals out the data does not."""

import numpy as np

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import data, nn
from minigrad import distributed as dist
from minigrad.distributed import DistributedDataParallel
from tests.data.test_epochs import Generated
from tests.data.test_loader import Calls


def kinds(value):
    """How many different values the ranks have."""
    dist.all_gather_object(found := [None] * dist.world_size(), repr(value))
    return len(set(found))


class Noisy(nn.Module):
    def __init__(self, function):
        self.function, self.weight = function, nn.Parameter(mg.ones((1, 64, 2), mg.float32))

    def forward(self):
        return self.function(self.weight)


def noise_differs_and_repeats(device):
    for function in [
        F.dropout,
        F.dropout1d,
        lambda x: F.alpha_dropout(x, training=True),
        lambda x: F.rrelu(-x, training=True),
        lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.5),
        lambda x: x * mg.random.normal(size=x.shape, device=device),
        lambda x: x * mg.random.integers(9, size=x.shape, device=device),
        lambda x: mg.checkpoint(lambda y: y * F.dropout(y), x),
        mg.compile(lambda x: x * mg.random.integers(9, size=x.shape, device=device)),
    ]:
        mg.manual_seed(0)
        model = DistributedDataParallel(Noisy(function).to(device))
        state = mg.random.get_state()
        found = [model().tolist() for _ in range(3)]
        assert [kinds(x) for x in found] == [dist.world_size()] * 3 and found[1] != found[2]
        mg.random.set_state(state)
        assert [model().tolist() for _ in range(3)] == found
        mg.checkpoint(lambda _, model=model: model().sum(), None).backward()  # which checks its second run


def masks_differ_without_the_wrapper(device):
    mg.manual_seed(0)
    x = -mg.ones(64, device=device)
    assert kinds(F.dropout(x).tolist()) == kinds(F.rrelu(x, training=True).tolist()) == dist.world_size()


def splits_stay_equal(device):
    def splits():
        parts = data.random_split(range(40), [30, 10])
        stream = Generated(lambda: iter(mg.random.permutation(40).tolist()))
        loaders = data.DataLoader(np.arange(40), 40, shuffle=True), data.DataLoader(stream, 40)
        return parts[0].indices, mg.random.permutation(40).tolist(), [x.tolist() for (x,) in loaders]

    def uneven(x):
        return x * mg.random.normal(size=dist.rank() + 1, device=device).sum()

    def dropping_layers(x):
        for _ in range(dist.rank() + 1):
            x = F.dropout(x) if mg.random.random() < 0.9 else x
        return x

    def seeded(x):
        mg.manual_seed(3)
        return mg.random.random(4)

    mg.manual_seed(0)
    assert kinds(splits()) == 1
    model = DistributedDataParallel(Noisy(uneven).to(device))
    assert kinds(splits()) == 1
    model().sum().backward()
    assert kinds(splits()) == 1
    model = DistributedDataParallel(Noisy(dropping_layers).to(device))
    for _ in range(dist.rank() + 1):
        F.dropout(model())
    state, expected = mg.random.get_state(), model().tolist()
    assert kinds(splits()) == 1
    mg.random.set_state(state)
    assert model().tolist() == expected
    found = DistributedDataParallel(Noisy(seeded))()
    assert found.tolist() == np.random.default_rng(3).random(4).tolist()


def augmentations_differ(device):
    def seeded(index):
        mg.manual_seed(index)
        return mg.random.random()

    images = mg.arange(64 * 4, device=device).reshape(64, 1, 2, 2)
    for workers in (0, 1):
        mg.manual_seed(0)
        lazy = Generated(lambda: (mg.random.integers(10).item() for _ in range(4)))
        dataset = Calls(lambda i: (i, mg.random.random(dist.rank() + 1)[0]))
        order, noise = zip(*data.DataLoader(dataset, 2, sampler=lazy, num_workers=workers), strict=True)
        assert (kinds(order), kinds(noise)) == (1, dist.world_size())
        assert kinds(list(data.DataLoader(Calls(seeded), 5, num_workers=workers))) == 1
    for transform in (data.RandomCrop(1), data.RandomHorizontalFlip()):
        (loaded,) = data.DataLoader(images, 64, transform=transform)
        assert kinds(loaded.tolist()) == kinds(transform(images).tolist()) == dist.world_size()


SCENARIOS = [
    noise_differs_and_repeats,
    masks_differ_without_the_wrapper,
    splits_stay_equal,
    augmentations_differ,
]
