"""Exponentials and logarithms."""

from __future__ import annotations

import math

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.devices import is_array
from minigrad._base.dispatch import overridable
from minigrad._base.dtypes import Array
from minigrad._core.op import op
from minigrad._ops._ufunc import Ufunc

__all__ = ["exp", "exp2", "expm1", "log", "log1p", "log2", "log10", "logaddexp", "logaddexp2"]

_LN2, _LN10 = math.log(2), math.log(10)

exp = Ufunc(np.exp, "`e ** x`.", "full")


@exp.gradient("x")
def _(g: Array, out: Array) -> Array:
    return g * out


exp2 = Ufunc(np.exp2, "`2 ** x`.", "full")


@exp2.gradient("x")
def _(g: Array, out: Array) -> Array:
    return g * (out * _LN2)


expm1 = Ufunc(np.expm1, "`exp(x) - 1`, accurate near 0.", "full")


@expm1.gradient("x")
def _(g: Array, x: Array) -> Array:
    return g * np.exp(x)  # out + 1 rounds to 0 long before the slope does


log = Ufunc(np.log, "The natural logarithm.", "full")


@log.gradient("x")
def _(g: Array, x: Array) -> Array:
    return g / x


log2 = Ufunc(np.log2, "The base-2 logarithm.", "full")


@log2.gradient("x")
def _(g: Array, x: Array) -> Array:
    return g / _LN2 / x


log10 = Ufunc(np.log10, "The base-10 logarithm.", "full")


@log10.gradient("x")
def _(g: Array, x: Array) -> Array:
    return g / _LN10 / x


log1p = Ufunc(np.log1p, "`log(1 + x)`, accurate near 0.", "full")


@log1p.gradient("x")
def _(g: Array, x: Array) -> Array:
    return g / (1 + x)


@op(amp="unchanged", pattern="elementwise")
@overridable
@np.errstate(over="ignore")
def sigmoid(x: Array) -> Array:
    if is_array(wide := widen(x)):  # this takes fewer passes, and flushes subnormal results to 0
        return cast(1 / (1 + np.exp(-wide)), x.dtype)
    small = np.exp(-abs(wide))  # generated code gives what the kernel does
    return cast(np.where(wide < 0, small, 1) / (1 + small), x.dtype)


@sigmoid.gradient("x")
@overridable
def _sigmoid_backward(g: Array, x: Array) -> Array:
    return g * (sigmoid(x) * sigmoid(-x))  # out * (1 - out) rounds to 0 for large x


def _lead(x: Array, other: Array) -> Array:
    """`x - other`, with equal infinities as a tie."""
    difference = x - other
    return np.where(np.isnan(difference) & (x == other), 0, difference)


logaddexp = Ufunc(np.logaddexp, "`log(exp(x1) + exp(x2))`. -inf is probability zero.", "full")


@logaddexp.gradient("x1")
def _(g: Array, x1: Array, x2: Array) -> Array:
    return g * sigmoid(_lead(x1, x2))


@logaddexp.gradient("x2")
def _(g: Array, x1: Array, x2: Array) -> Array:
    return g * sigmoid(_lead(x2, x1))


logaddexp2 = Ufunc(np.logaddexp2, "`log2(2**x1 + 2**x2)`.", "full")


@logaddexp2.gradient("x1")
def _(g: Array, x1: Array, x2: Array) -> Array:
    return g * sigmoid(_lead(x1, x2) * _LN2)


@logaddexp2.gradient("x2")
def _(g: Array, x1: Array, x2: Array) -> Array:
    return g * sigmoid(_lead(x2, x1) * _LN2)
