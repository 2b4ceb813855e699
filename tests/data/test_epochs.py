"""What an epoch keeps apart from the loop around it: its stream's position, buffers, seeds and modes."""

import collections
import dataclasses
import itertools
import random
import threading
import types

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad.data import DataLoader, IterableDataset, TensorDataset
from tests.data.test_loader import Calls, loader_threads

either_way = pytest.mark.parametrize("workers", [0, 1])
every_way = pytest.mark.parametrize("workers", [0, 1, pytest.param(2, marks=pytest.mark.slow)])


class Generated(IterableDataset):
    def __init__(self, function):
        self.function = function

    def __iter__(self):
        return self.function()


class Restarting:
    at = 0

    def __iter__(self):
        self.at = 0
        return self

    def __next__(self):
        if self.at == 5:
            raise StopIteration
        self.at += 1
        return self.at - 1


class Rewinding(Restarting):
    def __iter__(self):
        return self

    def __next__(self):
        try:
            return super().__next__()
        except StopIteration:
            self.at = 0
            raise


def listed(loader):
    return [np.asarray(batch).tolist() for batch in itertools.islice(loader, 20)]


@either_way
@pytest.mark.parametrize("kind", [Restarting, Rewinding])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"batch_size": 2}, [[0, 1], [2, 3], [4]]),
        ({"batch_size": 2, "drop_last": True}, [[0, 1], [2, 3]]),
        ({"batch_size": 5}, [[0, 1, 2, 3, 4]]),
        ({"batch_size": None}, [0, 1, 2, 3, 4]),
    ],
)
def test_a_stream_or_sampler_is_started_once_and_left_at_its_end(kind, options, expected, workers):
    for source in ({"dataset": kind()}, {"dataset": np.arange(9), "sampler": kind()}):
        loader = DataLoader(**source, **options, num_workers=workers)
        assert listed(loader) == listed(loader) == expected


def test_an_abandoned_epoch_takes_nothing_from_the_next():
    reading, release = threading.Event(), threading.Event()

    class Slow(Restarting):
        def __next__(self):
            if self.at == 1 and not reading.is_set():
                reading.set()
                release.wait(0.02)  # the next epoch ends this, if it begins too soon
            return super().__next__()

        def __iter__(self):
            if reading.is_set():
                self.at = 0
                release.set()
                abandoned.join(10)
                return self
            return super().__iter__()

    dataset = Slow()
    batches = iter(DataLoader(dataset, None, num_workers=1))
    reading.wait(10)
    (abandoned,) = (thread for thread in loader_threads() if thread.dataset is dataset)
    del batches
    assert listed(DataLoader(dataset, None)) == [0, 1, 2, 3, 4]


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    x: object


class Plain:
    def __init__(self, x):
        self.x = x


class Frozen(dict):
    __setitem__ = None
    __getattr__ = dict.__getitem__


Pair = collections.namedtuple("Pair", "x y")
# How to put a buffer in a sample, and how to find it again.
NESTS = {
    "bare": (lambda x: x, lambda s: s),
    "nested": (lambda x: {"a": [(x, 0)]}, lambda s: s["a"][0][0]),
    "named": (lambda x: Pair(x, "label"), lambda s: s.x),
    "mapping": (lambda x: collections.UserDict(x=x), lambda s: s["x"]),
    "deque": (lambda x: collections.deque([x]), lambda s: s[0]),
    "dataclass": (Record, lambda s: s.x),
    "namespace": (lambda x: types.SimpleNamespace(x=x), lambda s: s.x),
}


def refilled(buffer, sample):
    """A dataset and a stream, in which sample `i` is the same object with `i` in its buffer."""

    def fill(index):
        buffer[0] = index
        return sample

    return Calls(fill, 4), Generated(lambda: map(fill, range(4)))


@either_way
@pytest.mark.parametrize("nest", NESTS)
@pytest.mark.parametrize("make", [np.zeros, mg.zeros, bytearray, lambda n: [0] * n])
def test_a_reused_buffer_is_copied(make, nest, workers):
    (put, find), buffer = NESTS[nest], make(1)
    for dataset in refilled(buffer, put(buffer)):
        batches = list(DataLoader(dataset, 2, num_workers=workers, collate_fn=list))
        assert [int(find(s)[0]) for batch in batches for s in batch] == [0, 1, 2, 3]
        samples = list(DataLoader(dataset, None, num_workers=workers))
        assert [int(find(s)[0]) for s in samples] == [0, 1, 2, 3]


@every_way
def test_reused_buffers_are_collated_on_their_device(workers, device):
    buffer = mg.zeros(1, device=device)
    for dataset in refilled(buffer, buffer):
        assert [b.tolist() for b in DataLoader(dataset, 2, num_workers=workers)] == [[[0], [1]], [[2], [3]]]


@pytest.mark.parametrize("option", ["collate_fn", "transform"])
def test_a_buffer_for_whole_batches_is_copied_before_it_is_queued(option):
    buffer = np.zeros(2)

    def fill(batch):
        buffer[:] = batch
        return buffer

    assert listed(list(DataLoader(np.arange(4), 2, num_workers=1, **{option: fill}))) == [[0, 1], [2, 3]]


@pytest.mark.parametrize(
    ("put", "find"),
    [
        (Plain, lambda s: s.x),
        (lambda x: Plain([Plain(x)]), lambda s: s.x[0].x),
        (lambda x: Frozen(x=x), lambda s: s.x),
        (lambda x: collections.defaultdict(list, x=x), lambda s: s["x"] + len(s["absent"])),
        (lambda x: collections.OrderedDict(x=x), lambda s: s.popitem()[1]),
    ],
)
def test_a_buffer_in_the_users_own_class_is_copied(put, find):
    buffer = np.zeros(1)

    def collate(batch):
        buffer[:] = batch
        return put(buffer)

    assert [find(x)[0] for x in list(DataLoader(range(3), num_workers=1, collate_fn=collate))] == [0, 1, 2]
    (batch,) = DataLoader(refilled(buffer, put(buffer))[0], 4, collate_fn=list)
    assert [find(x)[0] for x in batch] == [0, 1, 2, 3]


@pytest.mark.parametrize("make", [np.zeros, mg.zeros])
@pytest.mark.parametrize("size", [1, 3, 4])
@pytest.mark.parametrize("slots", [1, 2])
def test_large_buffers_that_change_in_one_place_are_noticed(make, size, slots):
    ring = make((slots, 5000))

    def fill(index):
        ring[index % slots, 1] = index
        return ring[index % slots]

    assert [x for batch in DataLoader(Calls(fill, 8), size) for x in batch[:, 1].tolist()] == list(range(8))


def test_a_large_chunk_that_is_refilled_late_is_noticed():
    chunk = np.zeros((6, 5000))

    def row(index):
        chunk[:] = index // 6
        return chunk[index % 6]

    assert [b[:, 0].tolist() for b in DataLoader(Calls(row, 8), 4)] == [[0, 0, 0, 0], [0, 0, 1, 1]]


def test_large_arrays_that_stay_as_they_are_are_read_once_and_not_copied():
    shared, read = np.zeros(5000), []
    batches = DataLoader(Calls(lambda i: (shared, read.append(i)), 6), 3, collate_fn=list)
    assert all(x is shared for batch in batches for x, _ in batch) and read == list(range(6))


def test_samples_that_cannot_change_are_not_copied(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(3))
    mapped, held, sparse = np.load(tmp_path / "x.npy", "r"), np.arange(3), mg.eye(2).tostype("csr")
    assert next(iter(DataLoader(Calls(lambda _: mapped), collate_fn=list)))[0] is mapped
    assert next(iter(DataLoader([held], collate_fn=list)))[0] is held
    assert next(iter(DataLoader(Calls(lambda _: sparse), None))).stype == "csr"


# How to seed a global generator, and how to draw from it.
GENERATORS = {
    "minigrad": (mg.manual_seed, lambda: mg.random.random().item()),
    "numpy": (np.random.seed, np.random.random),
    "python": (random.seed, random.random),
}


def seeded_draws(name, seed, count):
    GENERATORS[name][0](seed)
    return [GENERATORS[name][1]() for _ in range(count)]


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("name", GENERATORS)
def test_a_workers_seed_reaches_its_samples_and_not_the_loop(name, streams):
    seed, draw = GENERATORS[name]
    expected = seeded_draws(name, 42, 4)

    def run(init):
        seed(1)
        dataset = Generated(lambda: (draw() for _ in range(4))) if streams else Calls(lambda _: draw(), 4)
        loader = DataLoader(dataset if init else range(4), num_workers=1, worker_init_fn=init)
        return zip(*[(batch.item(), draw()) for _ in range(2) for batch in loader], strict=True)

    (samples, loop), (_, undisturbed) = run(lambda worker: seed(42 + worker)), run(None)
    assert (list(samples), loop) == (expected * 2, undisturbed)


@pytest.mark.parametrize("drawn", GENERATORS)
@pytest.mark.parametrize("seeded_one", GENERATORS)
def test_a_workers_seed_repeats_neither_the_order_nor_other_generators(seeded_one, drawn):
    seed, draw = GENERATORS[seeded_one][0], GENERATORS[drawn][1]
    sampler = Generated(lambda: (int(draw() * 1e9) for _ in range(2)))
    loader = DataLoader(Calls(lambda i: (i, draw())), 2, sampler=sampler, num_workers=1, worker_init_fn=seed)
    ((first, noise),), ((second, again),) = loader, loader
    assert set(first.tolist()).isdisjoint(second.tolist())
    assert (noise.tolist() == again.tolist()) == (seeded_one == drawn)


@every_way
def test_seeding_for_each_sample_leaves_the_order_and_the_loop_alone(workers):
    def sample(index):
        mg.manual_seed(index)
        return index, mg.random.random()

    def run(function, **order):
        mg.manual_seed(0)
        loader = DataLoader(Calls(function, 6), num_workers=workers, **order)
        return [(i.item(), x.item(), mg.random.random().item()) for _ in range(2) for i, x in loader]

    lazy = Generated(lambda: (mg.random.integers(6).item() for _ in range(6)))
    for order in ({"shuffle": True}, {"sampler": lazy}):
        expected = run(lambda i: (i, np.random.default_rng(i).random()), **order)
        assert run(sample, **order) == expected


def test_an_epoch_draws_its_order_and_then_its_samples_from_one_seed():
    """Checkpoints from mid-epoch rely on these very numbers."""
    rng = np.random.default_rng(np.random.default_rng(0).integers(2**63, size=2))
    expected = rng.permutation(10) + rng.random(10)
    loader = DataLoader(Calls(lambda i: i + mg.random.random()), 10, shuffle=True)
    assert listed(loader) == [expected.tolist()]


def test_worker_init_fn_runs_on_the_thread_that_makes_the_batches():
    local = threading.local()
    options = {"num_workers": 1, "worker_init_fn": lambda worker: setattr(local, "value", worker + 7)}
    assert listed(DataLoader(Calls(lambda _: local.value, 1), **options)) == [[7]]
    with pytest.raises(ZeroDivisionError):
        list(DataLoader(range(3), num_workers=1, worker_init_fn=lambda worker: 1 / worker))


@either_way
@pytest.mark.parametrize("begun", [mg.no_grad, mg.enable_grad])
def test_a_batch_has_the_grad_mode_in_which_it_is_taken(begun, workers):
    codes = mg.ones((4, 1), requires_grad=True)
    for dataset in (TensorDataset(codes), Calls(lambda i: [codes[i]], 4)):
        with begun():
            batches = iter(DataLoader(dataset, num_workers=workers))
        for mode in (mg.enable_grad, mg.no_grad) * 2:
            with mode():
                (batch,) = next(batches)
            assert batch.requires_grad == (mode is mg.enable_grad)
            if batch.requires_grad:
                batch.sum().backward()
    assert codes.grad.ravel().tolist() == [2, 0, 2, 0]


@either_way
def test_learned_samples_are_read_after_the_step_before(workers):
    code, seen = mg.zeros(1, requires_grad=True), []
    for batch in DataLoader(code, sampler=[0] * 4, num_workers=workers):
        seen.append(batch.item())
        with mg.no_grad():
            code += 1
    assert seen == [0, 1, 2, 3]


@either_way
def test_autocast_reaches_a_batch_only_while_it_is_made_on_demand(workers):
    eye = mg.eye(2, dtype=mg.float32)
    with mg.amp.autocast("cpu", mg.float16):
        batches = iter(DataLoader(eye, num_workers=workers, transform=lambda x: F.linear(x, eye)))
    assert next(batches).dtype == mg.float32
    with mg.amp.autocast("cpu", mg.float16):
        assert next(batches).dtype == (mg.float32 if workers else mg.float16)


@either_way
def test_a_stream_keeps_its_own_modes_to_itself(workers):
    def modes():
        return [mg.is_grad_enabled(), mg.amp.is_autocast_enabled("cpu")]

    def stream():
        with mg.no_grad(), mg.amp.autocast("cpu", mg.float16):
            yield from (modes() for _ in range(2))
        yield modes()

    found = [(inner, modes()) for inner in DataLoader(Generated(stream), None, num_workers=workers)]
    assert found == [([False, True], [True, False])] * 2 + [([True, False], [True, False])]
