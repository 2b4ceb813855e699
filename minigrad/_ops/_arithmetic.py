"""Sums, products, quotients and powers of elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base.dtypes import Array
from minigrad._core.operands import SCALARS
from minigrad._core.rules import constant, known_all
from minigrad._ops._ufunc import Ufunc

__all__ = [
    "add", "cbrt", "divide", "float_power", "hypot", "multiply", "negative", "positive", "pow", "power",
    "reciprocal", "sqrt", "square", "subtract", "true_divide",
]  # fmt: skip

add = Ufunc(np.add, "`x1 + x2`.")
subtract = Ufunc(np.subtract, "`x1 - x2`.")
positive = Ufunc(np.positive, "`+x`.")
negative = Ufunc(np.negative, "`-x`.")


@add.gradient("x1", "x2")
@subtract.gradient("x1")
@positive.gradient("x")
def _(g: Array) -> Array:
    return g


@subtract.gradient("x2")
@negative.gradient("x")
def _(g: Array) -> Array:
    return -g


multiply = Ufunc(np.multiply, "`x1 * x2`.")


@multiply.gradient("x1")
def _(g: Array, x2: Array) -> Array:
    return g * x2


@multiply.gradient("x2")
def _(g: Array, x1: Array) -> Array:
    return g * x1


divide = true_divide = Ufunc(np.divide, "`x1 / x2`. Integers give float64.")


@divide.gradient("x1")
def _(g: Array, x2: Array) -> Array:
    return g / x2


@divide.gradient("x2")
def _(g: Array, x1: Array, x2: Array) -> Array:
    return -(g * (x1 / x2 / x2))  # x2 * x2 could leave the range


reciprocal = Ufunc(np.reciprocal, "`1 / x`.", "full")


@reciprocal.gradient("x")
def _(g: Array, x: Array) -> Array:
    return -g / x / x


square = Ufunc(np.square, "`x * x`.", "full")


@square.gradient("x")
def _(g: Array, x: Array) -> Array:
    return g * x * 2


sqrt = Ufunc(np.sqrt, "The square root.")


@sqrt.gradient("x")
def _(g: Array, out: Array) -> Array:
    return g / (2 * out)


cbrt = Ufunc(np.cbrt, "The real cube root.")


@cbrt.gradient("x")
def _(g: Array, out: Array) -> Array:
    return g / (3 * out * out)


power = pow = Ufunc(np.power, "`x1 ** x2`.", "full")
float_power = Ufunc(np.float_power, "`x1 ** x2` in at least float64.", "full")


@power.gradient("x1")
@float_power.gradient("x1")
def _(g: Array, x1: Array, x2: Array) -> Array:
    # x**0 is constant, but the formula gives 0 * inf at 0. Any finite power serves there.
    if isinstance(x2, SCALARS):
        exponent = x2.item() if isinstance(x2, np.generic) else x2
        return g * (exponent * (x1 if exponent == 2 else x1 ** (exponent - 1 if exponent else 0)))
    constant = x2 == 0
    if getattr(x2, "requires_grad", False):  # away from 0, the mixed derivative needs the true power
        constant = constant & (x1 == 0)
    return g * (x2 * x1 ** np.where(constant, x2, x2 - 1))


@power.gradient("x2")
@float_power.gradient("x2")
def _(g: Array, x1: Array, x2: Array, out: Array) -> Array:
    flat = (x1 == 0) & (x2.real >= 0) | (out == 0)  # 0**y and inf**-y do not change with y
    return g * (out * np.log(np.where(flat, out.dtype.type(1), x1)))


def ratio(numerator: Array, denominator: Array) -> Array:
    """`numerator / denominator`, and 0 where the denominator is: the slope at the tip of a cone."""
    at_tip = denominator == 0
    return np.where(at_tip, 0, numerator / np.where(at_tip, 1, denominator))


def cone(gradient: Array, g: Array, direction: Array, size: Array, curvature: Any) -> Array:
    """A magnitude's `gradient`, `g * direction / size`, made right for second derivatives at the tip.

    A loss such as `size**2` is smooth there, and `g / size` tends to the derivative of `g` by `size`. Under
    `create_graph` the engine provides `curvature`, which gives that times `direction`: zero, in value.
    """
    if curvature is None or known_all(
        away := (size != 0) | (constant(g).reshape(size.shape) != 0), wait=True
    ):
        return gradient
    term = curvature(g, ~away, direction)
    return gradient if term is None else gradient + np.where(away, 0, term)


hypot = Ufunc(np.hypot, "`sqrt(x1**2 + x2**2)`, without overflow. Its gradient at the origin is 0.")


@hypot.gradient("x1")
def _(g: Array, x1: Array, out: Array, curvature: Any) -> Array:
    return cone(g * ratio(x1, out), g, x1, out, curvature)


@hypot.gradient("x2")
def _(g: Array, x2: Array, out: Array, curvature: Any) -> Array:
    return cone(g * ratio(x2, out), g, x2, out, curvature)
