import functools
import subprocess
import sys

import numpy as np
import pytest

from minigrad._base import dispatch
from minigrad._kernels.cuda import cross_entropy, launch, pooling, windows
from tests import emulator
from tests.kernels.cuda.checks import normal, upload

pytestmark = pytest.mark.cuda


@pytest.fixture
def arguments(emulated):
    """A valid launch of avg_pool, by parameter name."""
    axis = windows.Axis()
    arrays = {"input": emulated.ones(4, np.float32), "output": emulated.empty(4, np.float32)}
    return arrays | {
        "size": 4,
        "lanes": 1,
        "d": axis,
        "h": axis,
        "w": axis,
        "count_padding": True,
        "fixed_divisor": 2,
    }


def run(arguments, size=4):
    pooling._avg_pool(launch.per_item(size), *arguments.values())


def test_python_scalars_take_the_kernels_types(arguments):
    run(arguments)
    assert arguments["output"].tolist() == [0.5] * 4


@pytest.mark.parametrize(
    ("name", "error", "make"),
    [
        ("input", TypeError, lambda cupy: np.ones(4, np.float32)),
        ("input", TypeError, lambda cupy: cupy.ones(4, np.complex64)),
        ("input", ValueError, lambda cupy: cupy.ones(8, np.float32)[::2]),
        ("output", TypeError, lambda cupy: cupy.empty(4, np.float64)),
        ("output", TypeError, lambda cupy: None),
        ("size", TypeError, lambda cupy: 4.0),
        ("size", TypeError, lambda cupy: 2**63),
        ("count_padding", TypeError, lambda cupy: cupy.asarray(True)),
        ("h", TypeError, lambda cupy: (1, 1)),
    ],
)
def test_a_wrong_argument_is_named(arguments, emulated, name, error, make):
    with pytest.raises(error, match=f"avg_pool: {name} must be"):
        run(arguments | {name: make(emulated)})


def test_a_wrong_count(arguments):
    with pytest.raises(TypeError, match="takes 9 arguments, got 10"):
        run(arguments | {"extra": 0})


def test_a_wrong_device(arguments, emulated):
    with emulated.cuda.Device(1), pytest.raises(ValueError, match="input is on cuda:0"):
        run(arguments)


def test_an_unknown_kernel():
    with pytest.raises(ValueError, match="no kernel template named min_pool"):
        launch.Kernel("pooling.cu", "min_pool")


def test_empty_work_launches_nothing(arguments):
    before = emulator.counts["launch"]
    run(arguments, size=0)
    assert emulator.counts["launch"] == before


@pytest.mark.parametrize("device", [0, 1])
def test_kernels_launch_once_and_never_wait(emulated, device):
    window = {"kernel": (2,), "stride": (2,), "padding": (0,)}
    average = window | {"count_include_pad": True, "divisor": None}
    loss = {"ignore_index": -100, "smoothing": 0.1}
    with emulated.cuda.Device(device):
        x, labels = upload(normal((1, 3, 4), np.float32)), upload(np.arange(3))
        before = emulator.counts.copy()
        y, winners = pooling.max_pool(x, out_size=(2,), dilation=(1,), **window)
        pooling.max_pool_backward(y, winners, input_size=(4,), dilation=(1,), **window)
        pooling.avg_pool_backward(pooling.avg_pool(x, out_size=(2,), **average), input_size=(4,), **average)
        losses, norms, _ = cross_entropy.softmax_cross_entropy(x[0], labels, None, **loss)
        dlogits = cross_entropy.softmax_cross_entropy_backward(losses, x[0], labels, None, norms, **loss)
    assert dlogits.device.id == device
    assert emulator.counts - before == {"raw_launch": 6, "launch": 7}  # the seventh zeroes the fault word


def test_a_missing_array_goes_as_a_zero(emulated, monkeypatch):
    """CuPy 13.6 does not turn None into a null pointer."""
    passed = []
    monkeypatch.setattr(launch, "_compiled", lambda *_: lambda grid, block, values: passed.extend(values))
    logits, labels = emulated.ones((2, 3), np.float32), emulated.zeros(2, np.int64)
    cross_entropy.softmax_cross_entropy(logits, labels, None, ignore_index=-100, smoothing=0.0)
    assert passed[2:4] == [0, 0]


def test_every_registered_kernel_exists():
    overrides = [(name, o) for name, listed in dispatch.table.items() for o in listed if o.device == "cuda"]
    assert overrides
    for name, override in overrides:
        kernel = dispatch._load(override.target)
        assert (kernel.args[0] if isinstance(kernel, functools.partial) else kernel.__name__) == name


def test_registering_imports_neither_cupy_nor_the_kernels():
    code = (
        "import sys, minigrad._kernels.cuda; print([m for m in sys.modules if 'cupy' in m or '.cuda.' in m])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
