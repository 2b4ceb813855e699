"""Circular and hyperbolic functions, and their inverses."""

from __future__ import annotations

import math

import numpy as np

from minigrad._base.dispatch import overridable
from minigrad._base.dtypes import COMPLEXES, Array
from minigrad._core.op import op
from minigrad._ops._arithmetic import hypot, ratio
from minigrad._ops._ufunc import Ufunc

__all__ = [
    "acos", "acosh", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "asin",
    "asinh", "atan", "atan2", "atanh", "cos", "cosh", "deg2rad", "degrees", "rad2deg", "radians", "sin",
    "sinh", "tan", "tanh",
]  # fmt: skip

sin = Ufunc(np.sin, "The sine of radians.")


@sin.gradient("x")
def _(g: Array, x: Array) -> Array:
    return g * np.cos(x)


cos = Ufunc(np.cos, "The cosine of radians.")


@cos.gradient("x")
def _(g: Array, x: Array) -> Array:
    return -g * np.sin(x)


tan = Ufunc(np.tan, "The tangent of radians.", "full")


@tan.gradient("x")
def _(g: Array, x: Array) -> Array:
    cosine = np.cos(x)
    return g / cosine / cosine


arcsin = asin = Ufunc(np.arcsin, "The inverse sine.", "full")


@arcsin.gradient("x")
def _(g: Array, x: Array) -> Array:
    return g / np.sqrt((1 - x) * (1 + x))  # 1 - x * x cancels near ±1


arccos = acos = Ufunc(np.arccos, "The inverse cosine.", "full")


@arccos.gradient("x")
def _(g: Array, x: Array) -> Array:
    return -g / np.sqrt((1 - x) * (1 + x))


arctan = atan = Ufunc(np.arctan, "The inverse tangent.")


@arctan.gradient("x")
def _(g: Array, x: Array) -> Array:
    if x.dtype in COMPLEXES:
        return g / (1 + 1j * x) / (1 - 1j * x)
    radius = hypot.compute(x, 1)
    return g / radius / radius


arctan2 = atan2 = Ufunc(np.arctan2, "The angle of the point `(x2, x1)`. Its gradient at the origin is 0.")


def _over_squared_radius(x: Array, x1: Array, x2: Array) -> Array:
    radius = hypot.compute(x1, x2)
    return ratio(ratio(np.where(radius == np.inf, 0, x), radius), radius)


@arctan2.gradient("x1")
def _(g: Array, x1: Array, x2: Array) -> Array:
    return g * _over_squared_radius(x2, x1, x2)


@arctan2.gradient("x2")
def _(g: Array, x1: Array, x2: Array) -> Array:
    return -g * _over_squared_radius(x1, x1, x2)


sinh = Ufunc(np.sinh, "The hyperbolic sine.", "full")


@sinh.gradient("x")
def _(g: Array, x: Array) -> Array:
    return g * np.cosh(x)


cosh = Ufunc(np.cosh, "The hyperbolic cosine.", "full")


@cosh.gradient("x")
def _(g: Array, x: Array) -> Array:
    return g * np.sinh(x)


tanh = Ufunc(np.tanh, "The hyperbolic tangent.")


@tanh.gradient("x")
def _(g: Array, x: Array) -> Array:
    # 1 - out**2 has lost all its digits by x = 9 in float32.
    if type(g) is np.ndarray and g.size < 1024:  # too small to repay the search for a kernel
        return _tanh_slope.forward(g, x)
    return _tanh_backward(g, x)


@overridable
def _tanh_backward(g: Array, x: Array) -> Array:
    return _tanh_slope(g, x)


@op(amp="widest", pattern="elementwise")
def _tanh_slope(scale: Array, x: Array) -> Array:
    """`scale / cosh(x)**2`. It has its own rules because the chain rule would give inf / inf for large x."""
    hyperbolic_cosine = np.cosh(x)
    return scale / hyperbolic_cosine / hyperbolic_cosine


@_tanh_slope.gradient("scale")
def _(g: Array, x: Array) -> Array:
    return _tanh_slope(g, x)


@_tanh_slope.gradient("x")
def _(g: Array, x: Array, out: Array) -> Array:
    return g * (-2 * out * np.tanh(x))


arcsinh = asinh = Ufunc(np.arcsinh, "The inverse hyperbolic sine.")


@arcsinh.gradient("x")
def _(g: Array, x: Array) -> Array:
    return g / (np.sqrt(1 + 1j * x) * np.sqrt(1 - 1j * x) if x.dtype in COMPLEXES else hypot.compute(x, 1))


arccosh = acosh = Ufunc(np.arccosh, "The inverse hyperbolic cosine.")


@arccosh.gradient("x")
def _(g: Array, x: Array) -> Array:
    return g / np.sqrt(x - 1) / np.sqrt(x + 1)


arctanh = atanh = Ufunc(np.arctanh, "The inverse hyperbolic tangent.")


@arctanh.gradient("x")
def _(g: Array, x: Array) -> Array:
    return g / (1 - x) / (1 + x)


deg2rad = radians = Ufunc(np.deg2rad, "Degrees to radians.")


@deg2rad.gradient("x")
def _(g: Array) -> Array:
    return g * (math.pi / 180)


rad2deg = degrees = Ufunc(np.rad2deg, "Radians to degrees.")


@rad2deg.gradient("x")
def _(g: Array) -> Array:
    return g * (180 / math.pi)
