import os
from unittest import mock

import numpy as np
import pytest

import minigrad as mg
from minigrad._base import dispatch
from minigrad._base.dtypes import FLOAT32, FLOATS
from minigrad._core.tensor import wrap
from tests.helpers import run_python


def fast_double(x):
    return x + x


def wrong_double(x):
    return x * 2.01


@pytest.fixture
def double(monkeypatch):
    monkeypatch.setattr(dispatch, "table", {})
    monkeypatch.setattr(dispatch, "references", {})

    @dispatch.overridable
    def double(x):
        return 2 * x

    return double


def calls(function, x, **changes):
    log = []
    with dispatch.settings(**{"kernels": True, "log": log} | changes):
        assert function(x).tolist() == (2 * x).tolist()
    return [(call.kernel and call.kernel.partition(":")[2], call.refusals) for call in log]


def test_the_table_picks_by_dtype_size_and_shape(double):
    def refuses(x):
        return "only vectors" if x.ndim != 1 else None

    dispatch.register(
        "double", "cpu", f"{__name__}:fast_double", dtypes={FLOAT32}, min_size=4, refuses=refuses
    )
    x = np.ones(4, np.float32)
    assert calls(double, x) == [("fast_double", ())]
    assert calls(double, x.astype(float)) == [(None, ("no kernel for float64",))]
    assert calls(double, x[:2]) == [(None, ("fewer than 4 elements",))]
    assert calls(double, x[None]) == [(None, ("only vectors",))]
    assert calls(double, x, kernels=False) == [(None, ("kernels are turned off",))]
    assert calls(double, wrap(x)) == []


def test_check_catches_a_wrong_kernel(double):
    dispatch.register("double", "cpu", f"{__name__}:wrong_double", dtypes={FLOAT32})
    with (
        dispatch.settings(kernels=True, check=True),
        pytest.raises(RuntimeError, match=r"wrong_double.*2\.0"),
    ):
        double(np.ones(2, np.float32))


def test_a_kernel_that_cannot_import_falls_back(double):
    dispatch.register("double", "cpu", "no_such_module:double", dtypes={FLOAT32})
    with pytest.warns(RuntimeWarning, match="no_such_module"):
        assert calls(double, np.ones(2, np.float32)) == [(None, ("no_such_module:double did not import",))]


def test_the_environment_sets_the_defaults():
    code = "from minigrad._base import dispatch; print(dispatch._settings.get()[:2])"
    assert run_python(code, {**os.environ, "MINIGRAD_KERNELS": "0", "MINIGRAD_CHECK": "1"}) == "(False, True)"


@pytest.fixture
def asked(double, device):
    """What `refuses` has been asked about, for a kernel that takes every call."""
    asked = []
    target = f"{__name__}:fast_double"
    dispatch.register("double", device, target, dtypes=FLOATS, refuses=lambda x: asked.append(x.shape))
    with dispatch.settings(kernels=True, check=False):
        yield asked


def test_a_kernel_is_chosen_once_for_each_signature(double, asked, device):
    x = mg.ones((2, 2), mg.float32, device=device)._array
    for count, array in enumerate([x, x[:1], x.T, x.astype(float)], 1):
        double(array), double(array.copy("K"))
        assert len(asked) == count


def test_the_choice_follows_every_switch(double, asked, device):
    x = mg.ones(2, device=device)._array
    blocks = [dispatch.settings(), dispatch.settings(check=True), dispatch.settings(any_size=True)]
    if device == "cuda":
        blocks += [mg.backends.cudnn.flags(enabled=True), mg.backends.cudnn.flags(allow_tf32=True)]
    for count, block in enumerate(blocks, 1):
        with block:
            double(x), double(x)
        assert len(asked) == count
    with mock.patch.object(dispatch, "_load", side_effect=AssertionError), dispatch.settings(kernels=False):
        double(x)


def test_a_refusal_that_reads_values_is_asked_every_time(double):
    def refuses(x):
        return "not for ones" if x.all() else None

    target = f"{__name__}:wrong_double"
    dispatch.register("double", "cpu", target, dtypes=FLOATS, refuses=refuses, reads_values=True)
    with dispatch.settings(kernels=True, check=False):
        assert [double(np.full(1, value)).item() for value in (0.0, 1.0)] == [0, 2]


@pytest.mark.slow
def test_a_chosen_kernel_follows_the_thread_count(monkeypatch):
    from minigrad._kernels.cpu.runtime import threads

    x, started, start_workers = mg.ones(1 << 20, mg.float32), [], threads._Pool.start_workers
    monkeypatch.setattr(
        threads._Pool,
        "start_workers",
        lambda pool, count: started.append(count) or start_workers(pool, count),
    )
    for count in (1, 3):
        monkeypatch.setattr(threads, "_chosen", count)
        with dispatch.settings(kernels=True):
            mg.nn.functional.relu(x)
        assert started[-1] == count - 1
