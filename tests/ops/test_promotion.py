"""Every operator on every pair of dtypes and scalars gives what NumPy gives, or raises what it raises."""

import itertools
import operator

import numpy as np
import pytest

import minigrad as mg

DTYPES = [np.dtype(code) for code in "?bhilBHILefdFD"] + [np.dtype(mg.bfloat16)]
SCALARS = [True, 2, -1, 300, 0.5, 2.5, 1j, np.int8(2), np.float32(2), np.float64(0.5)]
BINARY = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift lt le gt ge eq ne".split()  # noqa: SIM905
IN_PLACE = [f"i{name.rstrip('_')}" for name in BINARY[:12]]


def outcome(function, *operands):
    try:
        with np.errstate(all="ignore"):
            return function(*operands)
    except (TypeError, ValueError, OverflowError) as error:
        return next(t for t in (TypeError, ValueError, OverflowError) if isinstance(error, t))


def assert_like_numpy(function, operands, device, tracked=False):
    def convert(x):
        if not isinstance(x, np.ndarray):
            return x
        return mg.tensor(x, device=device, requires_grad=tracked and x.dtype.kind in "fc").copy()

    expected = outcome(function, *(x.copy() if isinstance(x, np.ndarray) else x for x in operands))
    got = outcome(function, *map(convert, operands))
    if isinstance(expected, type):
        assert got is expected, operands
    else:
        assert isinstance(got, mg.Tensor), (operands, got)
        assert got.dtype == expected.dtype, operands
        np.testing.assert_allclose(got.numpy().astype(complex), expected.astype(complex), 1e-2)


@pytest.mark.parametrize("name", BINARY + IN_PLACE)
def test_two_arrays(name, device):
    for first, second in itertools.product(DTYPES, repeat=2):
        operands = np.array([1, 3]).astype(first), np.array([2, 1]).astype(second)
        assert_like_numpy(getattr(operator, name), operands, device)


@pytest.mark.parametrize("name", IN_PLACE[:7])
def test_recorded_in_place(name):
    for first, second in itertools.product(DTYPES, repeat=2):
        operands = np.array([1, 3]).astype(first), np.array([2, 1]).astype(second)
        assert_like_numpy(getattr(operator, name), operands, "cpu", tracked=True)


@pytest.mark.parametrize("name", BINARY)
def test_scalars_on_either_side(name, device):
    for dtype, scalar in itertools.product(DTYPES, SCALARS):
        array = np.array([1, 3]).astype(dtype)
        assert_like_numpy(getattr(operator, name), (array, scalar), device)
        assert_like_numpy(getattr(operator, name), (scalar, array), device)


@pytest.mark.parametrize(
    "function",
    [operator.neg, operator.pos, operator.abs, operator.invert, np.sum, np.prod, np.mean, np.cumsum, np.exp],
)
def test_one_array(function, device):
    for dtype in DTYPES:
        assert_like_numpy(function, [np.array([1, 3]).astype(dtype)], device)


def test_a_0d_tensor_is_not_weak(device):
    assert (mg.ones(2, mg.float32, device=device) * mg.tensor(2.0, device=device)).dtype == np.float64


@pytest.mark.parametrize("dtype", [mg.float16, mg.bfloat16])
def test_16_bit_matrix_products_keep_their_dtype(dtype, device):
    x = mg.ones((2, 3, 600), dtype, device=device)
    for product in (x @ x.mT, x[0] @ x[0].T):
        assert product.dtype == dtype
        assert (product == 600).all()
