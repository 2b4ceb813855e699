"""Worker processes: when they are used, what they give, how they fail and that they end."""

import contextlib
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad.data import DataLoader, TensorDataset, get_worker_info
from tests.data.test_epochs import Generated, listed
from tests.data.test_loader import Calls
from tests.helpers import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the worker is a thread")


def shard(count=11):
    info = get_worker_info()
    return iter(range(count) if info is None else range(info.id, count, info.num_workers))


def whoami(_):
    info = get_worker_info()
    return [info.id, info.num_workers, os.getpid(), info.seed]


def test_several_workers_are_processes_that_take_turns():
    rows = np.array(list(DataLoader(Calls(whoami, 6), None, num_workers=3)))
    assert rows[:, :2].tolist() == [[0, 3], [1, 3], [2, 3]] * 2
    assert len({*rows[:, 2], os.getpid()}) == 4 and len({*rows[:, 3]}) == 3
    assert next(iter(DataLoader(Calls(whoami), None, num_workers=1)))[:3] == [0, 1, os.getpid()]
    assert get_worker_info() is None and not multiprocessing.active_children()


def test_data_in_memory_starts_no_process():
    for dataset in (TensorDataset(np.arange(90)), list(range(90))):
        batches = iter(DataLoader(dataset, num_workers=2))
        assert not multiprocessing.active_children() and len(list(batches)) == 90


def test_random_batches_do_not_depend_on_the_workers():
    def run(workers):
        mg.manual_seed(0)
        lazy = Generated(lambda: (mg.random.integers(99).item() for _ in range(14)))
        dataset = Calls(lambda i: i + mg.random.random())
        noise = lambda x: x + mg.random.random(len(x))  # noqa: E731
        return listed(DataLoader(dataset, 2, sampler=lazy, num_workers=workers, transform=noise))

    assert run(0) == run(1) == run(2) == run(3)


@pytest.mark.parametrize("draw", [np.random.random, random.random, lambda: mg.random.random().item()])
@pytest.mark.slow
def test_no_worker_or_epoch_repeats_a_global_generator(draw):
    loader = DataLoader(Calls(lambda _: draw(), 4), None, num_workers=2)
    assert len({*loader, *loader}) == 8


@pytest.mark.parametrize("make", [np.random.default_rng, random.Random, mg.random.default_rng])
@pytest.mark.slow
def test_a_datasets_own_generator_is_not_copied(make):
    own, twin = make(0), make(0)
    loader = DataLoader(Calls(lambda _: float(own.random()), 4), None, num_workers=2)
    assert [*loader, *loader] == [float(twin.random()) for _ in range(8)]


@pytest.mark.slow
def test_a_sharded_stream_comes_in_pytorchs_order(torch):
    class Theirs(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(range(5 * torch.utils.data.get_worker_info().id))

    ours = Generated(lambda: iter(range(5 * get_worker_info().id)))
    expected = listed(torch.utils.data.DataLoader(Theirs(), 2, num_workers=2))
    assert listed(DataLoader(ours, 2, num_workers=2)) == expected
    assert listed(DataLoader(Generated(shard), 3, num_workers=2)) == [
        [0, 2, 4],
        [1, 3, 5],
        [6, 8, 10],
        [7, 9],
    ]


@pytest.mark.slow
def test_no_stream_is_duplicated():
    def divide(number):
        get_worker_info().dataset.function = lambda: iter(range(number, 11, 2))

    def asks_late():
        yield -1
        yield from shard()

    plain = Generated(lambda: iter([-1]))
    for stream in (Generated(shard) + plain, plain + Generated(shard), Generated(asks_late), asks_late()):
        assert sorted(DataLoader(stream, None, num_workers=2)) == list(range(-1, 11))
    assert list(DataLoader(plain, None, num_workers=2, worker_init_fn=divide)) == list(range(11))


@pytest.mark.slow
def test_a_batch_that_cannot_leave_its_process_is_made_on_a_thread(device):
    weight = mg.ones((), requires_grad=True)
    for odd in (lambda: weight * 2, lambda: mg.ones(2, device=device), threading.Lock):
        batches = list(DataLoader(Calls(lambda i, odd=odd: odd() if i == 3 else i), None, num_workers=2))
        found = batches.pop(3)
        assert batches == [0, 1, 2, 4, 5, 6, 7, 8, 9] and repr(found)[:10] == repr(odd())[:10]
        assert getattr(found, "device", None) == getattr(odd(), "device", None)
        if getattr(found, "requires_grad", False):
            found.backward()
    assert weight.grad == 2


@pytest.mark.slow
def test_large_requests_and_batches_do_not_block_each_other():
    class Bulk(Calls):
        def __getitems__(self, indices):
            return np.array(indices)

    loader = DataLoader(Bulk(None, 10**6), 200_000, num_workers=2, collate_fn=mg.tensor)
    assert np.array_equal(np.concatenate([x.numpy() for x in loader]), np.arange(10**6))


def test_workers_do_not_share_a_position_in_a_file(tmp_path):
    (tmp_path / "bytes").write_bytes(bytes(range(8)))
    both = multiprocessing.get_context("fork").Barrier(2)

    def read(index):
        file.seek(index)
        both.wait(20)
        return file.read(1)[0]

    with open(tmp_path / "bytes", "rb", buffering=0) as file:
        assert list(DataLoader(Calls(read, 8), None, num_workers=2)) == list(range(8))


class Picky(Exception):
    def __init__(self, a, b):
        super().__init__(f"{a} and {b}")


def throw(error):
    raise error


@pytest.mark.parametrize(
    ("fail", "error", "pattern"),
    [
        (lambda: {}["absent"], KeyError, r"(?s)worker 1:.*in sample.*absent"),
        (lambda: throw(Picky(1, 2)), RuntimeError, r"(?s)in throw.*Picky: 1 and 2"),
        (lambda: throw(StopIteration), RuntimeError, "StopIteration"),
        (lambda: os._exit(3), RuntimeError, "worker 1 .* code 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), RuntimeError, "worker 1 .* SIGKILL"),
        (lambda: time.sleep(60), RuntimeError, "no batch came"),
    ],
)
@pytest.mark.slow
def test_a_workers_failure_is_raised_in_order(fail, error, pattern):
    def sample(index):
        return fail() if index == 1 else index

    batches = iter(DataLoader(Calls(sample), None, num_workers=2, timeout=2 * (pattern == "no batch came")))
    assert next(batches) == 0
    with pytest.raises(error, match=pattern):
        next(batches)
    assert list(batches) == [] == multiprocessing.active_children()


def test_workers_ignore_ctrl_c_and_end_with_their_iterator():
    batches = iter(DataLoader(Calls(lambda _: os.getpid(), 1000), None, num_workers=2))
    for pid in (next(batches), next(batches)):
        os.kill(pid, signal.SIGINT)
    assert len({next(batches) for _ in range(20)}) == 2
    del batches
    assert not multiprocessing.active_children()


ORPHANS = """
import os, threading, time
from minigrad.data import DataLoader

class Stuck:
    def __len__(self): return 9
    def __getitem__(self, index): return os.getpid() if index < 2 else {stuck}

def begin():
    global batches
    batches = iter(DataLoader(Stuck(), None, num_workers=2))

{begin}
print(next(batches), next(batches), flush=True)
time.sleep(60)
"""


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


@pytest.mark.slow
@pytest.mark.parametrize(
    ("begin", "stuck"),
    [
        ("begin()", "sum(range(2 * 10**9))"),
        ("t = threading.Thread(target=begin); t.start(); t.join()", "time.sleep(60)"),
    ],
)
def test_workers_die_with_a_parent_that_is_killed(begin, stuck):
    # The pause lets the first batch be sent before `sum` takes the GIL for good.
    code = ORPHANS.format(begin=begin, stuck=f"time.sleep(0.3) or {stuck}")
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as parent:
        workers = list(map(int, parent.stdout.readline().split()))
        time.sleep(0.5)
        alive = list(map(is_running, workers))
        parent.kill()
    deadline = time.monotonic() + 10
    while any(map(is_running, workers)) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert alive == [True, True] and not any(map(is_running, workers))


@pytest.mark.slow
def test_workers_can_be_spawned():
    loader = DataLoader(Calls(whoami, 2), None, num_workers=1, multiprocessing_context="spawn")
    assert [row[2] != os.getpid() for row in loader] == [True, True]


CELL = """
import dataclasses, os
from minigrad.data import DataLoader

@dataclasses.dataclass
class Sample:
    pid: int

class Samples:
    def __len__(self): return 4
    def __getitem__(self, index): return Sample(os.getpid())

len({sample.pid for sample in DataLoader(Samples(), None, num_workers=2)} - {os.getpid()})
"""


@pytest.mark.slow
def test_a_notebooks_own_classes_work():
    nbclient, nbformat, _ = map(pytest.importorskip, ["nbclient", "nbformat", "ipykernel"])
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CELL)])
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": ROOT}}).execute()
    assert notebook.cells[0].outputs[-1].data["text/plain"] == "2"
