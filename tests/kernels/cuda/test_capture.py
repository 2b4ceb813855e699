"""The pretend driver captures as CUDA does, and a graph keeps the cached arrays that it reads."""

import numpy as np
import pytest

from minigrad._base import devices
from minigrad._compiler.cuda.graph import Graph
from minigrad._kernels.cuda import constants

pytestmark = [pytest.mark.cuda, pytest.mark.cupy]


@pytest.fixture
def cupy(driver):
    return devices.cupy()


@pytest.fixture
def own_pool(cupy):
    with cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc):
        yield


def captured(cupy, work, mode=None):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture(mode)
        try:
            work()
        finally:
            graph = stream.end_capture()
    return graph


def test_work_waits_for_the_launch_and_keeps_its_numbers_and_addresses(cupy):
    x, total, scale = cupy.ones(3), cupy.zeros(3), np.array(2.0)
    x * scale[()] + total
    graph = captured(cupy, lambda: (cupy.multiply(x, scale[()], out=x), cupy.add(total, x, out=total)))
    assert total.tolist() == [0] * 3
    scale[()], old, x = 5, x, cupy.zeros(3)
    graph.launch(), graph.launch()
    assert (total.tolist(), old.tolist(), x.tolist()) == ([6] * 3, [4] * 3, [0] * 3)


@pytest.mark.parametrize(
    ("work", "mode"),
    [
        (lambda cupy, x: x.get(), None),
        (lambda cupy, x: cupy.asarray([1, 2]), None),
        (lambda cupy, x: cupy.cuda.get_current_stream().synchronize(), None),
        (lambda cupy, x: cupy.cuda.runtime.deviceSynchronize(), None),
        (lambda cupy, x: cupy.cuda.runtime.free(cupy.cuda.runtime.malloc(8)), None),
        (lambda cupy, x: cupy.cuda.runtime.malloc(8), 0),
    ],
    ids=["download", "upload", "wait", "wait for the device", "free", "allocation in the global mode"],
)
def test_what_a_capture_forbids(cupy, work, mode):
    x = cupy.ones(3)
    with pytest.raises(RuntimeError):
        captured(cupy, lambda: work(cupy, x), mode)
    assert x.sum().item() == 3


@pytest.mark.parametrize("kept", [True, False])
def test_a_cached_table_outlives_its_cache(cupy, own_pool, monkeypatch, kept):
    if not kept:
        monkeypatch.setattr(constants, "keep", lambda x: x)
    x, table = cupy.ones(4, np.int64), np.arange(4) + 100
    x + x
    graph = Graph(lambda inputs: [inputs[0] + constants.on_device(table)], [x], {0}, (), (), [])
    constants._uploads.clear()
    for other in [cupy.empty(4, np.int64) for _ in range(8)]:  # in whatever memory the table has left
        other.fill(0)
    graph.launch([x], results := graph.new_results(), ())
    assert (results[0].tolist() == [101, 102, 103, 104]) == kept
