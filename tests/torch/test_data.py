"""`torch.utils.data`: each program runs on PyTorch and on ours."""

import collections
import importlib
import sys

import numpy as np
import pytest

import minigrad.torch as ours

Pair = collections.namedtuple("Pair", "a b")


def plain(x):
    if hasattr(x, "requires_grad"):
        return type(x).__name__, str(x.dtype), x.tolist()
    if isinstance(x, collections.abc.Mapping):
        return type(x), {key: plain(item) for key, item in x.items()}
    return (type(x), [plain(item) for item in x]) if isinstance(x, list | tuple) else x


def samples(torch):
    return [
        collections.OrderedDict(
            tensor=torch.tensor([i, 1.5]),
            array=np.full(2, i, np.int16),
            pair=Pair(i, i / 2),
            rest=(bool(i), np.float32(i), "ab"[i % 2], [i, i]),
        )
        for i in range(5)
    ]


def collation(torch, data):
    return [list(data.DataLoader(samples(torch), size)) for size in (2, None)]


def datasets(torch, data):
    whole = data.TensorDataset(torch.arange(10.0).view(5, 2), torch.arange(5))
    made = [
        whole,
        whole + whole,
        data.Subset(whole, torch.tensor([4, 0, 1])),
        data.StackDataset(a=whole, b=range(5)),
    ]
    return [list(data.DataLoader(each, 2, drop_last=True)) for each in made]


def attributes(torch, data):
    found = []
    for options in (
        {"shuffle": True},
        {"batch_size": None},
        {"batch_sampler": [[0], [1, 2]]},
        {"sampler": [2, 1]},
    ):
        loader = data.DataLoader(range(5), **options)
        found += [type(x).__name__ for x in (loader.sampler, loader.batch_sampler)]
        found += [len(loader), len(iter(loader)), loader.batch_size, loader.collate_fn.__name__]
    shares = data.distributed.DistributedSampler(range(5), 2, 1, shuffle=False)
    return [*found, list(shares), shares.num_samples, shares.total_size, isinstance(shares, data.Sampler)]


def generators(torch, data):
    generator = torch.Generator()
    loader = data.DataLoader(range(50), 50, shuffle=True, generator=generator)
    weighted = data.WeightedRandomSampler(torch.ones(50), 50, generator=generator)

    def drawn(seed):
        generator.manual_seed(seed)
        return [
            next(iter(loader)).tolist(),
            list(weighted),
            data.random_split(range(50), [0.5, 0.5], generator)[0].indices,
        ]

    return [[a == b for a, b in zip(drawn(0), drawn(seed), strict=True)] for seed in (0, 1)], weighted.weights


def workers(torch, data):
    class Stream(data.IterableDataset):
        def __iter__(self):
            return iter(range(3))  # which each worker gives

    class Seeds(data.Dataset):
        def __getitem__(self, index):
            info = data.get_worker_info()
            return info.id, info.seed == torch.initial_seed(), np.random.rand(), torch.rand(()).item()  # noqa: NPY002

    def seed(_):
        np.random.seed(torch.initial_seed() % 2**32)  # noqa: NPY002

    loader = data.DataLoader(Seeds(), None, sampler=range(4), num_workers=2, worker_init_fn=seed)
    ids, seeded, *draws = zip(*loader, *loader, strict=True)
    batches = list(data.DataLoader(Stream(), 2, num_workers=2))
    return ids, seeded, [len(set(each)) for each in draws], batches


forks = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs fork")]


@pytest.mark.parametrize(
    "program", [collation, datasets, attributes, generators, pytest.param(workers, marks=forks)]
)
def test_programs_match_pytorch(program, torch):
    assert plain(program(ours, ours.utils.data)) == plain(program(torch, torch.utils.data))


@pytest.mark.parametrize(
    "path", ["", ".dataset", ".dataloader", ".sampler", ".distributed", "._utils.collate"]
)
def test_each_name_is_where_pytorch_has_it(path, torch):
    mine, theirs = (importlib.import_module(f"{x.__name__}.utils.data{path}") for x in (ours, torch))
    assert [name for name in mine.__all__ if not hasattr(theirs, name)] == []
