"""Elementwise ops on every pair of awkward values, against NumPy's and SciPy's own loops."""

import numpy as np
import pytest
import scipy.special

import minigrad as mg
from minigrad._ops._ufunc import Ufunc
from tests.compiler.native.harness import Both, assert_close, check

UFUNCS = sorted({x.name for x in vars(mg).values() if isinstance(x, Ufunc)} & set(dir(np)))
# The interpreter keeps these, the last three only for integers.
LEFT_OUT = {"gcd", "lcm", "logaddexp2", "power", "reciprocal", "signbit"}
SPECIAL = ("erf", "erfc", "erfinv", "ndtr", "expit", "log_expit", "logit", "gammaln", "gamma", "psi")


def awkward(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        sizes = [
            0,
            0.3,
            0.5,
            1,
            2,
            2.5,
            7,
            50,
            1e-10,
            1e10,
            limits.tiny,
            limits.smallest_subnormal,
            limits.max,
        ]
        return np.array([np.nan, np.inf, -np.inf, *sizes, *(-float(x) for x in sizes)], dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([x for x in (0, 1, 2, 3, 7, 8, 63, 64, 100, -1, -2, -7, low, high) if x >= low], dtype)


def applies(ufunc, dtype):
    try:
        return ufunc.resolve_dtypes((*[np.dtype(dtype)] * ufunc.nin, None))[-1] != np.float16
    except TypeError:
        return False


@pytest.mark.parametrize(
    "dtype",
    [
        "float64",
        "int8",
        "bool",
        *(pytest.param(x, marks=pytest.mark.slow) for x in ("float32", "int64", "uint32")),
    ],
)
def test_every_ufunc(dtype):
    a, b = awkward(dtype)[:, None], awkward(dtype)
    ufuncs = [f for name in UFUNCS if (f := getattr(np, name)).__name__ not in LEFT_OUT and applies(f, dtype)]
    ufuncs += [np.power, np.reciprocal, np.signbit] * (a.dtype.kind == "f")
    both = Both.of(lambda a, b: [f(a, b) if f.nin == 2 else f(b) for f in ufuncs], a, b)
    for f, got in zip(ufuncs, both.run(both.native, [a, b]), strict=True):
        with np.errstate(all="ignore"):
            expected = f(a, b) if f.nin == 2 else f(b)
        try:
            assert_close(got, expected, 64 if f is np.logaddexp else 8, each=True)  # whose sum cancels
            if f not in (np.maximum, np.minimum, np.fmax, np.fmin):  # where NumPy's zero depends on the CPU
                np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))
        except AssertionError as error:
            raise AssertionError(f.__name__) from error
    assert both.left_out == [] and not both.declined


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_special_functions(dtype):
    functions = [getattr(scipy.special, name) for name in SPECIAL]
    check(lambda x: [f(x) for f in functions], awkward(dtype), ulps=100, each=True)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_constant_powers(dtype):
    exponents = 0, 1, 2, 3, 7, 16, 17, -1, -2, -5, 0.5, -0.5, 1.5, -1.5, 0.3
    found = check(lambda x: [x**n for n in exponents], awkward(dtype), ulps=16, each=True)
    assert np.signbit(found[3][found[3] == 0]).any()


def test_casts_between_every_pair_of_dtypes():
    dtypes = "bool", "int8", "uint8", "int32", "uint32", "int64", "uint64", "float32", "float64"
    arrays = [np.array([0, 0.9, 1, 2.5, 100], x) if x[0] == "f" else awkward(x) for x in dtypes]
    check(lambda *xs: [x.astype(to) for x in xs for to in dtypes], *arrays, ulps=0)


def test_numbers_are_promoted_as_numpy_does():
    def mixed(single, small, flags):
        return (
            single * 0.1,
            single + np.float64(0.1),
            small + 100,
            small / 3,
            flags * 2,
            mg.where(flags, small, 1.5),
        )

    check(mixed, np.float32([1, 2]), np.int8([100, -3]), np.array([True, False]), ulps=0)
