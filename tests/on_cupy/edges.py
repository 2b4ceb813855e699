"""Awkward values of each dtype, and comparing what the two devices make of them."""

import numpy as np

import minigrad as mg
from minigrad._base import dispatch
from minigrad._base.dtypes import DIFFERENTIABLE, bfloat16, finfo
from tests.catalogue.test_rows import flatten, quiet

ERRORS = (TypeError, OverflowError, IndexError, ValueError, ZeroDivisionError, RuntimeError)
DTYPES = [np.dtype(code) for code in "?bBhHiIlLefdFD"] + [bfloat16()]


def edge_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = (0, 1, -1, 2, 3, -3, 7, 8, 31, 32, 63, 64, 100, 2**31, -(2**40), 2**53 + 1, least, most)
        return np.array([value for value in values if least <= value <= most], dtype)
    if dtype.kind == "c":
        parts = (0, 2**-8, 1, -0.5, -2.5)
        return np.array([complex(x, y) for x in parts for y in parts] + [np.inf, np.nan], dtype)
    most = 0.75 * float(finfo(dtype).max)
    sizes = (0.0, 1e-4, 0.1, 0.5, 1, 2, 2.5, 3, 5, 100, min(1e10, most / 8), most, np.inf)
    return np.array([*sizes, *(-size for size in sizes), np.nan]).astype(dtype)


def outcome(function, *arguments):
    """The results as NumPy arrays, or the kind of error. A GPU reports some only when a result is read."""
    try:
        with quiet():
            return [
                y.numpy() if isinstance(y, mg.Tensor) else np.asarray(y)
                for y in flatten(function(*arguments))
                if y is not None
            ]
    except ERRORS as error:
        return next(kind for kind in ERRORS if isinstance(error, kind))


def mismatches(got, expected, signed_zeros=False):
    """Where two arrays of one shape and dtype differ. Kernels flush what is below the normal range."""
    if expected.dtype not in DIFFERENTIABLE:
        return got != expected
    limits = finfo(expected.dtype)
    ulps = 2 if expected.itemsize == 2 else 256 if expected.dtype.kind == "c" else 32
    with quiet():
        got, expected = (x.astype(np.result_type(x.dtype, np.float64)) for x in (got, expected))
        wrong = ~np.isclose(got, expected, ulps * float(limits.eps), float(limits.tiny), equal_nan=True)
    if got.dtype.kind == "c":  # libraries differ over which parts of an undefined result are NaN
        return wrong & (np.isfinite(got) | np.isfinite(expected))
    if signed_zeros:
        wrong |= (got == 0) & (expected == 0) & (np.signbit(got) != np.signbit(expected))
    return wrong


def departure(function, *operands, signed_zeros=False):
    """How the result on "cuda" differs from the CPU's, or None."""

    def on(device):
        return outcome(
            function, *(mg.tensor(x, device=device) if np.ndarray is type(x) else x for x in operands)
        )

    with dispatch.settings(kernels=False):
        expected = on("cpu")
    got, title = on("cuda"), ", ".join(str(x.dtype) if type(x) is np.ndarray else repr(x) for x in operands)
    if isinstance(got, type) or isinstance(expected, type):
        got, expected = (x if isinstance(x, type) else x[0].dtype for x in (got, expected))
        return None if got is expected else f"{title}: {got} for {expected}"
    for ours, theirs in zip(got, expected, strict=True):
        if ours.dtype != theirs.dtype:
            return f"{title}: {ours.dtype} for {theirs.dtype}"
        if (wrong := mismatches(ours, theirs, signed_zeros)).any():
            columns = [np.broadcast_to(x, wrong.shape)[wrong][:3].tolist() for x in (*operands, ours, theirs)]
            return (
                f"{title}: {wrong.sum()} such as (operands, got, expected) {list(zip(*columns, strict=True))}"
            )
    return None
