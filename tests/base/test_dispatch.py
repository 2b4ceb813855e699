import os

import numpy as np
import pytest

from minigrad._base import dispatch
from minigrad._base.dtypes import FLOAT32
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
