import os
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from types import SimpleNamespace

import numpy as np
import pytest

import minigrad as mg
from minigrad._base import dispatch
from minigrad._kernels.cpu.runtime import quota, threads
from minigrad._kernels.cpu.runtime.jit import kernel
from minigrad._kernels.cpu.runtime.simd import scratch
from tests.kernels.cpu.harness import route

COSTLY = 10**12
PATIENCE = 60  # seconds before a hang counts as a failure


@pytest.fixture(autouse=True)
def three_threads():
    threads.set_num_threads(3)
    yield
    threads.set_num_threads(None)


def assert_all_threads_work():
    meeting = threading.Barrier(3, timeout=PATIENCE)
    threads.share(lambda *_: meeting.wait(), 3, COSTLY)


def gradient(seed, channels=16):
    """A result that sums over the batch, and so would show any change of order."""
    g, x = np.random.default_rng(seed).standard_normal((2, 12, channels, 24, 24), np.float32)
    options = {"kernel": (3, 3), "stride": (1, 1), "padding": (1, 1), "dilation": (1, 1), "groups": 1}
    dw, call = route("conv_weight_grad", g, x, **options)
    assert call.kernel
    return dw.tobytes()


@pytest.mark.parametrize("count", [1, 2, 5, 24, 1001])
def test_every_item_is_done_once(count):
    done = []
    threads.share(lambda start, stop: done.extend(range(start, stop)), count, COSTLY)
    assert sorted(done) == list(range(count))


def test_cheap_work_stays_with_the_caller():
    calls = []
    threads.share(lambda *piece: calls.append((piece, threading.current_thread())), 100, 1000)
    assert calls == [((0, 100), threading.current_thread())]


def test_the_number_of_threads(monkeypatch):
    assert_all_threads_work()
    with pytest.raises(ValueError, match="at least 1"):
        threads.set_num_threads(0)
    for wrong in 2.0, True, "2":
        with pytest.raises(TypeError, match="whole number"):
            mg.set_num_threads(wrong)
    assert mg.get_num_threads() == 3
    threads.set_num_threads(None)
    monkeypatch.setattr(threads, "_FROM_ENVIRONMENT", 9)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 2, 4, 6, 8}, raising=False)
    for cpus, expected in (None, 5), (2, 2), (64, 5):
        monkeypatch.setattr(quota, "cpus", lambda cpus=cpus: cpus)
        assert threads.get_num_threads() == expected


@pytest.mark.parametrize(("value", "limit"), [("3", 3), ("4,2", 4), ("0", None), ("", None), ("all", None)])
def test_the_limit_from_the_environment(value, limit, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert threads._environment_limit() == (limit or threads.MOST_THREADS)


@kernel(outputs=1)
def _tally(start, stop, counts, step):
    for item in range(start, stop):
        counts[item] += step


def test_kernels_do_every_item_once_while_the_pool_changes():
    counts, expected = np.zeros((2, 300), np.int64)
    for turn in range(600):
        threads.set_num_threads(1 + turn % 5)
        _tally.run(counts, 1, count=turn % 300, cost=COSTLY)
        expected[: turn % 300] += 1
        assert (counts == expected).all()
    threads.set_num_threads(3)
    assert_all_threads_work()


def test_bad_arguments_stop_a_kernel_before_it_runs():
    counts = np.zeros(50, np.int64)
    with pytest.raises(OverflowError):
        _tally.run(counts, 1 << 70, count=50, cost=COSTLY)
    assert not counts.any()
    counts.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        _tally.run(counts, 1, count=50, cost=0)


def test_idle_threads_go_to_sleep():
    _tally.run(np.zeros(50, np.int64), -1, count=50, cost=COSTLY)
    deadline = time.monotonic() + PATIENCE
    while any(worker.polling for worker in threads._pool.workers):
        assert time.monotonic() < deadline
        time.sleep(0.001)


def test_the_caller_copes_when_no_thread_can_start(monkeypatch):
    def fail(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threads, "_pool", threads._Pool())
    monkeypatch.setattr(threading.Thread, "start", fail)
    test_every_item_is_done_once(24)


def test_another_thread_borrows_a_large_stack():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(threads.on_large_stack, threading.current_thread).result().name == "minigrad"
        with pytest.raises(ZeroDivisionError):
            pool.submit(threads.on_large_stack, lambda: 1 / 0).result()


@pytest.mark.slow
def test_a_kernel_cannot_put_much_on_the_stack():
    @kernel(outputs=1)
    def greedy(start, stop, out):
        out[0] = scratch(0, 5000)[start]

    with pytest.raises(Exception, match="too much for the stack"):
        greedy.run(np.zeros(1), count=1, cost=0)


def test_workers_get_a_large_stack_whatever_the_program_gives_its_threads(monkeypatch):
    sizes = []
    monkeypatch.setattr(threading.Thread, "start", lambda _: sizes.append(threading.stack_size()))
    usual = threading.stack_size(256 << 10)
    try:
        threads._Pool().start_workers(2)
    finally:
        afterwards = threading.stack_size(usual)
    assert sizes == [threads.STACK_BYTES] * 2 and afterwards == 256 << 10


@pytest.mark.parametrize("in_caller", [True, False])
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_errors_reach_the_caller_and_the_pool_survives(error, in_caller):
    caller, meeting = threading.current_thread(), threading.Barrier(3, timeout=PATIENCE)

    def task(*_):
        meeting.wait()
        if (threading.current_thread() is caller) == in_caller:
            raise error

    with pytest.raises(error):
        threads.share(task, 3, COSTLY)
    assert_all_threads_work()


def test_a_job_left_in_the_queue_keeps_nothing_alive(monkeypatch):
    def task(*_):
        pass

    stalled = threads._Pool()
    stalled.workers = [SimpleNamespace(inbox=SimpleQueue())] * 2
    monkeypatch.setattr(threads, "_pool", stalled)
    alive = weakref.ref(task)
    threads.share(task, 24, COSTLY)
    del task
    assert alive() is None


def test_results_do_not_depend_on_the_threads():
    a, b = np.random.default_rng(0).standard_normal((2, 300, 700), np.float32)
    x, weight = a.ravel()[: 8 * 40 * 100].reshape(8, 40, 10, 10), b.ravel()[: 70 * 360].reshape(70, 40, 3, 3)
    window = {"stride": (1, 1), "padding": (1, 1), "dilation": (1, 1), "groups": 1}
    results = set()
    for count in 1, 2, 3, 7:
        threads.set_num_threads(count)
        products = route("product", a, b.T)[0], route("conv", x, weight, None, **window)[0]
        results.add((gradient(0), gradient(0, channels=32), *(each.tobytes() for each in products)))
    assert len(results) == 1


def test_four_callers_at_once():
    expected = [gradient(seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(lambda seed: {gradient(seed) for _ in range(15)}, range(4)))
    assert results == [{each} for each in expected]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning", "ignore:.*fork.*:RuntimeWarning")
def test_a_child_forked_during_use_has_its_own_pool():
    expected, finished = gradient(0), threading.Event()

    def keep_busy():
        while not finished.is_set():
            with dispatch.loading:
                assert gradient(0) == expected
            time.sleep(0.001)
            assert gradient(0) == expected

    with ThreadPoolExecutor(2) as others:
        busy = [others.submit(keep_busy) for _ in range(2)]
        try:
            for _ in range(8):
                time.sleep(0.003)
                if (child := os.fork()) == 0:
                    status = 1
                    try:
                        signal.signal(signal.SIGALRM, signal.SIG_DFL)
                        signal.alarm(PATIENCE)
                        assert_all_threads_work()
                        with dispatch.loading:
                            status = int(gradient(0) != expected)
                    finally:
                        os._exit(status)
                assert os.waitpid(child, 0)[1] == 0
        finally:
            finished.set()
    for each in busy:
        each.result()
