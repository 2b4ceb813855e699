"""Converting 16-bit floats, and serving them with the float32 kernels."""

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad._base import dispatch
from minigrad._base.dtypes import FLOAT32
from minigrad._kernels.cpu.runtime.convert import astype
from tests.helpers import run_python

HALVES = pytest.mark.parametrize("half", [np.dtype(np.float16), np.dtype(mg.bfloat16)], ids=str)


def assert_same_bits(got, expected):
    nan, bits = np.isnan(expected), f"u{expected.itemsize}"
    assert got.dtype == expected.dtype
    np.testing.assert_array_equal(np.isnan(got), nan)
    np.testing.assert_array_equal(got[~nan].view(bits), expected[~nan].view(bits))


@HALVES
def test_every_value_and_every_rounding_boundary_matches_numpy(half):
    every = np.arange(2**16, dtype=np.uint16).view(half)
    # A tie in either type, subnormal or not, is a multiple of 2**12.
    near_ties = (np.arange(0, 2**32, 2**12)[:, None] + [-1, 0, 1]).astype(np.uint32).view(FLOAT32)
    with np.errstate(all="ignore"):
        assert_same_bits(astype(every, dtype=FLOAT32), every.astype(FLOAT32))
        assert_same_bits(astype(near_ties[1:], dtype=half), near_ties[1:].astype(half))


def test_overflow_is_reported_as_numpy_does():
    x = mg.full(20_000, 65519, FLOAT32)
    x[:2] = [np.inf, np.nan]
    x.astype(np.float16)
    x[-1] = -65520
    with pytest.warns(RuntimeWarning, match="overflow"):
        assert x.astype(np.float16)[-1] == -np.inf


@HALVES
def test_layouts_are_kept(half):
    x = np.random.default_rng(0).standard_normal((5, 31, 33, 7), FLOAT32).transpose(0, 3, 1, 2)
    assert astype(x, dtype=half).strides == x.astype(half).strides
    for view in (x, x[::-1, :, ::2], np.broadcast_to(x[:1], x.shape)):
        assert_same_bits(astype(view, dtype=half), view.astype(half))


@HALVES
def test_float32_kernels_serve_16_bits_and_keep_channels_last(half):
    rng, log = np.random.default_rng(0), []
    x, w = (
        mg.tensor(rng.standard_normal(s), half, requires_grad=True) for s in ((8, 8, 24, 24), (16, 8, 3, 3))
    )
    with dispatch.settings(kernels=True, check=True, log=log):
        y = F.relu(F.conv2d(x, w, padding=1))
        y.backward(mg.ones_like(y))
    assert (y.dtype, y.strides[1], x.grad.dtype) == (half, 2, half)
    ran = {call.kernel.rpartition(".")[2] for call in log if call.kernel}
    assert {"convert:astype", "widened:conv", "widened:conv_weight_grad", "widened:conv_input_grad"} <= ran


def test_bfloat16_can_be_named_before_ml_dtypes_is_loaded():
    code = "import minigrad as mg; print(mg.nn.Linear(1, 1).to('bfloat16').weight.dtype)"
    assert run_python(code) == "bfloat16"
