"""Every ufunc gives on the real CuPy what it gives on NumPy, for awkward values: value, dtype or error."""

import itertools

import numpy as np
import pytest

import minigrad as mg
from minigrad._base.dtypes import bfloat16
from minigrad._ops._special import _BY_SCIPY_NAME
from minigrad._ops._ufunc import Ufunc
from tests.compiler.building import Built
from tests.on_cupy.edges import DTYPES, departure, edge_values, mismatches, outcome

pytestmark = pytest.mark.cupy

UFUNCS = {x.name: x for x in vars(mg).values() if isinstance(x, Ufunc)} | _BY_SCIPY_NAME


# NumPy's own sign of zero depends on the processor here, or on ml_dtypes.
ANY_ZERO = {"maximum", "minimum", "fmax", "fmin", "nextafter", "sign", *_BY_SCIPY_NAME}
# Each dtype of a ufunc is a kernel to compile, so the rest are left to --all-dtypes.
USUAL = [np.dtype(np.int64), np.dtype(np.float32), bfloat16(), np.dtype(np.complex64)]


def operands(name, dtype):
    values = edge_values(dtype)
    if name == "reciprocal" and dtype.kind in "biu":
        return [values[values != 0]]  # where NumPy converts an infinity, as the processor sees fit
    if UFUNCS[name].nin == 1:
        return [values]
    return [x.ravel() for x in np.meshgrid(values, edge_values(np.dtype(int)) if name == "ldexp" else values)]


def assert_none(departures):
    assert not (found := [each for each in departures if each]), "\n".join(found)


@pytest.mark.parametrize("name", UFUNCS)
def test_edge_values(name, cuda, pytestconfig):
    dtypes = DTYPES if pytestconfig.getoption("all_dtypes") else USUAL
    signed_zeros = name not in ANY_ZERO
    assert_none(departure(UFUNCS[name], *operands(name, x), signed_zeros=signed_zeros) for x in dtypes)


@pytest.mark.parametrize("name", ["hypot", "copysign", "arctan2", "nextafter", "floor_divide", "remainder"])
@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_our_float_formulas_in_the_other_widths(name, dtype, cuda):
    assert_none([departure(UFUNCS[name], *operands(name, np.dtype(dtype)), signed_zeros=True)])


@pytest.mark.parametrize("name", ["fmod", "lcm", "left_shift", "right_shift", "less"])
@pytest.mark.parametrize("dtype", [np.int8, np.uint64])
def test_our_integer_formulas_in_other_widths(name, dtype, cuda):
    assert_none([departure(UFUNCS[name], *operands(name, np.dtype(dtype)))])


@pytest.mark.parametrize("name", ["add", "remainder", "less", "power", "logical_and"])
def test_numbers_promote_overflow_and_compare_as_in_numpy(name, cuda):
    numbers = (True, 3, -2, 1000, 2**40, 0.1, np.float64(0.1), np.int8(3))
    arrays = np.array([0, 1, 100], np.uint8), np.array([0, -1, 2.5], np.float32), np.array(2, np.float32)
    cases = itertools.product(arrays, numbers)
    assert_none(departure(UFUNCS[name], *pair) for case in cases for pair in (case, case[::-1]))


def test_writes_options_and_compiled_steps_get_the_same_answers(cuda):
    def in_place(x, y):
        x = x.copy()
        x %= y
        return x

    functions = (
        in_place,
        lambda x, y: np.floor_divide(x, y, out=mg.zeros(x.shape, np.float64, device=x.device)),
        lambda x, y: np.floor_divide(x, y, out=mg.zeros(x.shape, int, device=x.device)),
        lambda x, y: np.remainder(x, y, dtype=np.float64),
        lambda x, y: np.less(x, y, out=mg.zeros(x.shape, np.float32, device=x.device)),
        divmod,
        lambda x, y: [(compiled := mg.compile(divmod, pure=True))(x, y), compiled(y, x), compiled(x, y)],
    )
    assert_none(departure(function, *operands("remainder", np.dtype(np.float32))) for function in functions)


def test_a_negative_integer_exponent_raises_at_the_next_read(cuda):
    exponents = mg.tensor([2, -1], device=cuda)
    result = 2**exponents
    with pytest.raises(ValueError, match="negative integer power"):
        result.numpy()
    assert (3 ** abs(exponents)).tolist() == [9, 3]


@pytest.mark.parametrize("name", ["arctan", "arcsinh", "arctan2", "hypot", "copysign"])
def test_bfloat16_gradients(name, cuda):
    def gradient(*xs):
        return mg.autograd.grad(UFUNCS[name](*(x.requires_grad_() for x in xs)).sum(), xs)

    values = np.array([[0.5, -2, 3], [1, 0.25, -4]], bfloat16())
    assert_none([departure(gradient, *values[: UFUNCS[name].nin])])


@pytest.mark.parametrize("dtype", [np.dtype(np.float32), bfloat16()], ids=str)
def test_fused_kernels_get_the_same_answers(dtype, cuda):
    x, y = operands("add", dtype)
    names = [name for name, ufunc in UFUNCS.items() if type(outcome(ufunc, *[x] * ufunc.nin)) is list]
    functions = {name: lambda *xs, ufunc=UFUNCS[name]: ufunc(*xs[: ufunc.nin]) for name in names}
    functions |= {f"x ** {n}": lambda x, y, n=n: x**n for n in (0, 2, 3, -1, 0.5, -0.5, 2.5)}
    functions["clip"] = lambda x, y: mg.clip(x, y, 3)

    def everything(*xs):
        return [function(*xs) for function in functions.values()]

    on_device = [mg.tensor(each, device=cuda) for each in (x, y)]
    built = Built(everything, *on_device)
    assert "fused" in built.names and not {"exp", "maximum", "erf"} & set(built.names)
    results = zip(functions, built(*on_device), outcome(everything, mg.tensor(x), mg.tensor(y)), strict=True)
    assert_none(
        f"{name} of {x[wrong][0]} and {y[wrong][0]}"
        for name, got, expected in results
        if (wrong := mismatches(got.get(), expected)).any()
    )


@pytest.mark.parametrize("index", [..., 0, (0, 1), [1], [True, False]])
@pytest.mark.parametrize("zero", [-0.0, np.float32(-0.0), 0.0])
def test_filling_keeps_the_sign_of_zero(index, zero):
    x, expected = mg.ones((2, 3), device="cuda"), np.ones((2, 3))
    x[index] = expected[index] = zero
    assert x.numpy().tobytes() == expected.tobytes()
