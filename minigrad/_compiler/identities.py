"""Ufuncs in terms of simpler ones, for the stand-in arrays of both CPU back ends and the GPU's."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

LARGEST_EXPONENT = 16


def kind_of(x: Any) -> Any:
    """What `resolve_dtypes` takes: a dtype, or the type of a Python number or of a `weak` stand-in."""
    if getattr(x, "weak", False):
        return {"b": x.dtype, "i": int, "f": float}[x.dtype.kind]
    return np.dtype(bool) if type(x) is bool else getattr(x, "dtype", type(x))


def whole_power(x: Any, n: int) -> Any:
    """For a positive `n`."""
    if n == 1:
        return x
    half = whole_power(x, n // 2)
    return half * half * x if n % 2 else half * half


def is_small_exponent(n: Any) -> bool:
    """Whole and half exponents such as these are a few products, and good to a few ulp."""
    return n is not None and 0 < abs(n) <= LARGEST_EXPONENT and not 2 * float(n) % 1


def small_power(x: Any, n: float) -> Any:
    if n == 0.5:  # as in NumPy, which shows at -inf
        return np.sqrt(x)
    if not n % 1:
        return whole_power(1 / x if n < 0 else x, int(abs(n)))
    x = (x == -math.inf).where(math.inf, x + 0)
    root = 1 / np.sqrt(x) if n < 0 else np.sqrt(x)
    return small_power(x, math.trunc(n)) * root if abs(n) > 1 else root


def _logaddexp(a: Any, b: Any) -> Any:
    return (a == b).where(a + math.log(2), np.maximum(a, b) + np.log1p(np.exp(-abs(a - b))))


# These round at most once, so they suit 16-bit floats too.
EXACT: dict[str, Callable[..., Any]] = {
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "fabs": abs,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "greater": lambda a, b: b < a,
    "greater_equal": lambda a, b: b <= a,
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "sign": lambda x: (x > 0).where(1, (x < 0).where(-1, abs(x))),
    "fmax": lambda a, b: ((a > b) | (b != b)).where(a, b),
    "fmin": lambda a, b: ((a < b) | (b != b)).where(a, b),
    "heaviside": lambda x, at_zero: (x == 0).where(at_zero, (x < 0).where(0, np.sign(x))),
}
# For float32 and float64.
ROUNDED: dict[str, Callable[..., Any]] = {
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "logaddexp": _logaddexp,
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "log_expit": lambda x: np.minimum(x, 0) - np.log1p(np.exp(-abs(x))),
    "xlogy": lambda x, y: ((x == 0) & (y == y)).where(0, x * np.log(y)),
}
