import ctypes

import numpy as np
import pytest
import scipy.special

from minigrad._kernels.cpu.llvm.code import Code, Register
from minigrad._kernels.cpu.llvm.scalars import VECTOR_MATH, compute
from minigrad._kernels.cpu.runtime import loader


def elementwise(kind, x, lanes):
    code, y = Code(), np.empty_like(x)

    def body(i, _):
        loaded = code.load(code.advance(Register("%x"), x.dtype, i), x.dtype, lanes)
        code.store(code.advance(Register("%y"), x.dtype, i), compute(code, kind, x.dtype, loaded))

    code.loop(0, len(x), lanes, body)
    library = loader.load(code.define("void @f(ptr %x, ptr %y)"))
    ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(library.address("f"))(
        x.ctypes.data, y.ctypes.data
    )
    return y


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", VECTOR_MATH)
def test_vector_math_is_accurate_and_the_same_at_every_width(kind, dtype):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=480) * 10.0 ** rng.integers(-8, 3, 480)).astype(dtype)
    x[:8] = np.nan, np.inf, -np.inf, 0.0, -0.0, 1e6, -1.0, np.finfo(dtype).smallest_subnormal
    with np.errstate(all="ignore"):
        expected = (getattr(np, kind, None) or getattr(scipy.special, kind))(x.astype(float)).astype(dtype)
    found = elementwise(kind, x, 16)
    ulps = 2000 if kind == "ndtr" else 8  # SciPy's own tail loses digits
    np.testing.assert_allclose(found, expected, rtol=ulps * np.finfo(dtype).eps, atol=np.finfo(dtype).tiny)
    np.testing.assert_array_equal(elementwise(kind, x, 3), found)
