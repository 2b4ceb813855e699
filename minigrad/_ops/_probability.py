"""The special functions of probability. Each keeps raw arrays raw, so that rules can call it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.casting import cast
from minigrad._base.dtypes import FLOAT64, Array
from minigrad._core.op import Op, op
from minigrad._ops._special import _Deferred, _psi, gammaln
from minigrad._ops._ufunc import Ufunc


def scipy_op(name: str, nin: int = 1, **rules: Any) -> Any:
    """One of SciPy's functions, with a rule for each of its inputs: `x`, or `x1`, `x2` and `x3`."""
    forward = _Deferred(name, nin)
    if nin == 3:
        made = Op(forward, amp="full", inputs=("x1", "x2", "x3"), pattern="elementwise")
    else:
        made = Ufunc(forward, f"`scipy.special.{name}`.", "full")
    for input in made.inputs:
        made.gradient(input)(rules[input])
    return functools.partial(Op.__call__, made)


def over_x(value: Array, x: Array) -> Array:
    """`value / x` for a Bessel function of order 1, which is `x / 2` near 0."""
    return np.where(x == 0, 0.5, value / np.where(x == 0, 1, x))


i0e: Any = scipy_op("i0e", x=lambda g, x, out: g * (i1e(x) - np.sign(x) * out))
i1e: Any = scipy_op("i1e", x=lambda g, x, out: g * (i0e(x) - np.sign(x) * out - over_x(out, x)))
ndtri = scipy_op("ndtri", x=lambda g, out: g * math.sqrt(2 * math.pi) * np.exp(out * out / 2))
betaln = scipy_op(
    "betaln",
    2,
    x1=lambda g, x1, x2: g * (_psi(x1) - _psi(x1 + x2)),
    x2=lambda g, x1, x2: g * (_psi(x2) - _psi(x1 + x2)),
)


def _double(*values: Array) -> list[Array]:
    return [cast(x, FLOAT64) if hasattr(x, "dtype") else np.float64(x) for x in values]


def _power_log(power: Array, logarithm: Array) -> Array:
    return power * np.where((power == 0) & np.isinf(logarithm), 0, logarithm)


def _gamma_density(a: Array, x: Array) -> Array:
    a, x = _double(a, x)
    return np.exp(_power_log(a - 1, np.log(x)) - x - Op.__call__(gammaln, a))


def _beta_density(a: Array, b: Array, x: Array) -> Array:
    a, b, x = _double(a, b, x)
    return np.exp(_power_log(a - 1, np.log(x)) + _power_log(b - 1, np.log1p(-x)) - betaln(a, b))


def _shape_derivative(below: Callable[[Array], Array], above: Callable[[Array], Array], a: Array) -> Array:
    """The derivative of the probability `below(a)`, whose complement is `above(a)`.

    It has no closed form. The logarithm of the smaller tail is nearly a straight line over a thousandth of
    the distribution's width, so a five-point difference of it is good to about nine digits, however far out.
    """
    low, high = below(a), above(a)
    is_low, step = low < high, 1e-3 * np.minimum(a, np.sqrt(a))

    def log_ratio(h: Array) -> Array:
        return np.log(np.where(is_low, below(a + h) / below(a - h), above(a + h) / above(a - h)))

    slope = (8 * log_ratio(step) - log_ratio(2 * step)) / (12 * step)
    return np.where(np.minimum(low, high) < 1e-300, 0, np.where(is_low, low, -high) * slope)


def _gammainc_by_a(a: Array, x: Array) -> Array:
    a, x = _double(a, x)
    return _shape_derivative(lambda a: gammainc(a, x), lambda a: gammaincc(a, x), a)


def _betainc_by_a(a: Array, b: Array, x: Array) -> Array:
    a, b, x = _double(a, b, x)
    return _shape_derivative(lambda a: betainc(a, b, x), lambda a: _betainc_above(a, b, x), a)


def _betainc_by_b(a: Array, b: Array, x: Array) -> Array:
    a, b, x = _double(a, b, x)
    return _shape_derivative(lambda b: betainc(a, b, x), lambda b: _betainc_above(a, b, x), b)


def _betainc_above(a: Array, b: Array, x: Array) -> Array:
    return np.where(x < 1e-6, 1 - betainc(a, b, x), betainc(b, a, 1 - x))  # 1 - x rounds a tiny x away


def _quantile_by_shape(by_shape: Array, density: Array) -> Array:
    """How a quantile moves to keep its probability, by the implicit function theorem."""
    return np.where(by_shape == 0, 0, -by_shape / density)


def _gamma_quantile_by_a(a: Array, x: Array) -> Array:
    return _quantile_by_shape(_gammainc_by_a(a, x), _gamma_density(a, x))


gammainc: Any = scipy_op(
    "gammainc",
    2,
    x1=lambda g, x1, x2: g * _gammainc_by_a(x1, x2),
    x2=lambda g, x1, x2: g * _gamma_density(x1, x2),
)
gammaincc: Any = scipy_op(
    "gammaincc",
    2,
    x1=lambda g, x1, x2: -g * _gammainc_by_a(x1, x2),
    x2=lambda g, x1, x2: -g * _gamma_density(x1, x2),
)
gammaincinv = scipy_op(
    "gammaincinv",
    2,
    x1=lambda g, x1, out: g * _gamma_quantile_by_a(x1, out),
    x2=lambda g, x1, out: g / _gamma_density(x1, out),
)
gammainccinv = scipy_op(
    "gammainccinv",
    2,
    x1=lambda g, x1, out: g * _gamma_quantile_by_a(x1, out),
    x2=lambda g, x1, out: -g / _gamma_density(x1, out),
)
betainc: Any = scipy_op(
    "betainc",
    3,
    x1=lambda g, x1, x2, x3: g * _betainc_by_a(x1, x2, x3),
    x2=lambda g, x1, x2, x3: g * _betainc_by_b(x1, x2, x3),
    x3=lambda g, x1, x2, x3: g * _beta_density(x1, x2, x3),
)
betaincinv = scipy_op(
    "betaincinv",
    3,
    x1=lambda g, x1, x2, out: g * _quantile_by_shape(_betainc_by_a(x1, x2, out), _beta_density(x1, x2, out)),
    x2=lambda g, x1, x2, out: g * _quantile_by_shape(_betainc_by_b(x1, x2, out), _beta_density(x1, x2, out)),
    x3=lambda g, x1, x2, out: g / _beta_density(x1, x2, out),
)


@op(amp="unchanged", pattern="elementwise")
def as_gamma_quantile(x: Array, a: Array) -> Array:
    """`x`, a draw from Gamma(a), with the gradient of the quantile that it is. Both have one shape."""
    return x.copy()


as_gamma_quantile.gradient("a")(lambda g, a, out: g * _gamma_quantile_by_a(a, out))
