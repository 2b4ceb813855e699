import collections
import threading
import time

import numpy as np
import pytest

import minigrad as mg
from minigrad._base.trees import map_tree
from minigrad.data import DataLoader, Dataset, Subset, TensorDataset, default_collate, random_split
from tests.optim.signatures import arguments

X, Y = np.arange(20, dtype=np.float32).reshape(10, 2), np.arange(10)


class Calls(Dataset):
    def __init__(self, function, length=10):
        self.function, self.length = function, length

    def __getitem__(self, index):
        return self.function(index)

    def __len__(self):
        return self.length


def plain(tree):
    return map_tree(lambda x: (str(x.numpy().dtype), x.tolist()) if hasattr(x, "numpy") else x, tree)


def loader_threads():
    return [thread for thread in threading.enumerate() if thread.name == "minigrad-loader"]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 4},
        {"batch_size": 4, "drop_last": True},
        {"batch_size": 2, "sampler": [9, 0, 0, -2, 3]},
        {"batch_sampler": [[1, 2], [7]]},
        {"batch_size": 3, "collate_fn": len},
    ],
)
def test_batches_match_pytorch(options, workers, torch, device):
    ours = DataLoader(TensorDataset(mg.tensor(X, device=device), Y), num_workers=workers, **options)
    theirs = torch.utils.data.DataLoader(
        torch.utils.data.TensorDataset(*map(torch.tensor, (X, Y))), **options
    )
    assert (len(ours), plain(list(ours))) == (len(theirs), plain(list(theirs)))


def test_collation_and_arguments_match_pytorch(torch):
    pair = collections.namedtuple("pair", "a b")
    samples = [{"x": X[i], "p": pair(i, i / 2), "s": "ab"[i], "l": [bool(i), X[i, 0]]} for i in range(2)]
    assert plain(default_collate(samples)) == plain(torch.utils.data.default_collate(samples))
    assert arguments(DataLoader)[:-2] == arguments(torch.utils.data.DataLoader)


def test_data_in_memory_is_sliced_and_copied(monkeypatch):
    class Doubled(TensorDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)[0] * 2

    assert next(iter(DataLoader(Subset(Doubled(Y), [4, 1]), 2))).tolist() == [8, 2]
    monkeypatch.setattr(TensorDataset, "__getitem__", None)
    ((batch,),) = DataLoader(Subset(Subset(TensorDataset(Y), range(5, 10)), mg.tensor([4, 0])), 2)
    assert batch.tolist() == [9, 5]
    assert not np.shares_memory(next(iter(DataLoader(X, 4))).numpy(), X)


def test_streams_unbatched_samples_devices_and_transforms(device):
    assert [b.tolist() for b in DataLoader(iter(range(5)), 2, num_workers=1)] == [[0, 1], [2, 3], [4]]
    assert [b.tolist() for b in DataLoader(X, None)] == X.tolist()
    x, y = next(iter(DataLoader(TensorDataset(X, Y), 2, num_workers=1, device=device, transform=mg.negative)))
    assert (x.tolist(), y.tolist(), x.device, y.device) == ((-X[:2]).tolist(), [0, 1], device, device)


def test_shuffling_follows_the_seed_or_its_generator():
    def epochs(seed, generator=None):
        mg.manual_seed(seed)
        loader = DataLoader(Y, 10, shuffle=True, generator=generator)
        return [batch.tolist() for _ in range(2) for batch in loader]

    first, second = epochs(0)
    assert first != second
    assert sorted(first) == sorted(second) == Y.tolist()
    assert epochs(0) == [first, second] != epochs(1)
    assert epochs(1, mg.random.default_rng(5)) == epochs(2, np.random.default_rng(5))


def test_timing_changes_no_random_number(device):
    def run(workers, making, using):
        def sample(index):
            time.sleep(making)
            return index + mg.random.random()

        mg.manual_seed(3)
        noise = lambda x: x + mg.random.normal(size=x.shape, device=device)  # noqa: E731
        loader = DataLoader(Calls(sample), 2, True, num_workers=workers, device=device, transform=noise)
        found = [next(iter(loader)).tolist()]  # an abandoned epoch
        for batch in loader:
            time.sleep(using)
            found.append([*batch.tolist(), mg.random.random().item()])
        return found, mg.random.get_state()

    assert run(0, 0, 0) == run(1, 0.002, 0) == run(4, 0, 0.004)


def test_the_thread_works_ahead_and_stops_when_abandoned():
    made, ahead = [], threading.Event()

    def sample(index):
        made.append(index)
        if index == 6:
            ahead.set()
        return index

    for _ in DataLoader(Calls(sample, 1000), num_workers=1, prefetch_factor=6):
        assert ahead.wait(10)
        threads = loader_threads()
        break
    for thread in threads:
        thread.join(10)
    assert threads
    assert (loader_threads(), made) == ([], list(range(7)))


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(("raised", "seen"), [(KeyError, KeyError), (StopIteration, RuntimeError)])
def test_errors_reach_the_consumer_in_order(workers, raised, seen):
    def sample(index):
        if index == 2:
            raise raised
        return index

    batches = iter(DataLoader(Calls(sample), num_workers=workers))
    assert [next(batches).item(), next(batches).item()] == [0, 1]
    with pytest.raises(seen):
        next(batches)
    assert list(batches) == []


def test_timeout():
    release = threading.Event()
    with pytest.raises(RuntimeError, match="no batch came"):
        list(DataLoader(Calls(lambda _: release.wait()), num_workers=1, timeout=0.01))
    release.set()


@pytest.mark.parametrize(("lengths", "counts"), [([3, 7], [3, 7]), ([0.35, 0.35, 0.3], [4, 3, 3])])
def test_random_split(lengths, counts):
    parts, again = (random_split(Y, lengths, mg.random.default_rng(0)) for _ in range(2))
    dealt = [sample for part in parts for sample in part]
    assert (list(map(len, parts)), parts[0].indices) == (counts, again[0].indices)
    assert sorted(dealt) == Y.tolist() != dealt


@pytest.mark.parametrize(
    ("call", "error", "pattern"),
    [
        (lambda: TensorDataset(X, Y[1:]), ValueError, "same first axis"),
        (lambda: DataLoader(X, 0), ValueError, "batch_size"),
        (lambda: DataLoader(X, shuffle=True, sampler=[0]), ValueError, "not both"),
        (lambda: DataLoader(X, 2, batch_sampler=[[0]]), ValueError, "replaces"),
        (lambda: DataLoader(iter(X), shuffle=True), ValueError, "stream"),
        (lambda: DataLoader(X, generator=3), TypeError, "default_rng"),
        (lambda: DataLoader(X, num_workers=2, multiprocessing_context="thread"), ValueError, "one of"),
        (lambda: list(DataLoader(X, sampler=[10])), IndexError, "index 10 is out of range"),
        (lambda: default_collate([X, X[1:]]), RuntimeError, r"sample 1 has \(9, 2\)"),
        (lambda: default_collate([None]), TypeError, "collate_fn"),
        (lambda: random_split(X, [3, 3]), ValueError, "sum to 10"),
    ],
)
def test_bad_arguments(call, error, pattern):
    with pytest.raises(error, match=pattern):
        call()
