"""Comparing whole tensors, and comparing within a tolerance."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base.casting import cast
from minigrad._base.dtypes import COMPLEXES, DIFFERENTIABLE, HALVES, Array
from minigrad._core.op import op
from minigrad._core.operands import as_tensor, as_tensors
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._assignment import deliver
from minigrad._ops._promotion import inexact

__all__ = ["allclose", "array_equal", "isclose", "isneginf", "isposinf"]


@op(amp="unchanged")
def _isclose(a: Array, b: Array, rtol: Array, atol: Array, *, equal_nan: bool) -> Array:
    b = cast(b, inexact(b.dtype)) if hasattr(b, "dtype") else b * 1.0
    with np.errstate(invalid="ignore", over="ignore"):
        # In 16 bits the default tolerances would round to zero.
        wide = b.astype(np.float32) if getattr(b, "dtype", None) in HALVES else b
        close = (abs(a - b) <= abs(wide) * rtol + atol) & np.isfinite(b) | (a == b)
    return close | ((a != a) & (b != b)) if equal_nan else close


def isclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-5, atol: ArrayLike = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`, for each element."""
    return _isclose.apply(a, b, rtol, atol, equal_nan=bool(equal_nan))


def allclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-5, atol: ArrayLike = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere, as a Python bool. This waits for a GPU."""
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> bool:
    """Whether shapes and elements are the same, as a Python bool. This waits for a GPU."""
    try:
        x, y = as_tensors("array_equal", a1, a2)
    except (TypeError, ValueError):  # what is not an array of numbers equals none
        return False
    if x.shape != y.shape:
        return False
    same = x == y
    return bool((same | ((x != x) & (y != y)) if equal_nan else same).all())


def _equals_infinity(caller: str, x: ArrayLike, infinity: float, out: Any) -> Tensor:
    values = as_tensor(x, caller)
    if values.dtype in COMPLEXES:
        raise TypeError(
            f"{caller}: a complex infinity has no sign, got {values.dtype}; test x.real or x.imag"
        )
    found = values == infinity if values.dtype in DIFFERENTIABLE else values != values
    return deliver(caller, found, out)


def isposinf(x: ArrayLike, out: Any = None) -> Tensor:
    """Whether an element is +inf."""
    return _equals_infinity("isposinf", x, np.inf, out)


def isneginf(x: ArrayLike, out: Any = None) -> Tensor:
    """Whether an element is -inf."""
    return _equals_infinity("isneginf", x, -np.inf, out)
