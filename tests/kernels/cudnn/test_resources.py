"""Algorithms, workspace, handles and streams, and the switches that govern them."""

import contextvars
import gc
import threading
import time

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import nn, optim
from minigrad._kernels.cudnn import api
from tests.emulator import counts
from tests.kernels.cudnn.running import FAMILIES, check, check_family, normal

cudnn = mg.backends.cudnn
PASSES = "convolutionForward", "convolutionBackwardData", "convolutionBackwardFilter"


def chosen(standin, **switches):
    with cudnn.flags(**switches):
        check_family("conv")
    return [standin.named(name)[-1].algo for name in PASSES]


def convolve(device="cuda"):
    x = mg.ones((1, 1, 2, 2), mg.float32, device=device)
    assert F.conv2d(x, x).item() == 4


def test_the_best_ranked_algorithm_that_is_allowed_runs(standin):
    assert chosen(standin) == [2, 0, 3]  # and not the FFTs, which rank first
    assert chosen(standin, deterministic=True) == [2, 1, 1]
    assert chosen(standin, workspace_limit=256) == [1, 0, 1]
    assert chosen(standin, workspace_limit=0) == [0, 0, 0]


def test_where_no_algorithm_fits_the_pass_falls_back(standin):
    chosen(standin, deterministic=True)
    with pytest.warns(RuntimeWarning, match="workspace_limit of 0 bytes"):
        chosen(standin, deterministic=True, workspace_limit=0)


def test_the_next_algorithm_runs_when_one_fails_or_its_workspace_cannot_be_had(standin, monkeypatch):
    import cupy

    def scarce(shape, dtype, empty=cupy.empty):
        if (shape, dtype) == (4096, np.uint8):
            raise MemoryError
        return empty(shape, dtype)

    monkeypatch.setattr(cupy, "empty", scarce)
    standin.fail("convolutionBackwardData_v3", lambda a: a.algo == 0)
    assert chosen(standin) == [1, 1, 1]


def test_benchmark_keeps_the_fastest_and_times_only_once(standin, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    standin.tamper["convolutionForward"] = lambda a: clock.__setitem__(
        0, clock[0] + (1 if a.algo == 1 else 5)
    )
    assert chosen(standin, benchmark=True)[0] == 1
    standin.calls.clear()
    assert chosen(standin, benchmark=True)[0] == 1 and len(standin.calls) == 3


def test_tensor_cores_take_16_bits_always_and_float32_when_allowed(standin):
    def math_type(dtype, tolerance=None):
        check(FAMILIES["conv"][0], normal(*FAMILIES["conv"][1], dtype=dtype), tolerance)
        window = standin.named("convolutionForward")[-1].convDesc
        assert window.computeType == api.DATA_FLOAT
        return window.mathType

    assert (math_type(mg.float32), math_type(mg.float16)) == (api.FMA_MATH, api.TENSOR_OP_MATH)
    assert standin.named("convolutionBackwardFilter")[-1].algo == 1  # no atomics in 16 bits
    check_family("lstm")
    with cudnn.flags(allow_tf32=True):
        assert math_type(mg.float32, 2e-3) == api.DEFAULT_MATH
        check_family("lstm")
    recurrent = [a.rnnDesc.mathType for a in standin.named("RNNForward")]
    assert (recurrent[0], recurrent[-1]) == (api.FMA_MATH, api.DEFAULT_MATH)


def test_each_device_and_thread_has_a_handle_that_follows_the_stream(standin):
    import cupy

    # The stand-in itself objects to a handle that is used anywhere else.
    for device in ("cuda:0", "cuda:1", "cuda:0"):
        convolve(device)
    with cupy.cuda.Stream() as stream:
        convolve()
    convolve()
    assert [a.streamId or 0 for a in standin.named("setStream")] == [0, 0, stream.ptr, 0]
    thread = threading.Thread(target=contextvars.copy_context().run, args=(convolve,))
    thread.start()
    thread.join()
    gc.collect()
    names = [call.name for call in standin.calls]
    assert (names.count("create"), names.count("destroy")) == (3, 1)


def test_a_steady_training_step_never_waits_and_only_computes(standin, cuda):
    features = nn.Sequential(nn.Conv1d(2, 4, 3, padding=1), nn.BatchNorm1d(4), nn.LocalResponseNorm(3))
    lstm = nn.LSTM(4, 3, bidirectional=True, batch_first=True)
    optimizer = optim.SGD(nn.ModuleList([features, lstm]).to(cuda).parameters(), 0.1)
    x, lengths = mg.tensor(normal((3, 2, 5))[0], device=cuda), mg.tensor([5, 0, 2], device=cuda)
    for _ in range(2):
        counts.clear()
        standin.calls.clear()
        optimizer.zero_grad()
        lstm(features(x).swapaxes(1, 2), lengths=lengths)[0].sum().backward()
        optimizer.step()
    assert (counts["sync"], counts["upload"]) == (0, 0)
    names = {call.name for call in standin.calls}
    assert {name for name in names if name.startswith(("get", "set", "create"))} == {"getRNNTempSpaceSizes"}
    assert len(names) == 10


def test_switching_off_between_the_passes(standin):
    function, shapes = FAMILIES["lstm"]

    def then_off(*leaves):
        cudnn.enabled = True
        outputs = function(*leaves)
        cudnn.enabled = False
        return outputs

    assert check(then_off, normal(*shapes)) == {"recurrence"}


def test_assignment_is_for_the_process_and_flags_are_for_a_block(monkeypatch):
    def in_another_thread():
        return contextvars.Context().run(lambda: (cudnn.benchmark, cudnn.workspace_limit))

    assert (cudnn.benchmark, cudnn.deterministic, cudnn.allow_tf32) == (False, False, False)
    monkeypatch.setattr(cudnn, "benchmark", True)
    with cudnn.flags(workspace_limit=7), cudnn.flags(benchmark=False):
        assert (cudnn.benchmark, cudnn.workspace_limit) == (False, 7)
        assert in_another_thread() == (True, 2**30)
    assert (cudnn.benchmark, cudnn.workspace_limit) == (True, 2**30)


@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [
        ("enabled", "no", TypeError, "True or False, got 'no'"),
        ("workspace_limit", 1.5, TypeError, "number of bytes"),
        ("workspace_limit", -1, ValueError, "negative"),
        ("benchmarks", True, AttributeError, "no switch 'benchmarks', only enabled"),
    ],
)
def test_bad_switches(name, value, error, message):
    with pytest.raises(error, match=message):
        setattr(cudnn, name, value)
