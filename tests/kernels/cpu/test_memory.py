import gc
import threading
import tracemalloc

import numpy as np
import pytest

from minigrad._base.dtypes import FLOAT32
from minigrad._kernels.cpu.runtime import memory
from tests.kernels.cpu.harness import route

BIG = (memory.SMALLEST_RECYCLED,)


@pytest.fixture(autouse=True)
def no_blocks():
    memory.release()


@pytest.mark.parametrize("shape", [(), (1,), (3, 5), BIG])
def test_arrays_are_aligned(shape):
    x = memory.empty(shape, FLOAT32)
    assert (x.shape, x.dtype, x.ctypes.data % memory.CACHE_LINE) == (shape, FLOAT32, 0)


@pytest.mark.parametrize("hold", [lambda x: x, lambda x: x[5:9].view(np.int8), memoryview, np.from_dlpack])
def test_a_block_is_reused_only_when_nothing_sees_it(hold):
    x = memory.empty(BIG, FLOAT32)
    x.fill(7)
    where, held = x.ctypes.data, hold(x)
    del x
    other = memory.empty(BIG, FLOAT32)
    assert other.ctypes.data != where
    del held
    again = memory.empty(BIG, FLOAT32)
    assert again.ctypes.data == where and (again == 7).all()


def test_a_signal_handler_can_allocate_in_the_middle_of_an_allocation():
    handler = threading.Thread(target=memory.empty, args=(BIG, FLOAT32))  # a thread, so as not to hang
    with memory._pool.lock:
        handler.start()
        handler.join(30)
        assert not handler.is_alive()


def test_retained_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(memory, "MOST_RECYCLED", 4 << 20)
    tracemalloc.start()
    try:
        held = [memory.empty((BIG[0] + 20_000 * i,), FLOAT32) for i in range(40)]
        del held
        for i in range(40):
            memory.empty((BIG[0] + 20_000 * i,), FLOAT32)
        assert tracemalloc.get_traced_memory()[0] < 4.1 * 2**20
        memory.release()
        assert tracemalloc.get_traced_memory()[0] < 0.1 * 2**20
    finally:
        tracemalloc.stop()


def test_changing_sizes_keep_little_more_than_the_most_in_use(monkeypatch):
    monkeypatch.setattr(memory, "SMALLEST_SLACK", 0)
    for count in 16, 8, 4, 2, 1, 16:
        held = [memory.empty((BIG[0] * 16 // count,), FLOAT32) for _ in range(count)]
        assert memory._pool.held <= 1.125 * sum(x.nbytes for x in held)
        del held


def test_kernels_leak_nothing_without_the_garbage_collector():
    x, weight = np.ones((8, 16, 16, 16), np.float32), np.ones((16, 16, 3, 3), np.float32)
    window = {"stride": (1, 1), "padding": (1, 1), "dilation": (1, 1)}

    def step():
        y, _ = route("conv", x, weight, None, groups=1, **window)
        (y, winners), _ = route("max_pool", route("relu", y)[0], kernel=(3, 3), out_size=(16, 16), **window)
        g, _ = route("max_pool_backward", y, winners, kernel=(3, 3), input_size=(16, 16), **window)
        route("conv_input_grad", g, weight, input_size=(16, 16), groups=1, **window)
        route("conv_weight_grad", g, x, kernel=(3, 3), groups=1, **window)

    step()
    gc.collect()
    gc.disable()
    try:
        held = memory._pool.held
        for _ in range(50):
            step()
        assert memory._pool.held == held
        assert gc.collect() == 0
    finally:
        gc.enable()
